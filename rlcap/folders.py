"""Walking folders, and writing files without losing any."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rlcap.errors import RlcapError

PathLike = str | os.PathLike[str]


def walk(top: Path) -> Iterator[tuple[str, list[str], list[str]]]:
    """As `os.walk`, and through each link that leads to a folder not reached otherwise."""
    roots = [top.resolve()]
    for parent, folders, files in os.walk(top, followlinks=True):
        for link in [path for name in sorted(folders) if (path := Path(parent, name)).is_symlink()]:
            target = link.resolve()
            if any(target.is_relative_to(root) or root.is_relative_to(target) for root in roots):
                folders.remove(link.name)
            else:
                roots.append(target)
        yield parent, folders, files


def require_vacant(path: Path) -> None:
    """Refuse a path that holds anything: a file, or a folder with files."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise RlcapError(f"{path} already exists, and rlcap overwrites nothing; choose a new name")


def require_new_file(path: Path) -> None:
    """Check, before any long work, that `path` can become a new file."""
    if path.is_dir():
        raise RlcapError(f"{path} is a folder; give a file name")
    require_vacant(path)
    path.parent.mkdir(parents=True, exist_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch file that takes the place of `path` only once it is whole."""
    scratch = path.with_name(f".{path.name}.partial")
    try:
        yield scratch
        put_in_place(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def new_folder(out: Path) -> Iterator[Path]:
    """A scratch folder that becomes `out` on success, so that nobody sees it half-made."""
    require_vacant(out)
    out = out.resolve()
    scratch = out.with_name(f".{out.name}.{uuid.uuid4().hex[:8]}.partial")
    scratch.mkdir(parents=True)
    try:
        yield scratch
        put_in_place(scratch, out)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def put_in_place(scratch: Path, path: Path) -> None:
    """Rename a file or folder once all of it is on the disk, so that a power cut halves nothing."""
    for part in (*scratch.rglob("*"), scratch):
        sync(part)
    scratch.replace(path)
    sync(path.parent)


def stamp(path: Path) -> str:
    """Changes whenever the file does, and costs no reading."""
    status = path.stat()
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def sync(path: Path) -> None:
    if not path.is_dir():
        with path.open("rb+") as file:
            os.fsync(file.fileno())
        return
    # A folder need not be readable, and some network file systems sync none.
    with suppress(OSError), ExitStack() as stack:
        stack.callback(os.close, descriptor := os.open(path, os.O_RDONLY))
        os.fsync(descriptor)
