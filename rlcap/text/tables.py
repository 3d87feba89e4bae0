"""Tables for the terminal."""

from collections.abc import Iterable, Sequence

from rlcap.text.terminal import columns, printable


def format_table(rows: Iterable[Sequence[str]]) -> str:
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(columns, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(_pad, row, widths)).rstrip() for row in cells)


def _pad(cell: str, width: int) -> str:
    return cell + " " * (width - columns(cell))
