"""A system's captions or answers, and the examples or questions that they belong to."""

from collections import Counter
from collections.abc import Container, Sequence
from itertools import chain
from pathlib import Path, PurePosixPath
from unicodedata import normalize

from rlcap.data.columns import CAPTION, IMAGE, IMAGE_ID, Reading, Table
from rlcap.data.csv_files import read_csv
from rlcap.data.example import Example, Question
from rlcap.data.fields import plain_id, require, require_id, tidy_text, within_limit
from rlcap.errors import RlcapError, name_some
from rlcap.text.files import is_json, parse_json_values, placed_records, read_text

_CAPTION = (f"{CAPTION[0]}|prediction|(predicted|generated)(caption|text)", *CAPTION[1:])
_QUESTION_ID, _ANSWER = "questionid", "answer"


class Results:
    """A results file, read once: JSON, JSON Lines, CSV or TSV."""

    def __init__(self, path: Path, encoding: str = "utf-8") -> None:
        self.path = path
        text = read_text(path, encoding)
        if is_json(text, path):
            table = Table.of(placed_records(parse_json_values(text, path), path), path)
        elif found := read_csv(text, path, Reading(), [*_CAPTION, _QUESTION_ID, _ANSWER]):
            table = found._replace(rows=list(found.rows))
        else:
            raise RlcapError(
                f"{path} holds no results; give JSON, JSON Lines or CSV with image_id and caption"
            )
        if not table.rows:
            raise RlcapError(f"{path} holds no results")
        self.table = table

    def column(self, name: str, usual: Sequence[str]) -> str:
        """In JSON the standard `name` settles it. A table's "caption" could be the reference."""
        if name in self.table.names and not self.table.is_text:
            return name
        return self.table.only(self.table.matching(usual), name, f'keep one, called "{name}"')


def holds_answers(results: Results) -> bool:
    return bool(results.table.matching([_ANSWER]))


def read_results(results: Results, examples: Sequence[Example]) -> dict[int, str]:
    """Each caption by the index of its example. A result names an image by id or file name."""
    path, table, index_of = results.path, results.table, _index_by_name(examples)
    key = results.column("image_id", ("imageid", *IMAGE, *IMAGE_ID, "id"))
    caption = results.column("caption", _CAPTION)
    names, captions = [], []
    for place, record in table.rows:
        by_file = isinstance(record, dict) and "image" in record and key not in record
        name = _known(require_id(record, "image" if by_file else key, place), index_of, place)
        parts = PurePosixPath(name).parts
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        names.append(next(filter(index_of.__contains__, chain([name], endings)), name))
        captions.append(tidy_text(require(record, caption, place, str), place))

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
    images = [_spelled(example.image) for example in examples]
    files = [image.rpartition("/")[2] for image in images]
    holders = Counter(files)
    return (
        {name: index for index, name in enumerate(files) if holders[name] == 1}
        | {image: index for index, image in enumerate(images)}
        | {_spelled(example.image_id): index for index, example in enumerate(examples)}
    )


def _spelled(name: int | str) -> str:
    return normalize("NFC", str(name)).replace("\\", "/")


def _known(given: int | str, names: Container[str], place: str) -> str:
    name = _spelled(given).strip()
    return name if name in names else str(plain_id(name, place))


def read_answers(results: Results, questions: Sequence[Question]) -> dict[int, str]:
    """Each answer by the index of its question."""
    key, answer = results.column("question_id", [_QUESTION_ID]), results.column("answer", [_ANSWER])
    index_of = {_spelled(question.id): index for index, question in enumerate(questions)}
    answers: dict[int, str] = {}
    for place, record in results.table.rows:
        number = _known(require_id(record, key, place), index_of, place)
        if number not in index_of:
            raise RlcapError(f"{place}: the references have no question {number}")
        if index_of[number] in answers:
            raise RlcapError(f"{place}: the question {number} has an earlier answer")
        text = str(require(record, answer, place, str, int))
        answers[index_of[number]] = normalize("NFC", within_limit(text, place))
    return answers
