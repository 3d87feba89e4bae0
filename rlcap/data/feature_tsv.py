"""Ready features as bottom-up-attention's TSV files, with one line an image."""

import binascii
import codecs
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

from rlcap.data.example import Example
from rlcap.data.feature_source import MOST_VALUES, as_rows, width_of
from rlcap.data.locating import as_id, locate_ids
from rlcap.errors import RlcapError, name_some
from rlcap.folders import stamp

TSV_NAME = re.compile(r"[^.].*\.tsv(\.\d+)?", re.I)
_COLUMNS = "image_id, image_w, image_h, num_boxes, boxes and features"
_LONGEST_LINE = 4 * MOST_VALUES
_FLOAT = np.dtype("<f4")
_WRAPPING = b" \r\n\"'"


class TsvFiles:
    """One pass finds the lines, and decodes nothing. The files are far larger than memory."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self._lines: dict[str, _Line] = {}
        size = sum(path.stat().st_size for path in paths)
        with tqdm(None, "Indexing", size, unit="B", unit_scale=True, disable=None, delay=1) as bar:
            for path in paths:
                for name, line in _index(path, bar):
                    first = self._lines.setdefault(name, line)
                    if first is not line and first.text() != line.text():
                        first.problem = f"{line} has other features for the same image, {name}"

    def __str__(self) -> str:
        return name_some(list(map(str, self._paths)))

    def locate(self, examples: Sequence[Example]) -> list["_Line | None"]:
        return [self._lines[name] if name else None for name in locate_ids(examples, self._lines)]


@dataclass(slots=True)
class _Line:
    path: Path
    file_stamp: str
    number: int
    offset: int = 0
    """Of the features' base64."""
    length: int = 0
    shape: tuple[int, int] = (0, 0)
    problem: str = ""

    def __str__(self) -> str:
        return f"{self.path}, line {self.number}"

    def stamp(self) -> object:
        return self.file_stamp, self.offset

    def width(self) -> int:
        if self.problem:
            raise RlcapError(f"{self}: {self.problem}")
        width_of(self.shape, _FLOAT, self)
        return self.shape[1]

    def text(self) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            return file.read(self.length)

    def read(self) -> np.ndarray:
        try:
            values = np.frombuffer(binascii.a2b_base64(self.text(), strict_mode=True), _FLOAT)
            return as_rows(values, self).reshape(self.shape)
        except ValueError as error:
            raise RlcapError(f"{self}: the features are not base64 ({error})") from error

    def measure(self, text: bytes, start: int) -> None:
        """The last three fields matter. LXMERT's files have four more before them."""
        fields = text.rstrip().split(b"\t")
        count, boxes, features = map(_bare, [b"", b"", *fields][-3:])
        if len(fields) not in (6, 10) or not re.fullmatch(rb"[1-9]\d{0,8}", count):
            self.problem = f"expected {_COLUMNS}, with tabs between them"
        elif _decoded_size(boxes) != int(count) * 4 * _FLOAT.itemsize:
            self.problem = f"the boxes are not those of {int(count)} regions, as float32 in base64"
        elif len(features) % 4 or _decoded_size(features) % (int(count) * _FLOAT.itemsize):
            self.problem = f"the features are cut short or damaged; expected {int(count)} regions"
        else:
            field = text.rindex(b"\t", 0, len(text.rstrip())) + 1
            self.offset, self.length = start + text.index(features[:8], field), len(features)
            self.shape = int(count), _decoded_size(features) // (int(count) * _FLOAT.itemsize)


def _index(path: Path, bar: tqdm) -> Iterator[tuple[str, _Line]]:
    """A header or a title is a line that no image asks for."""
    start, file_stamp, any_is_sound = 0, stamp(path), False
    with path.open("rb", buffering=1 << 20) as file:
        for number, text in enumerate(iter(partial(file.readline, _LONGEST_LINE), b""), 1):
            name = _bare(text[:1024].removeprefix(codecs.BOM_UTF8).partition(b"\t")[0])
            line = _Line(path, file_stamp, number)
            line.measure(text, start)
            any_is_sound |= not line.problem
            if name:
                yield as_id(name.decode(errors="replace")), line
            start += len(text)
            bar.update(len(text))
    if not any_is_sound:
        raise RlcapError(
            f"{path} has no whole line of bottom-up-attention features: {_COLUMNS}, the last two "
            "as float32 in base64, in that order with tabs between them, in ASCII or UTF-8"
        )


def _bare(field: bytes) -> bytes:
    """Under Python 3, the original extractor writes b'...' around its base64."""
    return (field[1:] if field.startswith(b"b'") else field).strip(_WRAPPING)


def _decoded_size(base64: bytes) -> int:
    return len(base64) // 4 * 3 - base64[-2:].count(b"=")
