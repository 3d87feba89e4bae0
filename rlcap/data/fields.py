"""Taking values out of users' records, with errors that name the place."""

import re
from typing import Any
from unicodedata import normalize

from rlcap.errors import RlcapError
from rlcap.limits import CAPTION_CHARACTERS

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_WHOLE_NUMBER = re.compile(r"(0|[1-9][0-9]{0,30})(?:\.0+)?")
_ROUNDED_NUMBER = re.compile(r"\d(?:[.,]\d+)?[eE]\+\d+")
_KINDS = {str: "text", int: "a whole number", float: "a decimal", list: "a list", dict: "an object"}


def require(record: Any, key: str, place: str, *kinds: type) -> Any:
    """`record[key]`, which must be there and of one of the `kinds`."""
    if not isinstance(record, dict):
        raise RlcapError(f'{place}: expected an object with "{key}", found {record!r:.60}')
    if key not in record:
        raise RlcapError(f'{place}: "{key}" is missing (found: {", ".join(record) or "no keys"})')
    if type(record[key]) not in kinds:
        wanted = " or ".join(_KINDS[kind] for kind in kinds)
        raise RlcapError(f'{place}: "{key}" must be {wanted}, not {record[key]!r:.60}')
    return record[key]


def require_id(record: Any, key: str, place: str) -> int | str:
    """A whole number or text. A data frame may have written 123 as 123.0."""
    value = record.get(key) if isinstance(record, dict) else None
    if type(value) is int:
        return value
    if type(value) is float and value.is_integer() and abs(value) < 2**53:
        return int(value)
    return require(record, key, place, int, str)


def plain_id(value: int | str, place: str) -> int | str:
    """The number that a table's "123" or "123.0" stands for. "007" stays text."""
    if isinstance(value, int):
        return value
    if whole := _WHOLE_NUMBER.fullmatch(value := value.strip()):
        return int(whole[1])
    if _ROUNDED_NUMBER.fullmatch(value):
        raise RlcapError(
            f"{place}: a spreadsheet has rounded the id {value}; save that column as text"
        )
    return value


def read_split(record: dict[str, Any], place: str, key: str = "split") -> str | None:
    if record.get(key) is None:
        return None
    name = require(record, key, place, str)
    if (split := SPLIT_NAMES.get(name.strip().lower())) is None:
        raise RlcapError(f'{place}: "{key}" must be train, val or test, not {name!r:.60}')
    return split


def within_limit(text: str, place: str) -> str:
    if len(text) > CAPTION_CHARACTERS:
        raise RlcapError(
            f"{place}: the text {text[:30]!r}... has {len(text):,} characters, and the limit is "
            f"{CAPTION_CHARACTERS:,}; shorten it"
        )
    return text


def tidy_text(text: str, place: str) -> str:
    """A caption, question or answer with composed accents and single spaces."""
    return " ".join(normalize("NFC", within_limit(text, place)).split())
