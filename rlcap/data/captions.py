"""Files of captions or questions, recognised by their content."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from unicodedata import normalize

from rlcap.data.example import Example
from rlcap.data.fields import require
from rlcap.data.questions import is_vqa, read_question, read_textvqa, read_vqa
from rlcap.data.visual_genome import is_visual_genome, read_visual_genome
from rlcap.errors import RlcapError, name_some
from rlcap.graphs.asg import Graph
from rlcap.graphs.asg_json import parse_graph
from rlcap.text.files import numbered_lines, parse_json_values, placed_records, read_text

# A record with its place in the file, for error messages.
Placed = tuple[str, Example]

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_NATIVE_KEYS = ("image", "image_id", "captions", "split", "graphs")
_QUESTION_KEYS = ("question", "answers", "question_id")
_FLICKR_LINE = re.compile(r"\s*(?P<image>[^\t]+?)#\d+\s+(?P<caption>[^\t]*)\s*")


def read_captions(path: Path) -> list[Example]:
    """Read a caption file of any known format: one example an image, in the file's order."""
    text = read_text(path)
    if not text.lstrip().startswith(("{", "[")):
        return merge_records(_read_flickr(text, path), path)
    values = parse_json_values(text, path)
    document = values[0][1] if len(values) == 1 and isinstance(values[0][1], dict) else {}
    placed = placed_records(values, path)
    if is_vqa(document):
        records = read_vqa(document, path)
    elif "annotations" in document:
        records = _read_coco(document, path)
    elif "images" in document:
        records = _read_karpathy(document, path)
    elif "data" in document and "image" not in document:
        records = read_textvqa(document, path)
    elif "questions" in document and "image" not in document:
        raise RlcapError(f"{path} has no answers; give VQA's annotations, and this as --questions")
    elif placed and is_visual_genome(placed[0][1]):
        records = read_visual_genome(placed, path)
    else:
        records = _read_native(placed)
    return merge_records(records, path)


def _read_native(records: Iterable[tuple[str, Any]]) -> Iterator[Placed]:
    for number, (place, record) in enumerate(records):
        image = require(record, "image", place, str).strip()
        image_id = require(record, "image_id", place, int, str) if "image_id" in record else image
        example = Example(image, image_id, [], _split(record, place))
        if "question" in record and "captions" not in record:
            columns = {k: v for k, v in record.items() if k not in _NATIVE_KEYS + _QUESTION_KEYS}
            example.questions.append(
                read_question(record, place, number)._replace(columns=columns or None)
            )
        else:
            captions = require(record, "captions", place, list, str)
            example.captions = [captions] if isinstance(captions, str) else captions
            example.graphs = _read_graphs(record, len(example.captions), place)
            example.columns = {k: v for k, v in record.items() if k not in _NATIVE_KEYS}
        yield place, example


def _read_graphs(record: dict[str, Any], captions: int, place: str) -> list[Graph | None]:
    if record.get("graphs") is None:
        return []
    values = require(record, "graphs", place, list)
    if len(values) != captions:
        raise RlcapError(
            f'{place}: there are {captions} captions and {len(values)} "graphs"; '
            "give one for each caption, or null for a caption that has none"
        )
    return [
        None if value is None else parse_graph(value, f"{place}, graphs[{index}]")
        for index, value in enumerate(values)
    ]


def _read_coco(document: dict[str, Any], path: Path) -> Iterator[Placed]:
    # Files made only for scoring list no images, or no file names.
    images: dict[str, tuple[int | str, str]] = {}
    listed = require(document, "images", str(path), list) if "images" in document else []
    has_names = any(isinstance(image, dict) and "file_name" in image for image in listed)
    for index, image in enumerate(listed):
        place = f"{path}, images[{index}]"
        image_id = require(image, "id", place, int, str)
        name = require(image, "file_name", place, str) if has_names else str(image_id)
        if images.setdefault(str(image_id), (image_id, name))[1] != name:
            raise RlcapError(f"{place}: the id {image_id!r} already belongs to another image")
    for index, annotation in enumerate(require(document, "annotations", str(path), list)):
        place = f"{path}, annotations[{index}]"
        image_id = require(annotation, "image_id", place, int, str)
        if images and str(image_id) not in images:
            raise RlcapError(f'{place}: no entry of "images" has the id {image_id!r}')
        image_id, name = images.get(str(image_id)) or (image_id, str(image_id))
        yield place, Example(name, image_id, [require(annotation, "caption", place, str)])


