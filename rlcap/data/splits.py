"""Giving every example a split."""

import logging
import random
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from unicodedata import normalize

from rlcap.data.example import Example
from rlcap.data.fields import SPLIT_NAMES
from rlcap.errors import RlcapError, name_some
from rlcap.text.files import numbered_lines, read_text

logger = logging.getLogger(__name__)

# train.txt, val2017.txt, karpathy_val.txt, Flickr_8k.devImages.txt and the like.
LIST_NAME = re.compile(
    rf"(?:.*[._-])?({'|'.join(SPLIT_NAMES)})(?:[._-]?(?:images|list|names|ids|\d+))?\.txt", re.I
)
_MOST_HELD_OUT = 5000


def splits_named(name: str) -> set[str]:
    """The splits that are words of a name like captions_train2014.json or devCaptions.csv."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return {SPLIT_NAMES[word] for word in map(str.lower, words) if word in SPLIT_NAMES}


def assign_splits(
    examples: list[Example],
    source: Path,
    seed: int,
    encoding: str | None = None,
    caption_files: Container[Path] = (),
) -> list[Example]:
    """Use the records' own splits, else lists beside or in `source`, else a column, else a draw.

    `caption_files` are not taken for lists, whatever their names.
    """
    unassigned = [example.image for example in examples if example.split is None]
    if 0 < len(unassigned) < len(examples):
        raise RlcapError(
            f"{source}: some records have a split, but not {name_some(unassigned)}; "
            "give all of them one, or none"
        )
    if unassigned and _apply_lists(examples, source, encoding, caption_files):
        listed = [example for example in examples if example.split]
        if len(listed) < len(examples):
            logger.info(f"Left out {len(examples) - len(listed):,} images in no split list.")
        examples = listed
    elif unassigned and not _apply_column(examples):
        return draw_splits(examples, seed)
    complete_splits(examples, seed)
    return examples


def complete_splits(examples: list[Example], seed: int) -> None:
    """Draw validation images if there are none."""
    if not any(example.split == "val" for example in examples):
        _hold_out(examples, "val", seed)
    if not any(example.split == "train" for example in examples):
        logger.warning("No image is in the training split, so this data can only be evaluated on.")


def draw_splits(examples: list[Example], seed: int) -> list[Example]:
    for example in examples:
        example.split = "train"
    for split in ("test", "val"):
        _hold_out(examples, split, seed)
    return examples


def _apply_column(examples: list[Example]) -> bool:
    """Set splits from a column that holds nothing but their names, whatever it is called."""

    def named(column: str) -> Iterator[str | None]:
        return (SPLIT_NAMES.get(str(one.columns.get(column)).strip().lower()) for one in examples)

    found = [
        name for name in examples[0].columns if all(named(name)) and {*named(name)} != {"train"}
    ]
    if len(found) > 1:
        raise RlcapError(
            f"the columns {name_some(found)} all hold names of splits; choose with --split-column"
        )
    for name in found:
        logger.info(f'Splits come from the column "{name}".')
        for example, split in zip(examples, named(name), strict=True):
            example.split = split
    return bool(found)


def reunite(examples: list[Example], groups: Iterable[Sequence[Example]], seed: int) -> None:
    """Draw again, by photograph, if a draw parted a group of examples that show the same one."""
    in_draw = [[one for one in group if one.is_drawn or one.split == "train"] for group in groups]
    if all(len({one.split for one in group}) < 2 for group in in_draw):
        return
    logger.info("Some images show the same photograph, so each photograph is drawn as one.")
    drawn = [one for one in examples if one.is_drawn]
    splits = sorted({str(one.split) for one in drawn})
    for example in drawn:
        example.split, example.is_drawn = "train", False
    copies = {id(one) for group in in_draw for one in group[1:]}
    for split in splits:
        _hold_out([one for one in examples if id(one) not in copies], split, seed)
    for group in in_draw:
        for copy in group[1:]:
            copy.split = group[0].split


def _apply_lists(
    examples: list[Example], source: Path, encoding: str | None, caption_files: Container[Path]
) -> bool:
    """Set splits from the lists beside the caption file. Say if they are about these images."""
    # Lists name images by path, by file name, without the suffix, or by id.
    by_name: dict[str, list[Example]] = {}
    for example in examples:
        path = PurePosixPath(example.image)
        for name in {example.image, path.name, path.stem, str(example.image_id)}:
            by_name.setdefault(_folded(name), []).append(example)
    used: list[str] = []
    foreign: list[str] = []
    for file in sorted((source if source.is_dir() else source.parent).iterdir()):
        match = LIST_NAME.fullmatch(file.name)
        if match and file != source and file not in caption_files and not file.name.startswith("."):
            applies = _apply_list(file, SPLIT_NAMES[match[1].lower()], by_name, encoding)
            (used if applies else foreign).append(file.name)
    if foreign:
        problem = f"{name_some(foreign)} beside {source} names none of its images"
        if used:
            raise RlcapError(f"{problem}, but {used[0]} does; a list has one file name a line")
        logger.warning(f"No split list is used: {problem}.")
    if used:
        logger.info(f"Splits come from {', '.join(used)}.")
    return bool(used)


def _apply_list(
    file: Path, split: str, by_name: dict[str, list[Example]], encoding: str | None
) -> bool:
    lines, unknown = list(numbered_lines(read_text(file, encoding))), []
    for number, line in lines:
        name = _folded(line.strip())
        # A label may follow the name.
        forms = (f for text in (name, name.split()[0]) for f in (text, text.rpartition("/")[2]))
        named = next((by_name[form] for form in forms if form in by_name), [])
        if not named:
            unknown.append(line.strip())
        for example in named:
            if example.split not in (None, split):
                raise RlcapError(
                    f"{file}, line {number}: {line.strip()} is also listed for {example.split}"
                )
            example.split = split
    if 0 < len(unknown) < len(lines):
        logger.warning(f"{file} lists images that have no captions: {name_some(unknown)}")
    return len(unknown) < len(lines)


def _folded(name: str) -> str:
    return normalize("NFC", name).replace("\\", "/").casefold()


def _hold_out(examples: list[Example], split: str, seed: int) -> None:
    train = sorted((e for e in examples if e.split == "train"), key=lambda e: e.image)
    if len(train) < 2:
        return
    count = min(max(len(examples) // 10, 1), len(train) // 2, _MOST_HELD_OUT)
    for example in random.Random(seed).sample(train, count):
        example.split, example.is_drawn = split, True
    logger.info(f"No {split} split was given: drew {count:,} images for it with seed {seed}.")
