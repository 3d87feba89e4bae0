"""Timing two sides of a case in alternate turns, each in a process of its own for its memory."""

import contextlib
import gc
import multiprocessing
import os
import resource
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from typing import Any

import psutil
import torch

from suite.flops import count_flops, matrix_speed
from suite.inputs import Inputs
from suite.stopwatch import bytes_of

# Each child then starts with torch and its optimisers imported, which saves seconds a case.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["__main__", "torch._dynamo"])


@dataclass(frozen=True)
class Measured:
    """What a turn knows of itself. The rest is measured around it."""

    seconds: float | None = None
    peak_bytes: int | None = None
    words: float | None = None
    """The mean length of the captions that it wrote."""
    matrix_share: float | None = None


Turn = Callable[[int], Measured | None]
"""Does the work once. Turns are numbered from 0, and both sides get the same numbers."""
Side = Callable[[Inputs], Turn]
"""Does all that is not timed. It has to be picklable."""


@dataclass(frozen=True, kw_only=True)
class Case:
    name: str
    input: str
    ours: Side
    baseline: str
    theirs: Side
    rounds: int
    interface: str = "Python API"
    warm_up: bool = True
    counts_flops: bool = False
    is_sized: bool = True
    """Otherwise its input is the same at every size, and it runs once."""
    on_request: bool = False
    least_ratio: float | None = None
    most_seconds: float | None = None


class SideFailedError(Exception):
    """A side's process ended before its work did."""


def measure(case: Case, inputs: Inputs) -> list[Measured]:
    """rlcap's median turn, and the baseline's."""
    with contextlib.ExitStack() as stack:
        sides = [stack.enter_context(_Child(side, inputs)) for side in (case.ours, case.theirs)]
        for side in sides:  # Nothing is timed yet, so both may work at once.
            side.send("set_up", case.warm_up)
        for side in sides:
            side.receive()
        rounds = [[side.ask("take_turn", n + 1) for side in sides] for n in range(case.rounds)]
        ours, theirs = map(_summarise, zip(*rounds, strict=True))
        if case.counts_flops:
            times = [turns[0].seconds for turns in rounds]
            typical = statistics.median_low(times)
            share = sides[0].ask("matrix_share", times.index(typical) + 1, typical)
            ours = replace(ours, matrix_share=share)
    return [ours, theirs]


def _summarise(turns: tuple[Measured, ...]) -> Measured:
    lengths = [turn.words for turn in turns if turn.words is not None]
    return Measured(
        seconds=statistics.median(turn.seconds for turn in turns),
        peak_bytes=max(turn.peak_bytes for turn in turns),
        words=statistics.mean(lengths) if lengths else None,
    )


class _Child:
    """A `_Runner` in another process."""

    def __init__(self, side: Side, inputs: Inputs) -> None:
        self._pipe, its_end = _PROCESSES.Pipe()
        self._process = _PROCESSES.Process(target=_serve, args=(its_end, _Runner(side, inputs)))
        self._process.start()
        its_end.close()

    def __enter__(self) -> "_Child":
        return self

    def __exit__(self, *_: object) -> None:
        self._pipe.close()
        self._process.join(5)
        self._process.kill()  # It may still be setting up, if the other side failed.

    def send(self, method: str, *arguments: Any) -> None:
        self._pipe.send((method, arguments))

    def receive(self) -> Any:
        try:
            return self._pipe.recv()
        except (EOFError, ConnectionError):
            raise SideFailedError from None

    def ask(self, method: str, *arguments: Any) -> Any:
        self.send(method, *arguments)
        return self.receive()


def _serve(pipe: Connection, runner: "_Runner") -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Peers print, and the output is one table.
    while True:
        try:
            method, arguments = pipe.recv()
        except EOFError:
            return
        pipe.send(getattr(runner, method)(*arguments))


class _Runner:
    def __init__(self, side: Side, inputs: Inputs) -> None:
        self._side, self._inputs = side, inputs

    def set_up(self, warm_up: bool) -> None:
        torch.set_num_threads(self._inputs.threads)
        gc.disable()  # Collections would double the time to load a peer's tables.
        self._turn = self._side(self._inputs)
        gc.freeze()
        gc.enable()
        if warm_up:
            self.take_turn(0)

    def take_turn(self, number: int) -> Measured:
        device = self._inputs.hardware.device
        started = time.perf_counter()
        told = self._turn(number) or Measured()
        torch.get_device_module(device).synchronize(device)
        seconds = time.perf_counter() - started
        return Measured(
            seconds=told.seconds or seconds,
            peak_bytes=told.peak_bytes or _peak_bytes(device),
            words=None if told.words is None else float(told.words),
        )

    def matrix_share(self, number: int, seconds: float) -> float:
        """Takes that turn again, to count what it multiplies."""
        flops = count_flops(lambda: self._turn(number))
        return flops / seconds / matrix_speed(self._inputs.hardware)


def _peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    helpers = psutil.Process().children(recursive=True)  # Such as METEOR's Java.
    own = bytes_of(resource.getrusage(resource.RUSAGE_SELF))
    return own + sum(helper.memory_info().rss for helper in helpers)
