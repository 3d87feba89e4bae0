"""A table's rows as examples, whether they came from CSV, JSON or Parquet."""

import ast
import re
import warnings
from collections.abc import Iterator
from typing import Any

from rlcap.data.columns import PHOTOGRAPH_NAME, Reading, Roles, Table, choose_roles
from rlcap.data.example import Example, Placed
from rlcap.data.fields import plain_id, read_split, require, require_id
from rlcap.errors import RlcapError
from rlcap.graphs.asg import Graph
from rlcap.graphs.asg_json import parse_graph

_QUOTED = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'"""
_LISTED = re.compile(rf"\[(?:[\s,]*+(?:{_QUOTED}))*+[\s,]*+\]")
_LISTED_RECORDS = re.compile(r"""\[\s*\{\s*["']""")
_NUMBERED_CAPTION = re.compile(r"\s*\d+\s\s+(\S.*)")


class RowColumns(dict[str, Any]):
    """A row's other cells. They may describe its caption, so an image's rows need not agree."""


def read_rows(table: Table, reading: Reading) -> Iterator[Placed]:
    roles = choose_roles(table, reading)
    previous = None
    for place, row in table.rows:
        # An image's rows mostly follow each other, and repeat the cells that are slowest to read.
        cells = isinstance(row, dict) and (
            row.get(roles.image),
            row.get(roles.id),
            row.get(roles.split),
        )
        if cells != previous:
            previous, (image, image_id, split) = cells, _identify(row, roles, place)
        columns = RowColumns()
        for name, key in roles.others.items():
            if name in row:
                columns[key] = row[name]
        example = Example(image, image_id, _captions(row, roles, table, place), split, columns)
        if "graphs" in columns and not table.is_text:
            example.graphs = read_graphs(row, len(example.captions), place)
            del columns["graphs"]
        yield place, example


def _identify(row: dict[str, Any], roles: Roles, place: str) -> tuple[str, int | str, str | None]:
    image = read_name(row, roles.image, place)
    image_id = plain_id(require_id(row, roles.id, place), place) if roles.id else image
    if image_id == "":
        raise RlcapError(f'{place}: "{roles.id}" is empty; give every row an id')
    if roles.split is None or row.get(roles.split) == "":
        return image, image_id, None
    return image, image_id, read_split(row, place, roles.split)


def read_name(row: dict[str, Any], column: str, place: str) -> str:
    if not (name := str(plain_id(require_id(row, column, place), place))):
        raise RlcapError(f'{place}: "{column}" is empty; name an image in every row')
    stem, _, number = name.rpartition("#")  # Flickr's tokens, saved as a table.
    return stem if number.isdigit() and PHOTOGRAPH_NAME.search(stem) else name


def _captions(row: dict[str, Any], roles: Roles, table: Table, place: str) -> list[Any]:
    captions: list[Any] = []
    for name in roles.captions:
        cell = row.get(name)
        if isinstance(cell, list):
            captions += cell
        elif isinstance(cell, str):
            if cell[:1] == "[" and table.is_text and _LISTED.fullmatch(cell):
                captions += _unlist(cell, place)
            elif cell[:1] == "[" and table.is_text and _LISTED_RECORDS.match(cell):
                raise RlcapError(
                    f'{place}: "{name}" holds records, {cell[:40]!r}; give each caption its own row'
                )
            elif cell.strip():
                captions.append(cell)
        elif cell is not None and cell == cell:  # A data frame's gap is NaN.
            captions.append(cell)
    # One row of Kaggle's Flickr30k has no pipe between the number and the caption.
    if not captions and (joined := _NUMBERED_CAPTION.match(str(row.get("comment_number")))):
        return [joined[1]]
    return captions


def _unlist(cell: str, place: str) -> list[str]:
    """A data frame saves a list in one cell, as JSON, Python or NumPy prints it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            texts = [ast.literal_eval(quoted) for quoted in re.findall(_QUOTED, cell)]
        # JSON spells a rare character as two escapes, which UTF-16 joins.
        return [text.encode("utf-16", "surrogatepass").decode("utf-16") for text in texts]
    except (SyntaxError, ValueError) as error:
        raise RlcapError(
            f"{place}: cannot read the list {cell[:60]!r}; give each caption its own row"
        ) from error


def read_graphs(record: dict[str, Any], captions: int, place: str) -> list[Graph | None]:
    if record.get("graphs") is None:
        return []
    values = require(record, "graphs", place, list)
    if len(values) != captions:
        raise RlcapError(
            f'{place}: there are {captions} captions and {len(values)} "graphs"; '
            "give one for each caption, or null for a caption that has none"
        )
    return [
        None if value is None else parse_graph(value, f"{place}, graphs[{index}]")
        for index, value in enumerate(values)
    ]
