"""Where the folders that a run names may be, now that things have been moved."""

import os
from collections.abc import Iterator
from pathlib import Path

from rlcap.folders import PathLike


def likely_places(recorded: str, run: Path, mark: str | None) -> Iterator[Path]:
    """Folders that stand to `run` as `recorded` may have, nearest first. The caller checks each.

    What moves together keeps the end of its path: /old/data/coco, seen from /new/runs/a, may be
    /new/data/coco. `mark` names a file that such a folder has. With one, it may hold the run.
    """
    path, run = Path(recorded), run.resolve()
    names = path.parts[1:] if path.anchor else path.parts
    tails = [names[start:] for start in range(len(names) + bool(mark))]
    for above in (run, *run.parents):
        for place in (above.joinpath(*tail) for tail in tails):
            if place not in (run, path) and is_there(place / (mark or ".")):
                yield place


def is_there(path: PathLike) -> bool:
    """Unlike `Path.exists`, this says no to what may not be read, such as another user's home."""
    return os.path.exists(path)  # noqa: PTH110
