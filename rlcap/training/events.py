"""TensorBoard's event files.

torch's `SummaryWriter` writes from a thread, where a full disk is a traceback or a hang, and it
imports TensorFlow if that is installed. This writes at once, and says when it cannot.
"""

import io
import os
import re
import struct
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from google.protobuf.message import DecodeError
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.compat.proto.types_pb2 import DT_STRING
from tensorboard.summary.writer.record_writer import RecordWriter, masked_crc32c

from rlcap.folders import sync
from rlcap.training.durable import writing_to

_PREFIX = "events.out.tfevents."
_HEADER = struct.Struct("<QI")  # A record's length, and the checksum of that length.
_CHECKSUM_BYTES = 4


class EventLog:
    """The events of a run from `first_step` on. It needs the run's lock."""

    def __init__(self, folder: Path, first_step: int) -> None:
        # What a killed run wrote after its last checkpoint is about to be written again. Not every
        # reader heeds the mark of a restart, so that is cut off too.
        earlier = event_files(folder)
        for path in earlier:
            _cut_from(path, first_step)
        # TensorBoard reads files in the order of their names, whatever the clock has done.
        second = max([int(time.time()), *(second_of(path) + 1 for path in earlier)])
        self._path = folder / f"{_PREFIX}{second:010}.rlcap"
        self._opening = [
            Event(file_version="brain.Event:2"),
            Event(step=first_step, session_log=SessionLog(status=SessionLog.START)),
        ]

    def add_scalars(self, step: int, values: Mapping[str, float]) -> None:
        self._add(step, *(Summary.Value(tag=tag, simple_value=values[tag]) for tag in values))

    def add_markdown(self, step: int, tag: str, text: str) -> None:
        value = Summary.Value(tag=f"{tag}/text_summary")
        value.metadata.plugin_data.plugin_name = "text"
        value.tensor.dtype = DT_STRING
        value.tensor.tensor_shape.dim.add(size=1)
        value.tensor.string_val.append(text.encode())
        self._add(step, value)

    def add_image(self, step: int, tag: str, image: Image.Image) -> None:
        image.convert("RGB").save(png := io.BytesIO(), "PNG")
        encoded = Summary.Image(
            height=image.height,
            width=image.width,
            colorspace=3,
            encoded_image_string=png.getvalue(),
        )
        self._add(step, Summary.Value(tag=tag, image=encoded))

    def sync(self) -> None:
        if not self._opening:
            with writing_to(self._path):
                sync(self._path)

    def _add(self, step: int, *values: Summary.Value) -> None:
        if not values:
            return
        events = [*self._opening, *(Event(step=step, summary=Summary(value=[v])) for v in values)]
        with writing_to(self._path), self._path.open("ab") as file:
            for event in events:
                event.wall_time = time.time()
                RecordWriter(file).write(event.SerializeToString())
        self._opening = []


def event_files(folder: Path) -> list[Path]:
    return [path for path in folder.glob(f"{_PREFIX}*") if path.is_file()]


def second_of(path: Path) -> int:
    """When an event file was begun, by its name."""
    digits = re.match(r"[0-9]{1,10}", path.name.removeprefix(_PREFIX))
    return int(digits[0]) if digits else 0


def read_events(path: Path) -> Iterator[tuple[Event, int]]:
    """Each event and the offset of its end, up to the first that is not whole."""
    size = path.stat().st_size
    with path.open("rb") as file:
        while len(header := file.read(_HEADER.size)) == _HEADER.size:
            length, checksum = _HEADER.unpack(header)
            end = file.tell() + length + _CHECKSUM_BYTES
            if checksum != masked_crc32c(header[:-_CHECKSUM_BYTES]) or end > size:
                return
            try:
                yield Event.FromString(file.read(length)), end
            except DecodeError:
                return
            file.seek(end)


def _cut_from(path: Path, first_step: int) -> None:
    kept = 0
    with writing_to(path):
        for event, end in read_events(path):
            if event.HasField("summary") and event.step >= first_step:
                break
            kept = end
        if kept < path.stat().st_size:
            os.truncate(path, kept)
