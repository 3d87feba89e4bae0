"""Folders of captions: Hugging Face's metadata files, Parquet shards, and a text file a photo."""

import logging
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from rlcap.data.example import Example, Placed
from rlcap.data.splits import LIST_NAME
from rlcap.errors import RlcapError, name_some
from rlcap.folders import walk
from rlcap.text.files import numbered_lines, read_text
from rlcap.vision.images import IMAGE_SUFFIXES

logger = logging.getLogger(__name__)


def is_metadata(path: Path) -> bool:
    return path.name.lower() in ("metadata.jsonl", "metadata.csv", "metadata.parquet")


def is_photograph(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def files_below(folder: Path) -> Iterator[Path]:
    """Hidden files and folders are left out."""
    for parent, folders, names in walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (Path(parent, name) for name in names if not name.startswith("."))


class CaptionFolder:
    """Either `tables` or `texts` has the captions."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files = sorted(files_below(folder), key=str)
        self.tables = list(filter(is_metadata, self._files))
        for one, other in pairwise(self.tables):
            if one.parent == other.parent:
                raise RlcapError(f"{one.parent} has {one.name} and {other.name}; give one file")
        self.texts = {} if self.tables else self._pair_texts()
        if not (self.tables or self.texts):
            self.tables = [file for file in self._files if file.suffix.lower() == ".parquet"]
        if not (self.tables or self.texts):
            raise RlcapError(
                f"{folder} is a folder with no metadata.jsonl or metadata.csv, no Parquet files, "
                "no photo.txt beside a photo.jpg and no regionfiles/; give the caption file itself"
            )

    def _pair_texts(self) -> dict[Path, Path]:
        texts = {str(file)[:-4]: file for file in self._files if file.suffix.lower() == ".txt"}
        return {
            photo: text
            for photo in filter(is_photograph, self._files)
            if (text := texts.get(str(photo)) or texts.get(str(photo).removesuffix(photo.suffix)))
        }

    def read_texts(self, encoding: str) -> Iterator[Placed]:
        """Each line of a text file is one caption."""
        used = {*self.texts, *self.texts.values()}
        alone = [
            str(file.relative_to(self._folder))
            for file in self._files
            if file not in used and not LIST_NAME.fullmatch(file.name)
            if is_photograph(file) or file.suffix.lower() == ".txt"
        ]
        if alone:
            logger.warning(
                f"Left out {len(alone):,} files of {self._folder} that lack their photograph or "
                f"text: {name_some(alone)}."
            )
        for photo, text in self.texts.items():
            name = photo.relative_to(self._folder).as_posix()
            captions = [line for _, line in numbered_lines(read_text(text, encoding))]
            yield str(text), Example(name, name, captions)
