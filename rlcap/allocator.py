"""Sparing a process the needless work of its allocator and its garbage collector."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # From glibc's malloc.h.


def keep_freed_memory() -> None:
    """glibc gives large blocks back at once, so that each update would fault them all in again."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in {
            _TRIM_THRESHOLD: 1 << 30,
            _MMAP_THRESHOLD: 1 << 28,
            _ARENA_MAX: 1,
        }.items():
            ctypes.CDLL(None).mallopt(option, value)


@contextmanager
def collection_paused() -> Iterator[None]:
    """While large data is read, it would search a million new objects again and again."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()
