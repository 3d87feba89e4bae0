"""Tables, and which of their columns hold the image, the captions and the split."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from rlcap.errors import RlcapError, name_some
from rlcap.vision.images import IMAGE_SUFFIXES

PHOTOGRAPH_SUFFIX = f"(?i:{'|'.join(map(re.escape, sorted(IMAGE_SUFFIXES)))})"
PHOTOGRAPH_NAME = re.compile(rf"{PHOTOGRAPH_SUFFIX}\s*$")

# The usual names, as `plain_name` spells them. A pattern counts only if no earlier one matches.
IMAGE = (
    "image",
    "filename|(image|img|photo)(name|file|filename|path)",
    "file|filepath|path|img|photo|picture",
)
IMAGE_ID = ("imageid", "cocoid", "imgid|photoid")
CAPTION = (r"(caption|text|sentence)s?\d*", r"(comment|description|reference)s?\d*|raw")
_BOOKKEEPING = re.compile(
    r"(unnamed|indexlevel)\d+|index|(caption|comment|sent|sentence)(number|no|ids?|index)|"
)


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What a file cannot say of itself."""

    encoding: str = "utf-8"
    image_column: str | None = None
    caption_column: str | None = None
    split_column: str | None = None

    @property
    def columns(self) -> list[str]:
        return list(filter(None, (self.image_column, self.caption_column, self.split_column)))


class Table(NamedTuple):
    place: str
    """Where the names stand."""
    names: list[str]
    rows: Iterable[tuple[str, Any]]
    """Each row's place, and its cells by name."""
    is_text: bool = False
    """Every cell is text, as in CSV."""

    @classmethod
    def of(cls, records: Sequence[tuple[str, Any]], path: Path) -> "Table":
        names = {name: None for _, one in records if isinstance(one, dict) for name in one}
        return cls(str(path), list(names), records)

    def matching(self, patterns: Iterable[str]) -> list[str]:
        for pattern in patterns:
            if found := [name for name in self.names if re.fullmatch(pattern, plain_name(name))]:
                return found
        return []

    def only(self, found: list[str], what: str, advice: str) -> str:
        if len(found) == 1:
            return found[0]
        problem = f"the {what} could be in any of" if found else f"found no {what} column among"
        listed = name_some([f'"{name:.40}"' for name in found or self.names], 12)
        raise RlcapError(f"{self.place}: {problem} {listed or 'no columns'}; {advice}")


class Roles(NamedTuple):
    image: str
    id: str | None
    captions: list[str]
    split: str | None
    others: dict[str, str]
    """The name by which rewards ask for each remaining column."""


def plain_name(name: str) -> str:
    """`File Name`, `file_name` and `fileName` are one name. A repeat is called `name.1`."""
    return re.sub(r"\.\d+$|[\W_]", "", name.casefold())


def choose_roles(table: Table, reading: Reading) -> Roles:
    images = image_columns(table, reading.image_column)
    image = table.only(images, "image", "name it with --image-column")
    ids = table.matching(IMAGE_ID)
    image_id = table.only(ids, "image id", "remove all but one") if ids else None
    captions = _caption_columns(table, reading.caption_column)
    splits = _named(table, reading.split_column or "split")
    has_split = splits or reading.split_column
    split = table.only(splits, "split", "name it with --split-column") if has_split else None
    taken = {image, image_id, split, *captions}
    others = {
        name: re.sub(r"\W+", "_", name.lower()) if table.is_text else name
        for name in table.names
        if name not in taken and not _BOOKKEEPING.fullmatch(plain_name(name))
    }
    return Roles(image, image_id, captions, split, others)


def image_columns(table: Table, given: str | None) -> list[str]:
    return _named(table, given) if given else table.matching(IMAGE + IMAGE_ID)


def _caption_columns(table: Table, given: str | None) -> list[str]:
    """One column, or a numbered set such as caption_1 to caption_5."""
    if given:
        found = _named(table, given) or table.matching([re.escape(plain_name(given)) + r"\d+"])
    else:
        found = table.matching(CAPTION)
        if list(map(plain_name, found)) == ["text"]:  # It may be the text that the image shows.
            found += table.matching([r"descriptions?\d*"])
    if len({plain_name(name).rstrip("0123456789") for name in found}) == 1:
        # Their order is that of their numbers, however the file arranges them.
        return sorted(found, key=lambda name: (len(plain_name(name)), plain_name(name)))
    return [table.only(found, "caption", "name it with --caption-column")]


def _named(table: Table, name: str) -> list[str]:
    return [name] if name in table.names else table.matching([re.escape(plain_name(name))])
