"""The hidden folder in which `rlcap prepare` works, and which outlives an interruption."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from rlcap.errors import RlcapError
from rlcap.folders import put_in_place, require_vacant

logger = logging.getLogger(__name__)

_MARK = "unfinished-rlcap-data.txt"
_LOCK = "lock"
_HOW_TO_GO_ON = "run the same `rlcap prepare` command again, and it continues"


class Workplace:
    """`data` becomes the data set. The rest of `folder` is work that a later attempt can use."""

    def __init__(self, out: Path) -> None:
        self.out = out.resolve()
        self.folder = _beside(self.out)
        self.data = self.folder / "data"
        self.faults = self.folder / "broken.txt"

    def reset(self) -> None:
        (self.folder / _MARK).write_text(f"This data set is half made; {_HOW_TO_GO_ON}.\n")
        self.faults.unlink(missing_ok=True)
        if self.data.exists():
            for array in self.data.glob("*.npy"):  # The last attempt had already moved them.
                if not (self.folder / array.name).exists():
                    array.replace(self.folder / array.name)
            shutil.rmtree(self.data)
        self.data.mkdir()

    def holds_work(self) -> bool:
        return self.faults.exists() or any(j.stat().st_size for j in self.folder.glob("*.jsonl"))


@contextmanager
def working_on(out: Path) -> Iterator[Workplace]:
    """Holds the lock on `out`, which appears only when the block has run to its end."""
    require_vacant(out)
    work = Workplace(out)
    if work.out.is_mount():  # No folder can be renamed onto it.
        raise RlcapError(f"{out} is a mount point; name a new folder in it, such as {out / 'data'}")
    work.folder.mkdir(parents=True, exist_ok=True)
    if (found := {path.name for path in work.folder.iterdir()} - {_LOCK}) and _MARK not in found:
        raise RlcapError(f"{work.folder} is in the way, and is not rlcap's; move it elsewhere")
    lock = FileLock(work.folder / _LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise RlcapError(f"another `rlcap prepare` is writing {out}; let it finish") from None
    is_whole = False
    try:
        require_vacant(out)  # Another may have finished it meanwhile.
        work.reset()
        yield work
        put_in_place(work.data, work.out)
        is_whole = True
    except OSError as error:
        cause = f"{error.filename}: " * bool(error.filename) + str(error.strerror or error)
        raise RlcapError(
            f"cannot prepare {out} ({cause}); mend that, then {_HOW_TO_GO_ON}"
        ) from error
    except KeyboardInterrupt:
        logger.warning(f"{out} is not finished; {_HOW_TO_GO_ON}.")
        raise
    finally:
        if is_whole or not work.holds_work():
            shutil.rmtree(work.folder, ignore_errors=True)
        lock.release()


def refuse_unfinished(folder: Path) -> None:
    """`folder` has no manifest. It may be a data set to come, or lie in the work on one."""
    for place in (_beside(folder), folder, *folder.parents):
        if (place / _MARK).is_file():
            raise RlcapError(
                f"the data {folder} is only half made. If `rlcap prepare` has stopped, "
                f"{_HOW_TO_GO_ON}; to give it up, delete {place}"
            )


def _beside(out: Path) -> Path:
    return out.parent / f".{out.name}.partial"
