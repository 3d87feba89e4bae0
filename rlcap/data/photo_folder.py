"""Photographs with no captions, for rewards that need no references."""

import re
from pathlib import Path

import numpy as np

from rlcap.data.dataset import Dataset
from rlcap.data.example import Example
from rlcap.data.features import Features
from rlcap.data.splits import LIST_NAME, draw_splits
from rlcap.errors import RlcapError, name_some
from rlcap.vision.images import find_images, open_image

_CAPTION_FILE = re.compile(r"[^.].*\.(?:jsonl?|[ct]sv)|.*(?:caption|token).*\.txt", re.I)


def read_photographs(folder: Path, seed: int) -> list[Example]:
    names = [file.relative_to(folder).as_posix() for file in find_images(folder)]
    return draw_splits([Example(name, name, []) for name in names], seed)


def open_photographs(folder: Path) -> Dataset | None:
    """The folder as a data set with no features, unless it holds no photographs."""
    if labels := [file.name for file in sorted(folder.iterdir()) if _may_label(file.name)]:
        raise RlcapError(
            f"{folder} is not a prepared data set, and as bare photographs it would ignore "
            f"{name_some(labels)}; run `rlcap prepare`, with --images alone if they do not matter"
        )
    if not (examples := read_photographs(folder, seed=0)):
        return None
    features = Features(
        np.empty((len(examples), 0), np.float32),
        photograph=lambda index: open_image(folder / examples[index].image),
    )
    return Dataset(str(folder), examples, features, None)


def _may_label(name: str) -> bool:
    return bool(LIST_NAME.fullmatch(name) or _CAPTION_FILE.fullmatch(name))
