"""Letting one piece of a batch sample while another waits for its rewards."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")


class Turns:
    """Runs tasks one at a time and in a fixed rotation, so that results never depend on timing.

    Each has a thread, since PyTorch keeps its autocast and gradient modes by thread.
    """

    def __init__(self, most_tasks: int) -> None:
        self._threads = ThreadPoolExecutor(most_tasks)  # Kept, with their buffers for products.
        self._queue: deque[int] = deque()
        self._changed = threading.Condition()

    def run(self, tasks: Sequence[Callable[[], T]]) -> list[T]:
        def in_turn(place: int) -> T:
            self._wait_for(place)
            try:
                return tasks[place]()
            finally:
                self._move(self._queue.popleft)

        self._queue.extend(range(len(tasks)))
        futures = [self._threads.submit(in_turn, place) for place in range(len(tasks))]
        wait(futures)
        return [future.result() for future in futures]

    def give_way(self) -> None:
        """Let every other task have a turn. Outside `run` there are none."""
        if self._queue:
            place = self._queue[0]
            self._move(lambda: self._queue.rotate(-1))
            self._wait_for(place)

    def _move(self, change: Callable[[], object]) -> None:
        with self._changed:
            change()
            self._changed.notify_all()

    def _wait_for(self, place: int) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._queue[0] == place)
