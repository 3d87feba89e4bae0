"""Finding each example's photograph or features."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Sequence
from functools import cache
from pathlib import Path
from unicodedata import normalize

from rlcap.data.example import Example
from rlcap.errors import RlcapError, name_some

_COCO_NAME = re.compile(r"COCO_[a-z]+\d{4}_(\d{12})")


def locate_images(examples: Sequence[Example], folder: Path) -> list[Path | None]:
    return _locate(examples, folder, "photograph", lambda example: [example.image])


def locate_feature_files(examples: Sequence[Example], folder: Path) -> list[Path | None]:
    def names(example: Example) -> list[str]:
        bare = posixpath.splitext(example.image)[0]
        stems = bare, example.image, example.image_id, *filter(None, [_coco_id(bare)])
        return [f"{stem}{suffix}" for stem in stems for suffix in (".npy", ".npz")]

    return _locate(examples, folder, "feature file", names)


def as_id(name: object) -> str:
    """One spelling for 42, "42" and "000042"."""
    text = normalize("NFC", str(name)).strip()
    return (text.lstrip("0") or "0") if text.isdigit() else text


def locate_ids(examples: Sequence[Example], ids: Container[str]) -> list[str | None]:
    """Each example's name among `ids`, which `as_id` spelled.

    One way of naming holds for all, or one image's id could be taken for another's file name.
    """

    def names(example: Example) -> list[str]:
        path = example.image.replace("\\", "/")
        bare = posixpath.splitext(path)[0]
        forms = path, bare, posixpath.basename(path), posixpath.basename(bare), _coco_id(bare)
        return list(map(as_id, (example.image_id, *forms)))

    namings = zip(*map(names, examples), strict=True)
    best = max(namings, key=lambda naming: sum(name in ids for name in naming))
    found = [name if name in ids else None for name in best]
    _require_distinct(examples, found, "features of")
    return found


def _coco_id(bare_name: str) -> str:
    match = _COCO_NAME.search(bare_name)
    return as_id(match[1]) if match else ""


def _locate(
    examples: Sequence[Example], folder: Path, what: str, names: Callable[[Example], list[str]]
) -> list[Path | None]:
    """Take a name as a path below `folder`, else as the name of one file anywhere below it."""
    if not folder.is_dir():
        raise RlcapError(f"{folder} is not a folder")
    top = str(folder)  # Text, since on COCO pathlib would take most of the time.

    @cache
    def by_name() -> dict[str, list[str]]:
        paths = defaultdict(list)
        for parent, _, files in os.walk(top):
            for name in files:
                paths[normalize("NFC", name)].append(posixpath.join(parent, name))
        return paths

    def find(example: Example) -> Path | None:
        paths = [name.replace("\\", "/") for name in names(example)]
        for path in paths:
            if os.path.isfile(posixpath.join(top, path)):  # noqa: PTH113
                return folder / path
        for path in paths:
            matches = by_name().get(normalize("NFC", posixpath.basename(path)), [])
            if len(matches) > 1:
                raise RlcapError(f"{example.image} could be any of {name_some(matches)}")
            if matches:
                return Path(matches[0])
        return None

    found = list(map(find, examples))
    _require_distinct(examples, found, what)
    return found


def _require_distinct(examples: Sequence[Example], found: Sequence[Hashable], what: str) -> None:
    owners: dict[Hashable, Example] = {}
    for example, place in zip(examples, found, strict=True):
        if place and (owner := owners.setdefault(place, example)) is not example:
            raise RlcapError(f"{owner.image} and {example.image} both lead to the {what} {place}")
