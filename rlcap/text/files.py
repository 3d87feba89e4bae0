"""Reading users' text and JSON files, with errors that name the place."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlcap.errors import RlcapError
from rlcap.limits import NESTING

_WRAPPING = 3  # A prepared data set keeps a record's columns up to this much deeper.
_STRING = r'"(?:[^"\\]++|\\.)*+"'
_NEXT_BRACKET = re.compile(rf'(?:{_STRING}|[^"\[\]{{}}]++)*+(.)', re.S)
_HUGE_NUMBER = re.compile(rf'(?:{_STRING}|[^"\d]++|\d{{1,640}}+(?!\d))*+')
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_ESCAPE = re.compile(r"\\(?:ud[89ab]..\\ud[c-f]..|u(?P<lone>d[89a-f]..)|.)", re.I)
_COMMENT = re.compile(r"```|//|/\*|#")
_WRAPPED_JSON = re.compile(
    r'(?:\s*+(?:(?:```|//|#)[^\n]*+|(?>/\*.*?\*/)))++\s*+[\[{]\s*+["\[{]', re.S
)
_STRAY_BYTES = range(0xDC80, 0xDD00)  # How Python writes a file name that is not UTF-8.
_NOT_TEXT = {
    **dict.fromkeys((".gz", ".zip", ".bz2", ".xz", ".zst", ".tar"), "unpack it first"),
    **dict.fromkeys((".xlsx", ".xls", ".ods", ".numbers"), "save the sheet as CSV"),
}


def read_text(path: Path, encoding: str | None = None) -> str:
    """Give `encoding` where the user can choose it, and an error then names the option."""
    try:
        text = _decode(path.read_bytes(), encoding or "utf-8")
    except OSError as error:
        raise RlcapError(f"cannot read {path}: {error.strerror}") from error
    except LookupError as error:
        raise RlcapError(f"--encoding {encoding} is unknown; try cp1252 or utf-16") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        cause = f"line {line} has the byte {error.object[error.start]:#04x}"
        raise _not_text(path, encoding, cause) from error
    except UnicodeError as error:
        raise _not_text(path, encoding, str(error)) from error
    if "\0" in text[:4]:
        raise _not_text(path, encoding, "it starts with NUL bytes, as UTF-16 does")
    # Files that were joined keep a byte-order mark each.
    return text.removeprefix("\ufeff").replace("\n\ufeff", "\n")


def _decode(content: bytes, encoding: str) -> str:
    """One command may be given files of both kinds, and cp1252 would garble UTF-8 silently."""
    stream = io.TextIOWrapper(io.BytesIO(content), encoding)
    if b"\0" not in content and b"\x1b" not in content:  # UTF-16 and ISO-2022 can pass for UTF-8.
        with suppress(UnicodeDecodeError):
            return io.TextIOWrapper(io.BytesIO(content), "utf-8").read()
    return stream.read()


def _not_text(path: Path, encoding: str | None, cause: str) -> RlcapError:
    advice = "save it as UTF-8"
    if encoding:
        advice += ", or name its encoding, such as --encoding cp1252, utf-16 or gbk"
    advice = _NOT_TEXT.get(path.suffix.lower(), advice)
    return RlcapError(f"{path} is not {(encoding or 'utf-8').upper()} text ({cause}); {advice}")


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank. Unlike `splitlines`, only a newline ends one."""
    return ((number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip())


def is_json(text: str, path: Path) -> bool:
    """A table's title or a photograph's name may start with a bracket too."""
    if _WRAPPED_JSON.match(text):
        return True  # So that the error speaks of JSON.
    is_plain = path.suffix.lower() in (".csv", ".tsv", ".txt")
    return bool(re.match(r'\s*[\[{]\s*["\[\]{}]' if is_plain else r"\s*[\[{]", text))


def parse_json(
    text: str, path: Path, first_line: int = 1, nesting: int = NESTING + _WRAPPING
) -> Any:
    try:
        value = json.loads(text)
        if not _is_deeper(value, text, nesting):
            return value
    except json.JSONDecodeError as error:
        place = _place(text, error.pos, path, first_line)
        is_comment = _COMMENT.match(text, error.pos)
        advice = "; remove its comments and Markdown fences (```)" if is_comment else ""
        raise RlcapError(f"{place}: not valid JSON ({error.msg}){advice}") from error
    except ValueError as error:  # Python converts no integer of thousands of digits.
        before = _HUGE_NUMBER.match(text)
        place = _place(text, before.end() if before else 0, path, first_line)
        raise RlcapError(f"{place}: the number has too many digits; put it in quotes") from error
    except RecursionError:
        pass
    raise too_deep(_place(text, _first_deeper(text, nesting), path, first_line))


def too_deep(place: str) -> RlcapError:
    return RlcapError(
        f"{place}: lists and objects are nested deeper than the limit of {NESTING}; flatten them"
    )


def _is_deeper(value: Any, text: str, nesting: int) -> bool:
    if text.count("[") + text.count("{") <= nesting:
        return False
    level = [[value]]
    for _ in range(nesting + 1):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if isinstance(outer, dict) else outer)
            if type(inner) in (dict, list)
        ]
    return bool(level)


def _first_deeper(text: str, nesting: int) -> int:
    depth = position = 0
    while depth <= nesting and (bracket := _NEXT_BRACKET.match(text, position)):
        depth += 1 if bracket[1] in "[{" else -1
        position = bracket.end()
    return position - 1


def _refuse_surrogates(text: str, path: Path, allowed: range = range(0)) -> None:
    """JSON can spell half of a character, which can be neither printed nor saved."""
    if _SURROGATE.search(text):
        for escape in _ESCAPE.finditer(text):
            if escape["lone"] and int(escape["lone"], 16) not in allowed:
                raise RlcapError(
                    f"{_place(text, escape.start(), path)}: {escape[0]} is half of a character "
                    "(a lone surrogate), as when an emoji is cut in two; delete it"
                )


def _place(text: str, position: int, path: Path, first_line: int = 1) -> str:
    line = first_line + text.count("\n", 0, position)
    column = position - text.rfind("\n", 0, position)
    return f"{path}, line {line}, column {column}"


def read_json(path: Path, encoding: str | None = None) -> Any:
    text = read_text(path, encoding)
    value = parse_json(text, path, nesting=NESTING)
    _refuse_surrogates(text, path, allowed=_STRAY_BYTES)
    return value


def parse_json_values(text: str, path: Path) -> list[tuple[int, Any]]:
    """The one value of a JSON file, or every value of a JSON Lines file, with line numbers."""
    has_lines = re.match(r"\s*+\{[^\n]*\}[^\S\n]*\n\s*+\S", text)
    lines = numbered_lines(text) if has_lines else [(1, text)]
    values = [(number, parse_json(line, path, number, NESTING)) for number, line in lines]
    _refuse_surrogates(text, path)
    return values


def placed_records(values: list[tuple[int, Any]], path: Path) -> list[tuple[str, Any]]:
    """The items of one JSON list, or else the values themselves, each with its place."""
    if len(values) == 1 and isinstance(values[0][1], list):
        return [(f"{path}, item {number}", item) for number, item in enumerate(values[0][1], 1)]
    return [(f"{path}, line {number}", value) for number, value in values]
