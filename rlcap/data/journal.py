"""Results of long work, each written down as soon as it is known."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any


def key_of(*inputs: object) -> str:
    """Names a piece of work by all that it depends on, so that no other work can stand for it."""
    return hashlib.sha256(ascii(inputs).encode()).hexdigest()[:32]


class Journal:
    """JSON values by key, in a file that only grows."""

    def __init__(self, path: Path) -> None:
        self.entries: dict[str, Any] = {}
        self._file = path.open("a+b")
        self._file.seek(0)
        for line in self._file:
            with suppress(ValueError, TypeError):  # A kill or a full disk can tear a line.
                self.entries.update([json.loads(line)])

    def add(self, key: str, value: Any) -> None:
        self.entries[key] = value
        self._file.write(b"\n" + json.dumps([key, value]).encode())
        self._file.flush()

    def close(self) -> None:
        self._file.close()
