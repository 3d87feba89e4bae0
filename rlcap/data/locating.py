"""Finding each example's photograph or feature file."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from unicodedata import normalize

from rlcap.data.example import Example
from rlcap.errors import RlcapError, name_some


def locate_images(examples: Sequence[Example], folder: Path) -> list[Path]:
    return _locate(examples, folder, "photograph", lambda example: [example.image])


def locate_features(examples: Sequence[Example], folder: Path) -> list[Path]:
    def names(example: Example) -> list[str]:
        image = PurePosixPath(example.image)
        stems = image.parent / image.stem, image, example.image_id
        return [f"{stem}{suffix}" for stem in stems for suffix in (".npy", ".npz")]

    return _locate(examples, folder, "feature file", names)


def _locate(
    examples: Sequence[Example], folder: Path, what: str, names: Callable[[Example], list[str]]
) -> list[Path]:
    """Take a name as a path below `folder`, else as the name of one file anywhere below it."""
    if not folder.is_dir():
        raise RlcapError(f"{folder} is not a folder")
    by_name: dict[str, list[Path]] = defaultdict(list)
    for path in folder.rglob("*"):
        by_name[normalize("NFC", path.name)].append(path)

    def find(example: Example) -> Path | None:
        paths = [PurePosixPath(name.replace("\\", "/")) for name in names(example)]
        for path in paths:
            if (folder / path).is_file():
                return folder / path
        for path in paths:
            matches = by_name.get(normalize("NFC", path.name), [])
            if len(matches) > 1:
                listed = name_some([str(match) for match in matches])
                raise RlcapError(f"{example.image} could be any of {listed}")
            if matches:
                return matches[0]
        return None

    found = [find(example) for example in examples]
    missing = [example.image for example, path in zip(examples, found, strict=True) if not path]
    if missing:
        raise RlcapError(
            f"{folder} has no {what} for {len(missing):,} of {len(examples):,} images: "
            + name_some(missing)
        )
    owners: dict[Path, Example] = {}
    for example, file in zip(examples, filter(None, found), strict=True):
        owner = owners.setdefault(file, example)
        if owner is not example:
            raise RlcapError(f"{owner.image} and {example.image} both lead to the {what} {file}")
    return list(owners)
