"""A system's captions, in COCO's results format, and the examples that they belong to."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from rlcap.data.example import Example
from rlcap.data.fields import require
from rlcap.errors import RlcapError, name_some
from rlcap.text.files import parse_json_values, placed_records, read_text


def read_results(path: Path, examples: Sequence[Example]) -> dict[int, str]:
    """Each caption by the index of its example. A result names an image by id or file name."""
    records = placed_records(parse_json_values(read_text(path), path), path)
    if not records:
        raise RlcapError(f"{path} holds no results")

    index_of = _index_by_name(examples)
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
