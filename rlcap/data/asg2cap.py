"""The folders that ASG2Caption's authors publish: which images there are, and their graphs."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from rlcap.data.captions import Placed, merge_records
from rlcap.data.example import Example
from rlcap.data.fields import require
from rlcap.data.visual_genome import RegionReader
from rlcap.errors import RlcapError, name_some
from rlcap.text.files import read_json

logger = logging.getLogger(__name__)

SPLITS_BY_PREFIX = {"trn": "train", "val": "val", "tst": "test"}


class ListedImage(NamedTuple):
    name: str
    prefix: str
    row: int
    """Its place in its split's list of names, and so among the pooled features."""
    region_ids: list[str]


@dataclass
class Layout:
    """Where the files are. The two folders of features come together or not at all."""

    annotations: Path
    pooled: Path | None = None
    boxes: Path | None = None

    def __post_init__(self) -> None:
        self._regions = self.annotations / "regionfiles"
        if not self._regions.is_dir():
            raise RlcapError(
                f"{self.annotations} is a folder with no regionfiles/; give a caption file, or "
                "the annotation folder of the asg2cap layout"
            )
        # The lists lie in the annotation folder for COCO, and beside it for Visual Genome.
        inside, beside = (self.annotations / up / "public_split" for up in (".", ".."))
        self._lists = beside if beside.is_dir() and not inside.is_dir() else inside
        _require_files(f(p) for f in (self.names_file, self._pairs_file) for p in SPLITS_BY_PREFIX)
        self.images: dict[str, ListedImage] = {}
        self.split_sizes = {prefix: self._list_split(prefix) for prefix in SPLITS_BY_PREFIX}
        needed = list(map(self._region_file, self.images))
        if self.pooled:
            needed[:0] = map(self.pooled_file, SPLITS_BY_PREFIX)
            needed += map(self.box_file, self.images)
        _require_files(needed)
        if unused := sum(self.split_sizes.values()) - len(self.images):
            logger.info(f"Left out {unused:,} images of {self._lists} that have no regions.")

    def names_file(self, prefix: str) -> Path:
        return self._lists / f"{prefix}_names.npy"

    def pooled_file(self, prefix: str) -> Path:
        assert self.pooled
        return self.pooled / f"{prefix}_ft.npy"

    def box_file(self, image_id: str) -> Path:
        assert self.boxes
        return self.boxes / f"{image_id.replace('/', '_')}.jpg.hdf5"

    def read_examples(self) -> list[Example]:
        """One example an image, with a caption and a graph for each of its listed regions."""
        return merge_records(self._read_records(), self._regions)

    def _pairs_file(self, prefix: str) -> Path:
        return self._regions / f"{prefix}_names.npy"

    def _region_file(self, image_id: str) -> Path:
        return self._regions / f"{image_id}.json"

    def _list_split(self, prefix: str) -> int:
        """Add the images that have regions, and count all that the split names."""
        names_file, pairs_file = self.names_file(prefix), self._pairs_file(prefix)
        names = _read_names(names_file, (), "one file name an image")
        rows = {name.partition(".")[0]: row for row, name in enumerate(names)}
        region_ids = defaultdict(list)
        for image_id, region_id in _read_names(pairs_file, (2,), "(image id, region id) pairs"):
            region_ids[image_id].append(region_id)
        if unknown := [image_id for image_id in region_ids if image_id not in rows]:
            raise RlcapError(
                f"{pairs_file} has images that {names_file} lacks: {name_some(unknown)}"
            )
        if shared := [image_id for image_id in region_ids if image_id in self.images]:
            raise RlcapError(f"{pairs_file} has images of another split: {name_some(shared)}")
        for image_id in sorted(region_ids, key=rows.__getitem__):
            row = rows[image_id]
            self.images[image_id] = ListedImage(names[row], prefix, row, region_ids[image_id])
        return len(names)

    def _read_records(self) -> Iterator[Placed]:
        reader = RegionReader(tidies=False)  # The published results count every node.
        images = tqdm(self.images.items(), "Reading graphs", unit="image", disable=None, delay=1)
        for image_id, image in images:
            file = self._region_file(image_id)
            content = read_json(file)
            regions = [
                (require(content, key, str(file), dict), f"{file}, region {key}")
                for key in image.region_ids
            ]
            if example := reader.read_image(image.name, image_id, regions):
                example.split = SPLITS_BY_PREFIX[image.prefix]
                yield str(file), example
        reader.report(self._regions)


def map_array(path: Path) -> np.ndarray:
    """A .npy file, memory-mapped. That can never unpickle anything."""
    try:
        return np.lib.format.open_memmap(path, "r")
    except (OSError, ValueError) as error:
        if "Python objects" not in str(error):
            raise RlcapError(f"{path} is not a whole .npy file ({error})") from error
        raise RlcapError(
            f"{path} holds pickled objects, which can run code and are never opened. If you trust "
            "it, save it again as a plain array: "
            "np.save(path, np.load(path, allow_pickle=True).tolist())"
        ) from error


def _read_names(path: Path, row_shape: tuple[int, ...], expected: str) -> list:
    array = map_array(path)
    fits = array.dtype.kind in "USiu" and array.ndim > 0 and array.shape[1:] == row_shape
    if array.size and not fits:
        raise RlcapError(
            f"{path} holds {array.dtype} values of shape {array.shape}; expected {expected}"
        )
    return (
        np.char.decode(array, errors="replace") if array.dtype.kind == "S" else array.astype(str)
    ).tolist()


def _require_files(files: Iterable[Path]) -> None:
    """Name what is missing folder by folder, so that one folder's losses hide no other's."""
    missing = defaultdict(list)
    for file in files:
        if not file.is_file():
            missing[file.parent].append(file.name)
    if missing:
        lacks = [f"{folder} lacks {name_some(names)}" for folder, names in missing.items()]
        raise RlcapError(f"files of the asg2cap layout are missing: {'; '.join(lacks)}")
