"""Ready features in HDF5: a data set an image, or one array beside an array of ids."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import h5py
import numpy as np

from rlcap.data.example import Example
from rlcap.data.feature_source import FEATURE_KEYS, MOST_VALUES, finite, width_of
from rlcap.data.locating import as_id, locate_ids
from rlcap.errors import RlcapError, name_some
from rlcap.folders import stamp

HDF5_NAME = re.compile(r"[^.].*\.(h5|hdf5?)", re.I)
_FEATURE_KEYS = (*FEATURE_KEYS, "image_features")
_ID_KEYS = ("ids", "id", "image_ids", "image_id", "img_ids", "names", "filenames")
_CHUNK_CACHE = 1 << 28  # A compressed chunk can span many images.


@contextmanager
def reading_hdf5(place: object) -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise RlcapError(f"{place} is not a whole HDF5 file ({error})") from error


def own_member(group: h5py.Group, name: str) -> h5py.Group | h5py.Dataset | None:
    """HDF5 can point at any other file on the machine, which would then be copied."""
    if (link := group.get(name, getlink=True)) is None:
        return None
    member = group[name] if isinstance(link, h5py.HardLink) else None
    is_array = isinstance(member, h5py.Dataset)
    if member is None or (is_array and (member.external or member.is_virtual)):
        raise RlcapError(
            f'{group.file.filename}: "{name}" is a link or is stored in another file, and those '
            "are never followed; store the numbers in this file"
        )
    return member


class Hdf5Files:
    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self._entries: dict[str, _Entry] = {}
        self._open = lru_cache(8)(lambda path: h5py.File(path, "r", rdcc_nbytes=_CHUNK_CACHE))
        self.array = lru_cache(8)(self._find_array)
        for path in paths:
            with reading_hdf5(path):
                for name, entry in self._index(path):
                    if (first := self._entries.setdefault(as_id(name), entry)) is not entry:
                        first.rival = entry

    def __str__(self) -> str:
        return name_some(list(map(str, self._paths)))

    def close(self) -> None:
        """h5py closes a file when nothing refers to it."""
        self.array.cache_clear()
        self._open.cache_clear()

    def locate(self, examples: Sequence[Example]) -> list["_Entry | None"]:
        names = locate_ids(examples, self._entries)
        return [self._entries[name] if name else None for name in names]

    def _index(self, path: Path) -> Iterator[tuple[object, "_Entry"]]:
        names, file_stamp = list(self._open(path)), stamp(path)
        if not (whole := [name for name in names if name in _FEATURE_KEYS]):
            for name in names:
                yield str(name).removesuffix("_features"), _Entry(self, path, file_stamp, name)
            return
        rows = len(self.array(path, whole[0]))
        ids = self._column(path, next((key for key in _ID_KEYS if key in names), "ids"), rows)
        counts = self._column(path, "num_boxes", rows) if "num_boxes" in names else [None] * rows
        for row, (name, count) in enumerate(zip(ids, counts, strict=True)):
            yield name, _Entry(self, path, file_stamp, whole[0], row, count and int(count))

    def _column(self, path: Path, name: str, rows: int) -> list:
        column = own_member(self._open(path), name)
        if not isinstance(column, h5py.Dataset) or column.size != rows or rows > MOST_VALUES:
            raise RlcapError(
                f'{path} needs an array "{name}" with a value for each of its {rows:,} rows of '
                f"features; it has {name_some(list(self._open(path)))}"
            )
        if h5py.check_string_dtype(column.dtype):
            return np.ravel(column.asstr("utf-8")[...]).tolist()
        return column[...].astype(np.int64).ravel().tolist()

    def _find_array(self, path: Path, name: str) -> h5py.Dataset:
        found = own_member(self._open(path), name)
        if isinstance(found, h5py.Group):
            found = own_member(found, next((key for key in _FEATURE_KEYS if key in found), "x"))
        if not isinstance(found, h5py.Dataset) or not found.shape:
            raise RlcapError(
                f'{path}: "{name}" is no array, nor a group with one called "features"'
            )
        return found


@dataclass(slots=True)
class _Entry:
    files: Hdf5Files
    path: Path
    file_stamp: str
    name: str
    row: int | None = None
    count: int | None = None
    """The regions that are real, where the rest is padding."""
    rival: "_Entry | None" = None

    def __str__(self) -> str:
        return f'{self.path}, "{self.name}"' + ("" if self.row is None else f", row {self.row}")

    def stamp(self) -> object:
        return self.file_stamp, self.name, self.row

    def width(self) -> int:
        with reading_hdf5(self):
            array = self.files.array(self.path, self.name)
            shape = array.shape[self.row is not None :]
            width = width_of(shape, array.dtype, self)
        if self.count is not None and not 0 < self.count <= np.prod(shape) // width:
            raise RlcapError(f'{self} has shape {shape}, but "num_boxes" is {self.count}')
        if self.rival and not (
            self.rival.width() and np.array_equal(self.read(), self.rival.read())
        ):
            raise RlcapError(f"{self}: {self.rival} has other features for the same image")
        return width

    def read(self) -> np.ndarray:
        with reading_hdf5(self):
            array = self.files.array(self.path, self.name)
            values = np.asarray(array[... if self.row is None else self.row])
        rows = values.reshape(-1, width_of(values.shape, values.dtype, self))[: self.count]
        return finite(rows, self)
