"""Reading users' text and JSON files, with errors that name the place."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlcap.errors import RlcapError


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise RlcapError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise RlcapError(f"{path} is not UTF-8 text ({error}); save it as UTF-8") from error


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank. Unlike `splitlines`, only a newline ends one."""
    return ((number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip())


def parse_json(text: str, path: Path, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise RlcapError(
            f"{path}, line {line}, column {error.colno}: not valid JSON ({error.msg})"
        ) from error


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), path)


def parse_json_values(text: str, path: Path) -> list[tuple[int, Any]]:
    """The one value of a JSON file, or every value of a JSON Lines file, with line numbers."""
    lines = list(numbered_lines(text))
    if len(lines) > 1 and lines[0][1].rstrip().endswith("}") and lines[0][1].lstrip()[0] == "{":
        return [(number, parse_json(line, path, number)) for number, line in lines]
    return [(1, parse_json(text, path))]


def placed_records(values: list[tuple[int, Any]], path: Path) -> list[tuple[str, Any]]:
    """The items of one JSON list, or else the values themselves, each with its place."""
    if len(values) == 1 and isinstance(values[0][1], list):
        return [(f"{path}, item {number}", item) for number, item in enumerate(values[0][1], 1)]
    return [(f"{path}, line {number}", value) for number, value in values]
