"""The one reader of captions, for `prepare` and `score`."""

import os
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, count
from pathlib import Path

from rlcap.data.caption_folders import CaptionFolder, files_below, is_metadata, is_photograph
from rlcap.data.captions import merge_records, read_records
from rlcap.data.columns import Reading
from rlcap.data.example import Example, Placed
from rlcap.data.fields import SPLIT_NAMES
from rlcap.data.parquet_files import ParquetCaptions, is_parquet
from rlcap.data.splits import assign_splits, splits_named
from rlcap.errors import RlcapError, name_some
from rlcap.folders import PathLike

__all__ = ["Reading", "Sources", "SourcesLike"]

SourcesLike = PathLike | Sequence[PathLike]


@dataclass
class _Part:
    """One caption file, or one folder of text files."""

    path: Path
    stated: str | None
    """The split of `val=FILE`."""
    texts: CaptionFolder | None = None
    named: frozenset[str] = frozenset()
    """The splits that its path speaks of."""
    prefix: str = ""
    """The way from the folder of all the photographs to its own."""
    lacks_split: bool = False

    @property
    def split(self) -> str | None:
        return self.stated or (min(self.named) if len(self.named) == 1 else None)

    @property
    def folder(self) -> Path | None:
        """What its images' names are relative to, where the format says so."""
        if self.texts:
            return self.path
        return self.path.parent if is_metadata(self.path) else None


class Sources:
    """Some caption files or folders, read as one. `val=FILE` states a file's split."""

    def __init__(self, given: SourcesLike, reading: Reading) -> None:
        listed = [given] if isinstance(given, str | os.PathLike) else given
        self._given = [_split_and_path(one) for one in listed]
        if not self._given:
            raise RlcapError("give at least one caption file")
        self.paths = [path for _, path in self._given]
        self.reading = reading

    def __str__(self) -> str:
        return name_some([str(path) for path in self.paths])

    @property
    def is_asg2cap(self) -> bool:
        return len(self.paths) == 1 and (self.paths[0] / "regionfiles").is_dir()

    def examples(self) -> list[Example]:
        """One an image, with the splits that the files give."""
        numbers, written = count(), dict[str, str]()
        records = (one for part in self._parts for one in self._read(part, numbers, written))
        examples = merge_records(records, str(self))
        # Ids stay as the files give them, unless two folders have images of one name.
        ids = [written.get(example.image, example.image_id) for example in examples]
        if written and len(set(ids)) == len(ids):
            for example, image_id in zip(examples, ids, strict=True):
                example.image_id = image_id
        if self.paths[0].is_dir() and self._root and not any(one.split for one in examples):
            _split_by_folder(examples)
        return examples

    def split(self, examples: list[Example], seed: int) -> list[Example]:
        """Give every example a split."""
        # Examples that another reader made have their splits, or come from one file.
        parts = self._parts if not all(example.split for example in examples) else []
        has_splits = any(example.split for example in examples)
        for part in parts:
            if part.lacks_split and len(parts) > 1 and (has_splits or part.named):
                raise RlcapError(
                    f"the name of {part.path} does not say which one split it holds; give it as "
                    f"train={part.path}, or with val= or test="
                )
        files = {part.path for part in parts}
        files.update(text for part in parts if part.texts for text in part.texts.texts.values())
        return assign_splits(examples, self.paths[0], seed, self.reading.encoding, files)

    def photographs(self) -> Path | None:
        """The folder of the photographs, where the format says which it is."""
        if self.is_asg2cap or not (root := self._root):
            return None
        return root if any(map(is_photograph, files_below(root))) else None

    def unpack_photographs(self, folder: Path) -> bool:
        """Write out any photographs that the files hold, each as `folder / example.image`."""
        digests: dict[Path, bytes] = {}
        for part in [] if self.is_asg2cap else self._parts:
            if is_parquet(part.path):
                ParquetCaptions(part.path, self.reading).unpack(folder / part.prefix, digests)
        return bool(digests)

    @cached_property
    def _parts(self) -> list[_Part]:
        parts = []
        for split, path in self._given:
            folder = CaptionFolder(path) if path.is_dir() else None
            if folder and folder.tables:
                parts += [_Part(table, split) for table in folder.tables]
            else:
                parts.append(_Part(path, split, folder))
        if len(parts) > 1:
            _name_splits(parts)
            if root := _common_folder(parts):
                for part in parts:
                    part.prefix = Path(os.path.relpath(part.folder or root, root)).as_posix()
            elif self._names_clash(parts):
                for part in parts:
                    part.prefix = part.split or ""
        return parts

    @property
    def _root(self) -> Path | None:
        return _common_folder(self._parts)

    def _names_clash(self, parts: list[_Part]) -> bool:
        """Parquet keeps only a photograph's file name, and each split may have its own 0.jpg."""
        names: dict[str | None, set[str]] = {}
        for part in parts:
            file = ParquetCaptions(part.path, self.reading) if is_parquet(part.path) else None
            if file and file.holds_photographs:
                names.setdefault(part.split, set()).update(file.names())
        return any(one & other for one, other in combinations(names.values(), 2))

    def _read(
        self, part: _Part, numbers: Iterator[int], written: dict[str, str]
    ) -> Iterator[Placed]:
        """`written` gets the name that the file has for each image that is given a longer id."""
        if part.texts:
            records = part.texts.read_texts(self.reading.encoding)
        else:
            records = read_records(part.path, self.reading, numbers)
        split, record = part.split, None
        for place, record in records:
            if part.stated and record.split not in (None, split):
                raise RlcapError(
                    f"{place}: the record's split is {record.split}, but the file is given as "
                    f"{split}=; leave that out, or change the record"
                )
            record.split = record.split or split
            part.lacks_split |= record.split is None
            if part.prefix:
                name = record.image
                record.image = posixpath.normpath(posixpath.join(part.prefix, name))
                if record.image_id == name:
                    record.image_id, written[record.image] = record.image, name
            yield place, record
        if record is None:
            raise RlcapError(f"{part.path} holds no captions")


def _split_and_path(given: PathLike) -> tuple[str | None, Path]:
    name, _, rest = os.fspath(given).partition("=")
    if rest and name.lower() in SPLIT_NAMES and not os.path.lexists(given):
        return SPLIT_NAMES[name.lower()], Path(rest).expanduser()
    return None, Path(given).expanduser()


def _absolute(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))  # A link's own name is the one that counts.


def _name_splits(parts: list[_Part]) -> None:
    """By a file's name, else its folders'. Folders that all of the files share say nothing."""
    paths = [_absolute(part.path) for part in parts]
    if len(set(paths)) < len(paths):
        raise RlcapError(f"{max(paths, key=paths.count)} is given twice; give it once")
    shared = os.path.commonpath(paths)
    for part, path in zip(parts, paths, strict=True):
        part.named = _first_named(path.relative_to(shared).parts[::-1])


def _first_named(names: Sequence[str]) -> frozenset[str]:
    return frozenset(next(filter(None, map(splits_named, names)), ()))


def _common_folder(parts: list[_Part]) -> Path | None:
    folders = [_absolute(part.folder) for part in parts if part.folder]
    return Path(os.path.commonpath(folders)) if len(folders) == len(parts) else None


def _split_by_folder(examples: list[Example]) -> None:
    """A lone train/ among other folders may hold photographs of trains."""
    splits = {}
    for folder in {posixpath.dirname(example.image) for example in examples}:
        if len(named := _first_named(folder.split("/"))) == 1:
            splits[folder] = min(named)
    if len(set(splits.values())) > 1:
        for example in examples:
            example.split = splits.get(posixpath.dirname(example.image))
