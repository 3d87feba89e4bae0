"""Reading back the curves that a run wrote for TensorBoard."""

import math
from collections import defaultdict
from pathlib import Path

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from rlcap.training.events import event_files, read_events, second_of

Curve = dict[int, float]
"""Values by update, in order."""


class Curves:
    """The scalars of one run, without those of a run nested in it."""

    def __init__(self, folder: Path) -> None:
        self._curves: dict[str, Curve] = defaultdict(dict)
        files = [(second_of(p), events) for p in event_files(folder) if (events := _scalars(p))]
        # Names hold only whole seconds, which two files may share.
        for _, events in sorted(files, key=lambda file: (file[0], file[1][0].wall_time)):
            for event in events:
                if event.session_log.status == SessionLog.START:
                    self._forget_from(event.step)
                for value in event.summary.value:
                    self._curves[value.tag][event.step] = value.simple_value

    @property
    def last_update(self) -> int:
        return max((update for curve in self._curves.values() for update in curve), default=0)

    def validation(self, metric: str) -> Curve:
        return self._curves[f"val/{metric}"]

    def seconds(self, update: int) -> tuple[float, float]:
        """Wall and CPU time spent in the updates up to this one. What is not known is NaN."""
        wall = self._curves["train/seconds_per_update"]
        cpu = self._curves["train/cpu_seconds_per_update"]
        # A run begun without the CPU curve and resumed with it has only part of its CPU time.
        return _total(wall, update), _total(cpu if cpu.keys() == wall.keys() else {}, update)

    def _forget_from(self, first_update: int) -> None:
        """A resumed run does again what it did after its last checkpoint."""
        for tag, curve in self._curves.items():
            self._curves[tag] = {at: value for at, value in curve.items() if at < first_update}


def _scalars(path: Path) -> list[Event]:
    """Scalars and restarts. Each picture is dropped as it streams past."""
    return [
        event
        for event, _ in read_events(path)
        if event.HasField("session_log")
        or any(value.HasField("simple_value") for value in event.summary.value)
    ]


def _total(means: Curve, update: int) -> float:
    """Each point is the mean over the updates since the one before."""
    updates = [0, *means]
    totals = np.cumsum(np.diff(updates) * list(means.values()))
    return float(np.interp(update, updates, [0, *totals], right=math.nan))
