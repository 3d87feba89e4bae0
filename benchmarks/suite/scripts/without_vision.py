"""Run a script that imports torchvision and skimage but never uses them: SCRIPT ARGUMENTS..."""

import runpy
import sys
from types import ModuleType

for name in ("torchvision", "torchvision.models", "skimage", "skimage.io"):
    sys.modules[name] = ModuleType(name)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
