"""Which objects each image shows: COCO instances files, JSON maps, or a column of the data."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any
from unicodedata import normalize

from rlcap.data.example import Example
from rlcap.data.fields import require, require_id
from rlcap.errors import RlcapError
from rlcap.text.files import read_json

COLUMN = "objects"


@dataclass
class ObjectLabels:
    source: str
    by_name: dict[str, set[str]] = field(default_factory=dict)
    """The labels of an image, under its id, its file name, or both."""
    categories: set[str] = field(default_factory=set)
    """Every label that was looked for, where the source lists them."""

    files: dict[str, str] = field(default_factory=dict)
    """The file name that goes with an id, where the source gives both."""

    def find(self, example: Example) -> set[str] | None:
        """File names come first, since the ids of two files may be unrelated."""
        names, image_id = [example.image, _file_name(example.image)], str(example.image_id)
        ours, theirs = (
            PurePosixPath(n).stem for n in (example.image, self.files.get(image_id, ""))
        )
        # COCO 2014's names end with those of 2017.
        if example.image == image_id or ours.endswith(theirs) or theirs.endswith(ours):
            names.append(image_id)
        return next((self.by_name[name] for name in names if name in self.by_name), None)


def read_object_labels(paths: Sequence[Path]) -> ObjectLabels:
    """Several files add up, as COCO's have one a split."""
    labels = ObjectLabels(", ".join(map(str, paths)))
    for path in paths:
        document = read_json(path)
        if not isinstance(document, dict) or not document:
            raise RlcapError(
                f"{path}: expected a COCO instances file, or a map from image ids or file names "
                f'to labels, as in {{"a.jpg": ["dog"]}}; found {document!r:.60}'
            )
        if document.keys() & {"annotations", "categories", "images"}:
            _add_coco(labels, document, path)
            continue
        for name, values in document.items():
            found = parse_labels(values, f'{path}, "{name}"')
            labels.by_name.setdefault(name.strip(), set()).update(found)
    return labels


def labels_from_column(examples: Sequence[Example]) -> ObjectLabels:
    labels = ObjectLabels(f"the data's column {COLUMN!r}")
    for example in examples:
        if (values := example.columns.get(COLUMN)) is not None:
            labels.by_name[example.image] = parse_labels(values, f"the {COLUMN} of {example.image}")
    return labels


def read_synonyms(path: Path) -> dict[str, set[str]]:
    document = read_json(path)
    if not isinstance(document, dict):
        raise RlcapError(f'{path}: expected a map of labels to names, as in {{"dog": ["pup"]}}')
    return {
        _label(label, str(path)): parse_labels(names, f'{path}, "{label}"')
        for label, names in document.items()
    }


def parse_labels(values: Any, place: str) -> set[str]:
    if not isinstance(values, list):
        raise RlcapError(f'{place}: expected a list such as ["dog"], found {values!r:.60}')
    return {_label(value, place) for value in values}


def _label(value: Any, place: str) -> str:
    text = " ".join(value.replace("_", " ").split()) if isinstance(value, str) else ""
    if not any(map(str.isalpha, text)) or min(text) < " ":  # A control character.
        raise RlcapError(f"{place}: {value!r:.60} is not the name of an object")
    return normalize("NFC", text).lower()


def _add_coco(labels: ObjectLabels, document: dict[str, Any], path: Path) -> None:
    if "categories" not in document:
        raise RlcapError(f'{path} has no "categories"; object labels are in an instances file')
    categories: dict[str, str] = {}
    for index, category in enumerate(require(document, "categories", str(path), list)):
        place = f"{path}, categories[{index}]"
        label = _label(require(category, "name", place, str), place)
        if categories.setdefault(_id(category, "id", place), label) != label:
            raise RlcapError(f"{place}: the id {category['id']!r} belongs to another category")
    labels.categories.update(categories.values())

    # A listed image without annotations was looked at, and shows none of the categories.
    images: dict[str, set[str]] = {}
    files: list[tuple[str, str]] = []
    for index, image in enumerate(require(document, "images", str(path), list)):
        place = f"{path}, images[{index}]"
        if (image_id := _id(image, "id", place)) in images:
            raise RlcapError(f"{place}: the id {image_id} belongs to another image")
        images[image_id] = set()
        if "file_name" in image:
            files.append((require(image, "file_name", place, str).strip(), image_id))
    annotations = require(document, "annotations", str(path), list)
    if not annotations:
        raise RlcapError(f"{path} holds no annotations")
    for index, annotation in enumerate(annotations):
        place = f"{path}, annotations[{index}]"
        image_id, category = (_id(annotation, key, place) for key in ("image_id", "category_id"))
        if image_id not in images:
            raise RlcapError(f'{place}: no entry of "images" has the id {image_id}')
        if category not in categories:
            raise RlcapError(f'{place}: no entry of "categories" has the id {category}')
        images[image_id].add(categories[category])
    labels.files |= {image_id: name for name, image_id in files}
    holders = Counter(_file_name(name) for name, _ in files)
    files += [(_file_name(name), n) for name, n in files if holders[_file_name(name)] == 1]
    for name, image_id in [*files, *zip(images, images, strict=True)]:
        labels.by_name.setdefault(name, set()).update(images[image_id])


def _id(record: Any, key: str, place: str) -> str:
    return str(require_id(record, key, place)).strip()


def _file_name(image: str) -> str:
    return image.rpartition("/")[2]
