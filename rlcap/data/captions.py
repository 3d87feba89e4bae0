"""Files of captions or questions, recognised by their content."""

import json
import logging
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from rlcap.data.columns import PHOTOGRAPH_NAME, PHOTOGRAPH_SUFFIX, Reading, Table
from rlcap.data.csv_files import read_csv
from rlcap.data.example import Example, Placed
from rlcap.data.fields import read_split, require, require_id, tidy_text
from rlcap.data.parquet_files import ParquetCaptions, is_parquet
from rlcap.data.questions import is_vqa, read_question, read_textvqa, read_vqa
from rlcap.data.rows import RowColumns, read_graphs, read_rows
from rlcap.data.visual_genome import is_visual_genome, read_visual_genome
from rlcap.errors import RlcapError, name_some
from rlcap.graphs.asg import Graph
from rlcap.limits import CAPTIONS_AN_IMAGE
from rlcap.text.files import is_json, numbered_lines, parse_json_values, placed_records, read_text

logger = logging.getLogger(__name__)

_NATIVE_KEYS = ("image", "image_id", "captions", "split", "graphs")
_QUESTION_KEYS = ("question", "answers", "question_id")
_FLICKR_START = re.compile(rf"\s*+[^\t\n]+(?:#\d+\t|{PHOTOGRAPH_SUFFIX}#\d+ +[^ ,;|])")
_FOLDER_COLUMN = re.compile(
    r"(?:sub|image_?|file_?)?(?:folder|dir|directory|path)(?:_?name)?", re.I
)
_FLICKR_NAME = re.compile(r"(?<! )#\d++(?:\s++|$)")


def read_records(path: Path, reading: Reading, numbers: Iterator[int]) -> Iterator[Placed]:
    """A file's records as they stand. A question with no id takes one of the `numbers`."""
    if is_parquet(path):
        return ParquetCaptions(path, reading).records()
    text = read_text(path, reading.encoding)
    if is_json(text, path):
        return _read_json(text, path, reading, numbers)
    if not _FLICKR_START.match(text) and (table := read_csv(text, path, reading)):
        return read_rows(table, reading)
    return _read_flickr(text, path)


def _read_json(text: str, path: Path, reading: Reading, numbers: Iterator[int]) -> Iterator[Placed]:
    values = parse_json_values(text, path)
    document = values[0][1] if len(values) == 1 and isinstance(values[0][1], dict) else {}
    if is_vqa(document):
        return read_vqa(document, path)
    if "annotations" in document:
        return _read_coco(document, path)
    if "images" in document:
        return _read_karpathy(document, path)
    if "data" in document and "image" not in document:
        return read_textvqa(document, path)
    if "questions" in document and "image" not in document:
        raise RlcapError(f"{path} has no answers; give VQA's annotations, and this as --questions")
    placed = placed_records(values, path)
    if document and all(map(PHOTOGRAPH_NAME.search, document)):
        pairs = json.loads(text.strip(), object_pairs_hook=tuple)  # A dict would drop repeats.
        placed = [(f"{path}, {k}", {"image": k, "captions": v}) for k, v in pairs]
    first = placed[0][1] if placed else None
    if is_visual_genome(first):
        return read_visual_genome(placed, path)
    if isinstance(first, dict) and (reading.columns or not _is_native(first)):
        return read_rows(Table.of(placed, path), reading)
    return _read_native(placed, numbers)


def _is_native(record: dict[str, Any]) -> bool:
    return "image" in record and ("captions" in record or "question" in record)


def _read_native(records: Iterable[tuple[str, Any]], numbers: Iterator[int]) -> Iterator[Placed]:
    for (place, record), number in zip(records, numbers, strict=False):
        image = require(record, "image", place, str).strip()
        image_id = require_id(record, "image_id", place) if "image_id" in record else image
        example = Example(image, image_id, [], read_split(record, place))
        if "question" in record and "captions" not in record:
            columns = {k: v for k, v in record.items() if k not in _NATIVE_KEYS + _QUESTION_KEYS}
            example.questions.append(
                read_question(record, place, number)._replace(columns=columns or None)
            )
        else:
            captions = require(record, "captions", place, list, str)
            example.captions = [captions] if isinstance(captions, str) else captions
            example.graphs = read_graphs(record, len(example.captions), place)
            example.columns = {k: v for k, v in record.items() if k not in _NATIVE_KEYS}
        yield place, example


def _read_coco(document: dict[str, Any], path: Path) -> Iterator[Placed]:
    # Files made only for scoring list no images, or no file names.
    images: dict[str, tuple[int | str, str]] = {}
    columns: dict[int | str, dict[str, Any]] = {}
    listed = require(document, "images", str(path), list) if "images" in document else []
    has_names = any(isinstance(image, dict) and "file_name" in image for image in listed)
    for index, image in enumerate(listed):
        place = f"{path}, images[{index}]"
        image_id = require_id(image, "id", place)
        name = require(image, "file_name", place, str) if has_names else str(image_id)
        if images.setdefault(str(image_id), (image_id, name))[1] != name:
            raise RlcapError(f"{place}: the id {image_id!r} already belongs to another image")
        if "split" in image:  # No key of the format, so it counts only as any column does.
            columns[image_id] = {"split": image["split"]}
    for index, annotation in enumerate(require(document, "annotations", str(path), list)):
        place = f"{path}, annotations[{index}]"
        image_id = require_id(annotation, "image_id", place)
        if images and str(image_id) not in images:
            raise RlcapError(f'{place}: no entry of "images" has the id {image_id!r}')
        image_id, name = images.get(str(image_id)) or (image_id, str(image_id))
        captions = [require(annotation, "caption", place, str)]
        yield place, Example(name, image_id, captions, None, columns.get(image_id, {}))


