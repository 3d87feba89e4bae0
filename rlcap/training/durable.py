"""Writing a run's files so that a kill, a power cut or a full disk leaves the old or the new."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from safetensors import SafetensorError

from rlcap.errors import RlcapError
from rlcap.folders import replacing, sync

SCRATCH_PATTERNS = (".*.partial", ".tmp??????")  # Ours, and safetensors' own.


class SaveError(RlcapError):
    """A file could not be written. What was saved before is whole."""


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise SaveError(f"cannot save {path}: {cause}") from error


@contextmanager
def saving(path: Path) -> Iterator[Path]:
    """A scratch file that takes the place of `path` once it is whole and on the disk."""
    with writing_to(path):
        make_folder(path.parent)
        with replacing(path) as scratch:
            scratch.unlink(missing_ok=True)
            scratch.touch()
            usual_mode = scratch.stat().st_mode
            yield scratch
            with suppress(OSError):  # Some file systems have no modes.
                scratch.chmod(usual_mode)  # safetensors would leave it to its owner alone.


def save_text(path: Path, text: str) -> None:
    with saving(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def make_folder(folder: Path) -> None:
    """Its name reaches the disk too, or a power cut could lose all that is saved in it."""
    if not folder.is_dir():
        folder.mkdir(parents=True, exist_ok=True)
        sync(folder.parent)


def remove_scratch(folder: Path) -> None:
    """Remove what killed saves left. Nobody else may be saving there."""
    for pattern in SCRATCH_PATTERNS:
        for path in folder.glob(pattern):
            if not path.is_dir():
                path.unlink()
