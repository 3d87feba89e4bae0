"""Ready features as one .npy or .npz file an image."""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from io import BytesIO
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy

from rlcap.data.example import Example
from rlcap.data.feature_source import FEATURE_KEYS, as_rows, width_of
from rlcap.data.locating import locate_feature_files
from rlcap.errors import RlcapError
from rlcap.folders import stamp

_LONGEST_HEADER = 10_000
NUMPY_DAMAGE = (
    *(OSError, ValueError, TypeError, EOFError, SyntaxError, TokenError),
    *(zipfile.BadZipFile, zlib.error, RuntimeError),
)


@dataclass
class FeatureFolder:
    folder: Path

    def __str__(self) -> str:
        return str(self.folder)

    def locate(self, examples: Sequence[Example]) -> list["_File | None"]:
        paths = locate_feature_files(examples, self.folder)
        return [_File(path) if path else None for path in paths]


@dataclass(slots=True)
class _File:
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def stamp(self) -> object:
        return stamp(self.path)

    def width(self) -> int:
        with self._opened() as (file, size):
            shape, _, dtype = _read_header(file)
            if size < file.tell() + prod(shape) * dtype.itemsize:
                raise ValueError("cut short")
        return width_of(shape, dtype, self)

    def read(self) -> np.ndarray:
        with self._opened() as (file, _):
            shape, is_fortran, dtype = _read_header(file)
            values = np.frombuffer(file.read(prod(shape) * dtype.itemsize), dtype)
            return as_rows(values.reshape(shape, order="F" if is_fortran else "C"), self)

    @contextmanager
    def _opened(self) -> Iterator[tuple[IO[bytes], int]]:
        """The bytes of the one array that matters, and their count."""
        try:
            with self.path.open("rb") as file:
                if not file.peek(2).startswith(b"PK"):
                    yield file, self.path.stat().st_size
                    return
                with zipfile.ZipFile(file) as archive:
                    member = archive.getinfo(self._member(archive.namelist()))
                    with archive.open(member) as inner:
                        yield inner, member.file_size
        except NUMPY_DAMAGE as error:
            raise RlcapError(
                f"{self} is not a whole NumPy file of plain numbers (pickles are never opened)"
            ) from error

    def _member(self, names: list[str]) -> str:
        keys = {name.removesuffix(".npy"): name for name in names}
        candidates = names if len(names) == 1 else [keys[k] for k in keys if k in FEATURE_KEYS]
        if len(candidates) != 1:
            raise RlcapError(f'{self} holds the arrays {list(keys)}; name the features "features"')
        return candidates[0]


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    is_first_version = npy.read_magic(file) == (1, 0)
    length = file.read(2 if is_first_version else 4)
    text = file.read(min(int.from_bytes(length, "little"), _LONGEST_HEADER))
    return _parse_header(length + text, is_first_version)


@lru_cache(256)  # Parsing takes longer than reading a vector, and most files have the same header.
def _parse_header(header: bytes, is_first_version: bool) -> tuple[tuple[int, ...], bool, np.dtype]:
    parse = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, is_fortran, dtype = parse(BytesIO(header))
    if dtype.hasobject:
        raise ValueError("pickled")
    return shape, is_fortran, dtype
