"""Run one of ImageCaptioning.pytorch's scripts, unchanged: SCRIPT ARGUMENTS..."""

import runpy
import sys
from collections import defaultdict
from functools import cached_property
from types import ModuleType

from pyciderevalcap.ciderD.ciderD_scorer import CiderScorer

# prepro_labels imports these, but never uses them.
for name in ("torchvision", "torchvision.models", "skimage", "skimage.io"):
    sys.modules[name] = ModuleType(name)
# prepro_ngrams counts into this table, which some versions of the scorer do not start with.
CiderScorer.document_frequency = cached_property(lambda _: defaultdict(float))
CiderScorer.document_frequency.__set_name__(CiderScorer, "document_frequency")

del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
