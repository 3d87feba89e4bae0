"""Letting Ctrl-C and SIGTERM wait until a run is saved."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# `timeout`, `uv run` and the like pass on a signal that the whole process group got already.
_ECHO_SECONDS = 1.0


class Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds as Ctrl-C does."""


class Interrupts:
    """The first signal to have come, if any has."""

    def __init__(self) -> None:
        self._number: int | None = None
        self._noted_at = 0.0

    def __bool__(self) -> bool:
        return self._number is not None

    def note(self, number: int) -> None:
        if self._number is None:
            self._number, self._noted_at = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._noted_at > _ECHO_SECONDS:
            _stop(number)

    def stop_if_any(self) -> None:
        if self._number is not None:
            _stop(self._number)


@contextmanager
def deferred_interrupts() -> Iterator[Interrupts]:
    """A signal is raised at the end at the latest. Ctrl-C, pressed again, is raised at once."""
    interrupts = Interrupts()
    with _handling(interrupts.note):
        yield interrupts
    interrupts.stop_if_any()


@contextmanager
def prompt_interrupts() -> Iterator[None]:
    """For work with nothing to save. Unlike a bare SIGTERM, this lets it clean up."""
    with _handling(_stop):
        yield


def _stop(number: int) -> None:
    raise Terminated if number == signal.SIGTERM else KeyboardInterrupt


@contextmanager
def _handling(handle: Callable[[int], None]) -> Iterator[None]:
    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    previous = {number: signal.signal(number, lambda got, _: handle(got)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
