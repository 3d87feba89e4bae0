"""The least that preparing data takes: KARPATHY_FILE FEATURES OUT"""

import json
import sys
from pathlib import Path

import numpy as np

captions, features, out = map(Path, sys.argv[1:])
images = json.loads(captions.read_text())["images"]
np.save(out / "pooled.npy", [np.load(features / f"{image['cocoid']}.npy") for image in images])
