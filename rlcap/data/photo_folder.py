"""Photographs with no captions, for rewards that need no references."""

from pathlib import Path

import numpy as np

from rlcap.data.dataset import Dataset, Features
from rlcap.data.example import Example
from rlcap.data.splits import draw_splits
from rlcap.vision.images import find_images, open_image


def read_photographs(folder: Path, seed: int) -> list[Example]:
    names = [file.relative_to(folder).as_posix() for file in find_images(folder)]
    return draw_splits([Example(name, name, []) for name in names], seed)


def open_photographs(folder: Path) -> Dataset | None:
    """The folder as a data set with no features, unless it holds no photographs."""
    if not (examples := read_photographs(folder, seed=0)):
        return None
    features = Features(
        np.empty((len(examples), 0), np.float32),
        photograph=lambda index: open_image(folder / examples[index].image),
    )
    return Dataset(str(folder), examples, features, None)
