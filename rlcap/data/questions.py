"""Question files: TextVQA, VQA v2 and our JSON Lines. TextCaps has TextVQA's shape."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rlcap.data.example import Example, Question
from rlcap.data.fields import require, require_id, tidy_text
from rlcap.errors import RlcapError, name_some
from rlcap.text.files import read_json


def read_question(record: Any, place: str, default_id: int | None = None) -> Question:
    """VQA v2 keeps the text in another file, and wraps each answer in an object."""
    answers = []
    for given in _as_list(require(record, "answers", place, list, str)):
        wrapped = given if isinstance(given, dict) else {"answer": given}
        answers.append(tidy_text(str(require(wrapped, "answer", place, str, int, float)), place))
    if not (answers := list(filter(None, answers))):  # Silence would earn full marks.
        raise RlcapError(f"{place}: the question has no answers")
    has_id = default_id is None or "question_id" in record
    number = require_id(record, "question_id", place) if has_id else default_id
    text = require(record, "question", place, str) if "question" in record else ""
    return Question(number, tidy_text(text, place), answers)  # type: ignore[arg-type]


def read_textvqa(document: dict[str, Any], path: Path) -> Iterator[tuple[str, Example]]:
    for index, record in enumerate(require(document, "data", str(path), list)):
        place = f"{path}, data[{index}]"
        image_id = require_id(record, "image_id", place)
        example = Example(f"{image_id}.jpg", image_id, [])
        if "caption_str" in record:
            example.captions.append(require(record, "caption_str", place, str))
        elif "answers" not in record:
            raise RlcapError(f'{place}: there is no "answers" or "caption_str", as in a test file')
        else:
            require(record, "question", place, str)
            example.questions.append(read_question(record, place))
        yield place, example


def is_vqa(document: dict[str, Any]) -> bool:
    records = document.get("annotations")
    first = records[0] if isinstance(records, list) and records else None
    return isinstance(first, dict) and "answers" in first


def read_vqa(document: dict[str, Any], path: Path) -> Iterator[tuple[str, Example]]:
    prefix = f"COCO_{document['data_subtype']}_" if "data_subtype" in document else ""
    for index, record in enumerate(document["annotations"]):
        place = f"{path}, annotations[{index}]"
        image_id = require_id(record, "image_id", place)
        name = f"{prefix}{image_id:0>12}.jpg"
        yield place, Example(name, image_id, [], questions=[read_question(record, place)])


def add_question_texts(
    examples: Sequence[Example], path: Path | None, encoding: str | None = None
) -> None:
    """From VQA v2's file of questions, where the examples lack them."""
    if path is not None:
        texts, document = {}, read_json(path, encoding)
        for index, record in enumerate(require(document, "questions", str(path), list)):
            place = f"{path}, questions[{index}]"
            number = str(require_id(record, "question_id", place))
            texts[number] = tidy_text(require(record, "question", place, str), place)
        if not any(example.questions for example in examples):
            raise RlcapError("--questions goes with VQA v2's file of annotations")
        for one in examples:
            one.questions = [q._replace(text=texts.get(str(q.id), q.text)) for q in one.questions]
    if blank := [str(q.id) for one in examples for q in one.questions if not q.text]:
        advice = f"{path} lacks them" if path else "for VQA v2, give its other file as --questions"
        raise RlcapError(f"{len(blank):,} questions have no text: {name_some(blank)}; {advice}")


def _as_list(value: list[Any] | str) -> list[Any]:
    return [value] if isinstance(value, str) else value
