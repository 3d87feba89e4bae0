"""Reading the text in photographs, with RapidOCR. Its models come with it, so it runs offline."""

import os
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from PIL import Image

from rlcap.graphs.asg import Box

_THINNEST = 100


def find_text(image: Image.Image) -> Iterator[tuple[str, Box]]:
    """Each word, with its box in fractions of the frame."""
    if max(image.size) > _THINNEST * min(image.size):  # The engine would shrink it to nothing.
        return
    result = _engine()(image, return_word_box=True)
    for line in result.word_results if getattr(result, "txts", None) else ():
        for word, _, corners in line:
            fractions = np.array(corners) / image.size
            (left, top), (right, bottom) = fractions.min(0), fractions.max(0)
            yield word, (left, top, right, bottom)


@cache
def _engine() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reads this as it is imported.
    from rapidocr import RapidOCR

    return RapidOCR(params={"Global.log_level": "error"})