def _read_karpathy(document: dict[str, Any], path: Path) -> Iterator[Placed]:
    for index, image in enumerate(require(document, "images", str(path), list)):
        place = f"{path}, images[{index}]"
        name = require(image, "filename", place, str)
        sentences = require(image, "sentences", place, list)
        captions = [require(sentence, "raw", place, str) for sentence in sentences]
        id_key = next((key for key in ("cocoid", "imgid") if key in image), "filename")
        if image.get("filepath"):
            name = f"{image['filepath']}/{name}"
        image_id = require(image, id_key, place, int, str)
        yield place, Example(name, image_id, captions, _split(image, place))


def _read_flickr(text: str, path: Path) -> Iterator[Placed]:
    for number, line in numbered_lines(text):
        place = f"{path}, line {number}"
        match = _FLICKR_LINE.fullmatch(line)
        if not match:
            raise RlcapError(
                f"{place}: expected a Flickr token line (name.jpg#0, a tab, a caption), found "
                f"{line!r:.60}. The other known formats are JSON Lines, and COCO, Karpathy and "
                "Visual Genome JSON"
            )
        yield place, Example(match["image"], match["image"], [match["caption"]])


def _split(record: dict[str, Any], place: str) -> str | None:
    if record.get("split") is None:
        return None
    name = require(record, "split", place, str)
    if name.strip().lower() not in SPLIT_NAMES:
        raise RlcapError(f'{place}: "split" must be train, val or test, not {name!r}')
    return SPLIT_NAMES[name.strip().lower()]


def merge_records(records: Iterable[Placed], path: Path) -> list[Example]:
    """Check each record's captions, and gather the records of one image."""
    by_image: dict[str, Example] = {}
    by_id: dict[str, Example] = {}
    places: dict[str, str] = {}
    for place, record in records:
        if not record.captions and not record.questions:
            raise RlcapError(f"{place}: {record.image} has no captions")
        for question in record.questions:
            if places.setdefault(str(question.id), place) != place:
                raise RlcapError(f"{place}: the question id {question.id!r} came earlier")
        for caption in record.captions:
            if not isinstance(caption, str) or not caption.strip():
                raise RlcapError(f"{place}: {caption!r:.60} is not a caption")
        record.captions = [" ".join(normalize("NFC", text).split()) for text in record.captions]
        example = by_image.setdefault(record.image, record)
        if by_id.setdefault(str(record.image_id), example) is not example:
            raise RlcapError(f"{place}: the id {record.image_id!r} belongs to another image")
        if example is not record:
            if not example.captions:  # Questions have columns of their own.
                example.columns = record.columns
            for part in ("image_id", "split", *["columns"] * bool(record.captions)):
                if getattr(example, part) != getattr(record, part):
                    raise RlcapError(f"{place}: {record.image} came earlier with other {part}")
            if example.graphs or record.graphs:
                example.graphs = _graphs_of(example) + _graphs_of(record)
            example.captions += record.captions
            example.questions += record.questions
    if not by_image:
        raise RlcapError(f"{path} holds no captions")
    bare = [example.image for example in by_image.values() if not example.captions]
    if 0 < len(bare) < len(by_image):
        raise RlcapError(f"{path}: some images have captions, but not {name_some(bare)}")
    return list(by_image.values())


def _graphs_of(example: Example) -> list[Graph | None]:
    return example.graphs or [None] * len(example.captions)
