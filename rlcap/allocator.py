"""Keeping freed memory, in a process that trains."""

import ctypes
import platform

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
