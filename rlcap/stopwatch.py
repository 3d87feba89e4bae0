"""Where the time of an update goes."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

_running: ContextVar["Stopwatch | None"] = ContextVar("stopwatch", default=None)


class Stopwatch:
    """Seconds by phase. Those of a phase within another count only for the inner one."""

    def __init__(self, device: torch.device) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._device, self._phase, self._since = device, "", 0.0

    @contextmanager
    def running(self, phase: str) -> Iterator["Stopwatch"]:
        previous = _running.set(self)
        try:
            with timed(phase):
                yield self
        finally:
            _running.reset(previous)

    def switch_to(self, phase: str) -> str:
        """Returns the phase that ends."""
        if self._device.type == "cuda":  # Or its work would count for whoever waits next.
            torch.cuda.synchronize(self._device)
        now, ended = time.perf_counter(), self._phase
        if ended:
            self.seconds[ended] += now - self._since
        self._phase, self._since = phase, now
        return ended


@contextmanager
def timed(phase: str) -> Iterator[None]:
    """Counts for the stopwatch that is running, if one is."""
    if (stopwatch := _running.get()) is None:
        yield
        return
    outer = stopwatch.switch_to(phase)
    yield
    stopwatch.switch_to(outer)
