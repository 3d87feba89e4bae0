"""CSV and TSV as people and spreadsheets save them."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from rlcap.data.columns import (
    CAPTION,
    IMAGE,
    IMAGE_ID,
    PHOTOGRAPH_SUFFIX,
    Reading,
    Table,
    plain_name,
)
from rlcap.errors import RlcapError
from rlcap.limits import CAPTION_CHARACTERS

_DELIMITERS = "\t,;|"
_RARE_IN_TEXT = "\t|"  # Files with these often quote nothing, and leave quotes unbalanced.
_TITLE_LINES = 30
_ROW_START = re.compile(rf'[^\t,;|]*{PHOTOGRAPH_SUFFIX}(?:#\d+)?"? *([\t,;|])')


def read_csv(text: str, path: Path, reading: Reading, usual: Sequence[str] = ()) -> Table | None:
    """The table below the header, if there is one. `usual` has further names that mark it."""
    lines = text.split("\n")
    given = [re.escape(plain_name(name)) + r"\d*" for name in reading.columns]
    known = re.compile("|".join([*IMAGE, *IMAGE_ID, *CAPTION, "split", *given, *usual]))
    is_table = bool(given) or path.suffix.lower() in (".csv", ".tsv")
    best, header = (0, 0 if is_table else float("inf")), None
    filled = (index for index, line in enumerate(lines) if line.strip(_DELIMITERS + ' "'))
    for index in islice(filled, _TITLE_LINES):
        if first_row := _ROW_START.match(lines[index]):
            if header is None and _is_name_and_caption(_cells(lines[index], first_row[1])):
                _refuse_doubtful_title(lines[:index], first_row[1], path)
                return _table(lines, index, first_row[1], ["image", "caption"], path)
            break
        for delimiter in _DELIMITERS:
            names = [name for name in _cells(lines[index], delimiter) if name]
            usual_names = sum(bool(known.fullmatch(plain_name(name))) for name in names)
            may_head = len(names) > 1 or (is_table and usual_names)
            if may_head and (usual_names, len(names)) > best:
                best, header = (usual_names, len(names)), (index, delimiter)
        if best[0] > 1:
            break
    if header is None:
        return None
    index, delimiter = header
    return _table(lines, index, delimiter, _cells(lines[index], delimiter), path)


def _refuse_doubtful_title(lines: list[str], delimiter: str, path: Path) -> None:
    """With no header, a first row whose image has an unusual name looks like a title."""
    for number, line in enumerate(lines, 1):
        if len(_cells(line, delimiter)) == 2:
            raise RlcapError(
                f"{path}, line {number}: {line[:60]!r} could be a title or a row; put a header "
                "with the columns image and caption above the first row"
            )


def _is_name_and_caption(cells: list[str]) -> bool:
    """A single word after the name may well be a label or a split."""
    return len(cells) == 2 and (" " in cells[1] or not cells[1].isascii())


def _cells(line: str, delimiter: str) -> list[str]:
    with suppress(csv.Error):
        return _trimmed(next(_reader([line], delimiter)))
    return []


def _reader(lines: Iterable[str], delimiter: str, **dialect: Any) -> Any:
    is_padded = delimiter not in _RARE_IN_TEXT
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=is_padded, **dialect)


def _trimmed(cells: list[str]) -> list[str]:
    cells = list(map(str.strip, cells))
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _table(lines: list[str], start: int, delimiter: str, header: list[str], path: Path) -> Table:
    seen: Counter[str] = Counter()
    names = []
    for name in header:
        names.append(f"{name}.{seen[name]}" if seen[name] else name)
        seen[name] += 1

    def rows() -> Iterator[tuple[str, dict[str, str]]]:
        file = str(path)
        for number, cells in _records(lines, start, delimiter, path):
            if not (cells := _trimmed(cells)) or cells == header:  # Joined files repeat it.
                continue
            if len(cells) > len(names):
                raise RlcapError(
                    f"{file}, line {number}: there are {len(cells)} cells for {len(names)} "
                    f'columns; put a caption that holds {delimiter!r} in "quotes"'
                )
            if len(cells) < len(names):
                cells += [""] * (len(names) - len(cells))
            yield f"{file}, line {number}", dict(zip(names, cells, strict=True))

    return Table(f"{path}, line {start + 1}", names, rows(), is_text=True)


def _records(
    lines: list[str], done: int, delimiter: str, path: Path
) -> Iterator[tuple[int, list[str]]]:
    """Each record with the number of its first line. A stray quote never swallows a row."""
    while done < len(lines):
        start = done
        rest = (f"{lines[index]}\n" for index in range(start, len(lines)))
        reader = _reader(rest, delimiter, strict=True)
        with suppress(csv.Error):
            for cells in reader:
                end = start + reader.line_num
                if end > done + 1 and _holds_a_row(cells, delimiter):
                    break
                yield done + 1, cells
                done = end
        if done < len(lines):
            done += 1
            yield done, _loosely(lines[done - 1], delimiter, f"{path}, line {done}")


def _holds_a_row(cells: list[str], delimiter: str) -> bool:
    for line in (line for cell in cells for line in cell.split("\n")[1:]):
        row = _ROW_START.match(line) or re.match(r"[\w-]+([\t|]|[,;](?=\w))", line)
        if row and row[1] == delimiter:
            return True
    return False


def _loosely(line: str, delimiter: str, place: str) -> list[str]:
    """One line that is not strict CSV: spaces follow a closing quote, or its quotes are text."""
    with suppress(csv.Error):
        tight = re.sub(rf'" ++(?={re.escape(delimiter)}|$)', '"', line)
        return next(_reader([tight], delimiter, strict=True))
    try:
        cells = next(_reader([line], delimiter, quoting=csv.QUOTE_NONE))
    except csv.Error as error:
        raise RlcapError(
            f"{place}: a cell has over {csv.field_size_limit():,} characters, and a caption's "
            f"limit is {CAPTION_CHARACTERS:,}; shorten it"
        ) from error
    if delimiter not in _RARE_IN_TEXT and line.count('"') % 2:
        raise RlcapError(
            f'{place}: a quote is not closed; close it, and write one inside a caption as ""'
        )
    return cells
