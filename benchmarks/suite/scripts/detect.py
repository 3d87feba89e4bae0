"""Load the default detector and find boxes, which `rlcap graph` starts from: DEVICE FILES..."""

import sys
from pathlib import Path

from rlcap.defaults import DEFAULT_DETECTOR
from rlcap.hardware import Hardware
from rlcap.vision.detector import Detector
from rlcap.vision.images import open_image

detect = Detector(DEFAULT_DETECTOR, Hardware.choose(sys.argv[1]))
for file in sys.argv[2:]:
    detect(open_image(Path(file)))
