"""A system's captions or answers, and the examples or questions that they belong to."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any
from unicodedata import normalize

from rlcap.data.example import Example, Question
from rlcap.data.fields import require
from rlcap.errors import RlcapError, name_some
from rlcap.text.files import parse_json_values, placed_records, read_text


def read_results(path: Path, examples: Sequence[Example]) -> dict[int, str]:
    """Each caption by the index of its example. A result names an image by id or file name."""
    records, index_of = _read_records(path), _index_by_name(examples)
    names, captions = [], []
    for place, record in records:
        by_file = isinstance(record, dict) and "image" in record and "image_id" not in record
        name = str(require(record, "image" if by_file else "image_id", place, int, str)).strip()
        names.append(PurePosixPath(name).name if by_file and name not in index_of else name)
        captions.append(require(record, "caption", place, str))

    if unknown := [name for name in names if name not in index_of]:
        raise RlcapError(
            f"{path}: {len(unknown):,} of {len(names):,} results name no image of the references: "
            f"{name_some(unknown)} (the references have ids like {examples[0].image_id!r})"
        )
    indices = [index_of[name] for name in names]
    if repeated := [str(examples[i].image_id) for i, n in Counter(indices).items() if n > 1]:
        raise RlcapError(
            f"{path}: some images have more than one result: {name_some(repeated)}. "
            "Results for each graph are scored by `rlcap evaluate --per-graph`"
        )
    return dict(zip(indices, captions, strict=True))


def _index_by_name(examples: Sequence[Example]) -> dict[str, int]:
    """Ids come first. A bare file name counts only if one image has it."""
    files = [example.image.rpartition("/")[2] for example in examples]
    holders = Counter(files)
    return (
        {name: index for index, name in enumerate(files) if holders[name] == 1}
        | {example.image: index for index, example in enumerate(examples)}
        | {str(example.image_id): index for index, example in enumerate(examples)}
    )


def read_answers(path: Path, questions: Sequence[Question]) -> dict[int, str]:
    """Each answer by the index of its question."""
    index_of = {str(question.id): index for index, question in enumerate(questions)}
    answers: dict[int, str] = {}
    for place, record in _read_records(path):
        number = str(require(record, "question_id", place, int, str)).strip()
        if number not in index_of:
            raise RlcapError(f"{place}: the references have no question {number}")
        if index_of[number] in answers:
            raise RlcapError(f"{place}: the question {number} has an earlier answer")
        answers[index_of[number]] = normalize(
            "NFC", str(require(record, "answer", place, str, int))
        )
    return answers


def holds_answers(path: Path) -> bool:
    first = _read_records(path)[0][1]
    return isinstance(first, dict) and "answer" in first


def _read_records(path: Path) -> list[tuple[str, Any]]:
    records = placed_records(parse_json_values(read_text(path), path), path)
    if not records:
        raise RlcapError(f"{path} holds no results")
    return records
