"""A data set's arrays, written an image at a time in a way that a later attempt can continue."""

import hashlib
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from math import prod
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from tqdm import tqdm

from rlcap.data.journal import Journal

logger = logging.getLogger(__name__)

_HEADER = 128  # NumPy pads the header of a .npy file to this, whatever the count of rows.


class _Part(NamedTuple):
    """One image's rows of one array."""

    array: str
    offset: int
    dtype: str
    shape: Sequence[int]

    @property
    def size(self) -> int:
        return prod(self.shape) * np.dtype(self.dtype).itemsize


class FeatureLog(ExitStack):
    """Appends each image's rows to files, and notes in a journal where they are.

    These are plain writes: through a memory map, a full disk would kill the process.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.digests: dict[str, str] = {}
        """Of the features of each key that is done."""
        self._parts: dict[str, dict[str, _Part]] = {}
        self._folder = folder
        self._files: dict[str, BinaryIO] = {}
        self._journal = self.enter_context(closing(Journal(folder / "features.jsonl")))

    def resume(self, keys: Sequence[str]) -> None:
        """Keep what an earlier attempt did of `keys`, where it still matches its digest."""
        known = [key for key in keys if key in self._journal.entries]
        for key in tqdm(known, "Checking earlier work", unit="image", disable=None, delay=1):
            digest, listed = self._journal.entries[key]
            parts = [_Part(*part) for part in listed]
            if _digest(parts, map(self._read, parts)) == digest:
                self._note(key, digest, parts)
        if self.digests:
            logger.info(f"Continuing: {len(self.digests):,} of {len(keys):,} images are done.")
        elif self._journal.entries:
            logger.info("An earlier attempt had other inputs or options, so this starts afresh.")
        for file in self._folder.glob("*.npy"):
            kept = (own[file.stem] for own in self._parts.values() if file.stem in own)
            end = max((part.offset + part.size for part in kept), default=_HEADER)
            self._file(file.stem).truncate(end)

    def add(self, key: str, arrays: Mapping[str, np.ndarray]) -> None:
        """`arrays` has the image's rows of `pooled`, and of any other array."""
        parts, contents = [], []
        for name, rows in sorted(arrays.items()):
            if len(rows):
                file = self._file(name)
                offset = file.seek(max(file.seek(0, os.SEEK_END), _HEADER))
                parts.append(_Part(name, offset, rows.dtype.str, rows.shape))
                contents.append(rows.tobytes())
                file.write(contents[-1])
                file.flush()
        self._note(key, _digest(parts, contents), parts)
        self._journal.add(key, [self.digests[key], parts])

    def finish(self, keys: Sequence[str], data: Path) -> str:
        """Make .npy files of the images `keys` in the folder `data`, and give their digest."""
        images = [self._parts[key] for key in keys]
        arrays = {
            name: [own[name] for own in images if name in own]
            for name in set().union(*images) - {"regions"}
        }
        if any("regions" in own for own in images):  # A lone vector is its image's one region.
            arrays = {"regions": [own.get("regions", own["pooled"]) for own in images]} | arrays
            counts = [part.shape[0] for part in arrays["regions"]]
            np.save(data / "region_starts.npy", np.cumsum([0, *counts]))
        for name, parts in arrays.items():
            self._make_array(parts, data / f"{name}.npy")
        digests = "".join(self.digests[key] for key in keys)
        return hashlib.sha256(digests.encode()).hexdigest()[:16]

    def _make_array(self, parts: Sequence[_Part], path: Path) -> None:
        shape = sum(part.shape[0] for part in parts), *parts[0].shape[1:]
        header = {"descr": parts[0].dtype, "fortran_order": False, "shape": shape}
        starts = np.cumsum([_HEADER, *(part.size for part in parts)]).tolist()
        if [(p.array, p.offset) for p in parts] == [(path.stem, start) for start in starts[:-1]]:
            with self._file(path.stem) as file:
                file.seek(0)
                np.lib.format.write_array_header_1_0(file, header)
                file.truncate(starts[-1])
            (self._folder / path.name).replace(path)
            return
        with path.open("wb") as ordered:  # Some image was mended or dropped since its turn.
            np.lib.format.write_array_header_1_0(ordered, header)
            ordered.writelines(map(self._read, parts))

    def _note(self, key: str, digest: str, parts: Sequence[_Part]) -> None:
        self.digests[key], self._parts[key] = digest, {part.array: part for part in parts}

    def _read(self, part: _Part) -> bytes:
        file = self._file(part.array)
        file.seek(part.offset)
        return file.read(part.size)

    def _file(self, array: str) -> BinaryIO:
        if array not in self._files:
            (path := self._folder / f"{array}.npy").touch()
            self._files[array] = self.enter_context(path.open("r+b"))
        return self._files[array]


def _digest(parts: Sequence[_Part], contents: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part, content in zip(parts, contents, strict=True):
        digest.update(f"{part.array} {part.dtype} {list(part.shape)}".encode())
        digest.update(content)
    return digest.hexdigest()[:32]