def _read_karpathy(document: dict[str, Any], path: Path) -> Iterator[Placed]:
    for index, image in enumerate(require(document, "images", str(path), list)):
        place = f"{path}, images[{index}]"
        name = require(image, "filename", place, str)
        sentences = require(image, "sentences", place, list)
        captions = [require(sentence, "raw", place, str) for sentence in sentences]
        id_key = next((key for key in ("cocoid", "imgid") if key in image), "filename")
        if image.get("filepath"):
            name = f"{image['filepath']}/{name}"
        image_id = require_id(image, id_key, place)
        yield place, Example(name, image_id, captions, read_split(image, place))


def _read_flickr(text: str, path: Path) -> Iterator[Placed]:
    for number, line in numbered_lines(text):
        place = f"{path}, line {number}"
        image, *rest = _FLICKR_NAME.split(line.strip(), maxsplit=1)
        if not (image and rest) or "\t" in image + rest[0]:
            raise RlcapError(
                f"{place}: expected a Flickr token line (name.jpg#0, a tab, a caption), found "
                f"{line[:60]!r}. The other known formats are JSON, JSON Lines, Parquet, and CSV "
                "or TSV with a header such as image,caption"
            )
        yield place, Example(image, image, rest)


def merge_records(records: Iterable[Placed], source: Path | str) -> list[Example]:
    """Check each record's captions, and gather the records of one image."""
    by_image: dict[str, Placed] = {}
    by_id: dict[str, Example] = {}
    asked: dict[str, str] = {}
    varying: set[str] = set()
    for place, record in records:
        first_place, example = by_image.setdefault(record.image, (place, record))
        earlier = 0 if example is record else len(example.captions)
        record.captions = _checked_captions(record, earlier, place)
        for question in record.questions:
            if asked.setdefault(str(question.id), place) != place:
                raise RlcapError(f"{place}: the question id {question.id!r} came earlier")
        if (owner := by_id.setdefault(str(record.image_id), example)) is not example:
            raise RlcapError(
                f"{place}: the id {record.image_id!r} belongs to another image, {owner.image}"
            )
        if example is not record and (other := _absorb(example, record, varying)):
            raise RlcapError(
                f"{place}: {record.image} came earlier with other {other} ({first_place}); "
                "make the two agree, or remove one"
            )
    examples = [example for _, example in by_image.values()]
    if not examples:
        raise RlcapError(f"{source} holds no captions")
    if 0 < len(bare := [one.image for one in examples if not one.captions]) < len(examples):
        raise RlcapError(f"{source}: some images have captions, but not {name_some(bare)}")
    if varying:
        listed = name_some(sorted(varying))
        logger.warning(f"Left out the columns that differ between rows of one image: {listed}.")
    for example in examples:
        example.columns = {k: v for k, v in example.columns.items() if k not in varying}
    return examples


def _checked_captions(record: Example, earlier: int, place: str) -> list[str]:
    if not record.captions and not record.questions:
        raise RlcapError(f"{place}: {record.image} has no captions")
    if earlier + len(record.captions) > CAPTIONS_AN_IMAGE:
        raise RlcapError(
            f"{place}: {record.image} has more captions than the limit of {CAPTIONS_AN_IMAGE:,}; "
            "keep fewer, or check that the right column names the image"
        )
    captions = []
    for given in record.captions:
        if not (isinstance(given, str) and (caption := tidy_text(given, place))):
            raise RlcapError(f"{place}: {given!r:.60} is not a caption; write one, or remove it")
        captions.append(caption)
    return captions


def _absorb(example: Example, record: Example, varying: set[str]) -> str | None:
    """Add a later record of the same image, or else say what the two disagree on."""
    if example.image_id != record.image_id and str(example.image_id) != str(record.image_id):
        return "image_id"
    if example.split != record.split:
        return f"split, {example.split or 'none'} and not {record.split or 'none'}"
    if not example.captions:  # Questions have columns of their own.
        example.columns = record.columns
    elif record.captions and example.columns != record.columns:
        if not isinstance(record.columns, RowColumns):
            return "columns"
        first, later = example.columns, record.columns
        varying.update(key for key in first | later if first.get(key) != later.get(key))
        if folder := next(filter(_FOLDER_COLUMN.fullmatch, varying), None):
            return f"{folder}, so its name needs the folder in front"
    if example.graphs or record.graphs:
        example.graphs = _graphs_of(example) + _graphs_of(record)
    example.captions += record.captions
    example.questions += record.questions
    return None


def _graphs_of(example: Example) -> list[Graph | None]:
    return example.graphs or [None] * len(example.captions)
