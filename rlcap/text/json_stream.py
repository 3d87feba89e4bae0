"""The items of a JSON list that is too large to read whole."""

import codecs
import re
from collections.abc import Generator
from pathlib import Path
from typing import Any, BinaryIO

import ijson
import numpy as np

from rlcap.limits import NESTING
from rlcap.text.files import too_deep

_ESCAPE = re.compile(rb"\\.", re.S)
_NO_MARKS = bytes(set(range(256)) - set(b'"[]{}'))
_STEPS = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)])


def stream_items(path: Path) -> Generator[Any, None, None]:
    with path.open("rb") as file:
        file.seek(3 * (file.read(3) == codecs.BOM_UTF8))
        yield from ijson.items(_Shallow(file, path), "item", use_float=True)


class _Shallow:
    """Checks the nesting before ijson sees it, whose memory grows with the depth's square."""

    def __init__(self, file: BinaryIO, path: Path) -> None:
        self._file, self._path, self._depth, self._quotes = file, path, 0, 0

    def read(self, size: int) -> bytes:
        chunk = self._file.read(size)
        if (plain := _ESCAPE.sub(b"", chunk)).endswith(b"\\"):
            chunk += self._file.read(1)  # What it escapes.
        marks = np.frombuffer(plain.translate(None, _NO_MARKS), np.uint8)
        if len(marks):
            quotes = self._quotes + (marks == ord('"')).cumsum()
            depths = self._depth + (_STEPS[marks] * (quotes % 2 == 0)).cumsum()
            if depths.max() > NESTING:
                raise too_deep(f"{self._path}, before byte {self._file.tell():,}")
            self._quotes, self._depth = quotes[-1], depths[-1]
        return chunk
