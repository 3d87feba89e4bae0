"""Finding each example's photograph or features."""

import logging
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar
from unicodedata import normalize

from rlcap.data.columns import PHOTOGRAPH_NAME
from rlcap.data.example import Example
from rlcap.errors import RlcapError, name_some
from rlcap.folders import walk
from rlcap.vision.images import IMAGE_SUFFIXES

logger = logging.getLogger(__name__)

Place = TypeVar("Place", bound=Hashable)

_COCO_NAME = re.compile(r"COCO_[a-z]+\d{4}_(\d{12})")
_NAMINGS_TRIED_ON = 500  # Images.


def locate_images(examples: Sequence[Example], folder: Path) -> list[Path | None]:
    files, suffixes = _Files(folder), sorted(IMAGE_SUFFIXES)

    def find(example: Example) -> Path | None:
        name = example.image
        if (found := files.find([name])) or PHOTOGRAPH_NAME.search(name):
            return found
        return files.find([name + suffix for suffix in suffixes])

    return _distinct(examples, list(map(find, examples)), "photograph")


def locate_feature_files(examples: Sequence[Example], folder: Path) -> list[Path | None]:
    files = _Files(folder)

    def find(*stems: object) -> Path | None:
        return files.find([f"{s}{suffix}" for s in stems if s != "" for suffix in (".npy", ".npz")])

    namings: dict[str, Callable[[Example], Path | None]] = {
        "file name": lambda one: find(_bare(one), one.image),
        "id": lambda one: find(one.image_id),
        "COCO id": lambda one: find(_coco_id(one)),
    }
    return _distinct(examples, _by_best_naming(examples, namings), "feature file")


def as_id(name: object) -> str:
    """One spelling for 42, "42" and "000042"."""
    text = normalize("NFC", str(name)).strip()
    return (text.lstrip("0") or "0") if text.isdigit() else text


def locate_ids(examples: Sequence[Example], ids: Container[str]) -> list[str | None]:
    """Each example's name among `ids`, which `as_id` spelled."""

    def find(name_of: Callable[[Example], object], example: Example) -> str | None:
        return name if (name := as_id(name_of(example))) in ids else None

    names: dict[str, Callable[[Example], object]] = {
        "id": lambda one: one.image_id,
        "path": _path,
        "path without suffix": _bare,
        "file name": lambda one: posixpath.basename(_path(one)),
        "file name without suffix": lambda one: posixpath.basename(_bare(one)),
        "COCO id": _coco_id,
    }
    namings = {how: partial(find, name_of) for how, name_of in names.items()}
    return _distinct(examples, _by_best_naming(examples, namings), "features of")


def _by_best_naming(
    examples: Sequence[Example], namings: Mapping[str, Callable[[Example], Place | None]]
) -> list[Place | None]:
    """One way of naming holds for all, or one image's id could be taken for another's file name."""
    for tried in (examples[:: len(examples) // _NAMINGS_TRIED_ON + 1], examples):
        found = {how: [_if_plain(find, one) for one in tried] for how, find in namings.items()}
        counts = {how: sum(map(bool, places)) for how, places in found.items()}
        if any(counts.values()):
            break
    best = max(counts, key=counts.__getitem__)
    for how, places in found.items():
        rows = zip(tried, found[best], places, strict=True)
        clashes = [(one, ours, other) for one, ours, other in rows if other and other != ours]
        if 2 * len(clashes) > counts[best]:
            one, ours, other = clashes[0]
            logger.warning(
                f"Features are matched to images by {best}, but {how} would fit too: {one.image} "
                f"gets {ours or 'none'}, and not {other}. If that is wrong, rename the features."
            )
            break
    return list(map(namings[best], examples))


def _if_plain(find: Callable[[Example], Place | None], example: Example) -> Place | None:
    """A naming that is only being tried may be ambiguous."""
    with suppress(RlcapError):
        return find(example)
    return None


def _path(example: Example) -> str:
    return example.image.replace("\\", "/")


def _bare(example: Example) -> str:
    return posixpath.splitext(_path(example))[0]


def _coco_id(example: Example) -> str:
    match = _COCO_NAME.search(example.image)
    return as_id(match[1]) if match else ""


class _Files:
    """Those below a folder. Paths are text here: on COCO, pathlib would take most of the time."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise RlcapError(f"{folder} is not a folder")
        self._folder, self._top = folder, str(folder)

    def find(self, names: Sequence[str]) -> Path | None:
        """Take a name as a path below the folder, else as that of one file anywhere below it."""
        paths = [name.replace("\\", "/") for name in names]
        for path in paths:
            if os.path.isfile(posixpath.join(self._top, path)):  # noqa: PTH113
                return self._folder / path
        for path in paths:
            if len(matches := self._matches(normalize("NFC", path))) > 1:
                raise RlcapError(f"{path} could be any of {name_some(matches)}")
            if matches:
                return Path(matches[0])
        return None

    def _matches(self, path: str) -> list[str]:
        """Where train/ exists, val/1.jpg does not stand in for a missing train/1.jpg."""
        parent, name = posixpath.split(path)
        by_name, folders = self._index
        matches = by_name.get(name, [])
        if (own := posixpath.basename(parent)) not in folders:
            return matches
        below = {match: normalize("NFC", f"/{match.removeprefix(self._top)}") for match in matches}
        exact = [match for match in matches if below[match].endswith(f"/{path}")]
        return exact or [match for match in matches if f"/{own}/" in below[match]]

    @cached_property
    def _index(self) -> tuple[dict[str, list[str]], set[str]]:
        """The paths that have each file name, and the names of the folders."""
        by_name, folders = defaultdict(list), set[str]()
        for parent, inner, files in walk(self._folder):
            folders.update(normalize("NFC", name) for name in inner)
            for name in files:
                by_name[normalize("NFC", name)].append(posixpath.join(parent, name))
        return by_name, folders


def _distinct(
    examples: Sequence[Example], found: list[Place | None], what: str
) -> list[Place | None]:
    owners: dict[Place, Example] = {}
    for example, place in zip(examples, found, strict=True):
        if place and (owner := owners.setdefault(place, example)) is not example:
            raise RlcapError(f"{owner.image} and {example.image} both lead to the {what} {place}")
    return found
