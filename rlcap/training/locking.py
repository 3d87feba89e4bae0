"""One writer a run folder."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from rlcap.errors import RlcapError
from rlcap.folders import require_vacant
from rlcap.training.durable import SCRATCH_PATTERNS, remove_scratch, writing_to
from rlcap.training.run_files import CONFIG, MANIFEST

_LOCK = ".lock"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system drops the lock with its process, so a kill leaves none behind."""
    lock = FileLock(folder / _LOCK)
    with writing_to(folder / _LOCK):
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise RlcapError(
                f"another process is training the run {folder}; wait for it, or stop it"
            ) from None
    try:
        for place in (folder, folder / "checkpoints", folder / "reward_sources"):
            remove_scratch(place)
        yield
    finally:
        lock.release()


def require_unclaimed(folder: Path) -> None:
    """Refuse a folder that holds anything but the first traces of a run that never began."""
    if (folder / MANIFEST).is_file():
        raise RlcapError(
            f"{folder} already exists, and rlcap overwrites nothing; choose a new name, "
            f"or continue that run with `{resume_command(folder)}`"
        )
    if not never_began(folder):
        require_vacant(folder)


def never_began(folder: Path) -> bool:
    """Whether a run was killed, or met a full disk, before it had written its manifest."""
    if not (folder / _LOCK).is_file():
        return False
    traces = (_LOCK, CONFIG, *SCRATCH_PATTERNS)
    return all(any(map(path.match, traces)) for path in folder.iterdir())


def resume_command(folder: Path) -> str:
    return f"rlcap train resume={shlex.quote(str(folder))}"
