"""Giving every example a split."""

import logging
import random
import re
from pathlib import Path, PurePosixPath

from rlcap.data.captions import SPLIT_NAMES
from rlcap.data.example import Example
from rlcap.errors import RlcapError, name_some
from rlcap.text.files import numbered_lines, read_text

logger = logging.getLogger(__name__)

# train.txt, val2017.txt, karpathy_val.txt, Flickr_8k.devImages.txt and the like.
LIST_NAME = re.compile(
    rf"(?:.*[._-])?({'|'.join(SPLIT_NAMES)})(?:[._-]?(?:images|list|names|ids|\d+))?\.txt", re.I
)
_MOST_HELD_OUT = 5000


def assign_splits(examples: list[Example], caption_file: Path, seed: int) -> list[Example]:
    """Use the records' own splits, else lists beside the caption file, else a seeded draw."""
    unassigned = [example.image for example in examples if example.split is None]
    if 0 < len(unassigned) < len(examples):
        raise RlcapError(
            f"{caption_file}: some records have a split, but not {name_some(unassigned)}"
        )
    if unassigned and _apply_lists(examples, caption_file):
        listed = [example for example in examples if example.split]
        if len(listed) < len(examples):
            logger.info(f"Left out {len(examples) - len(listed):,} images in no split list.")
        examples = listed
    elif unassigned:
        return draw_splits(examples, seed)
    if not any(example.split == "val" for example in examples):
        _hold_out(examples, "val", seed)
    if not any(example.split == "train" for example in examples):
        logger.warning("No image is in the training split, so this data can only be evaluated on.")
    return examples


def draw_splits(examples: list[Example], seed: int) -> list[Example]:
    for example in examples:
        example.split = "train"
    for split in ("test", "val"):
        _hold_out(examples, split, seed)
    return examples


def _apply_lists(examples: list[Example], caption_file: Path) -> bool:
    """Set splits from the lists beside the caption file. Say if they are about these images."""
    # Lists name images by path, by file name, without the suffix, or by id.
    by_name: dict[str, list[Example]] = {}
    for example in examples:
        path = PurePosixPath(example.image)
        for name in {example.image, path.name, path.stem, str(example.image_id)}:
            by_name.setdefault(name.casefold(), []).append(example)
    used: list[str] = []
    foreign: list[str] = []
    for file in sorted(caption_file.parent.iterdir()):
        match = LIST_NAME.fullmatch(file.name)
        if match and file.name != caption_file.name and not file.name.startswith("."):
            applies = _apply_list(file, SPLIT_NAMES[match[1].lower()], by_name)
            (used if applies else foreign).append(file.name)
    if foreign:
        problem = f"{name_some(foreign)} beside {caption_file} names none of its images"
        if used:
            raise RlcapError(f"{problem}, but {used[0]} does; a list has one file name a line")
        logger.warning(f"No split list is used: {problem}.")
    if used:
        logger.info(f"Splits come from {', '.join(used)}.")
    return bool(used)


def _apply_list(file: Path, split: str, by_name: dict[str, list[Example]]) -> bool:
    lines, unknown = list(numbered_lines(read_text(file))), []
    for number, line in lines:
        name = line.strip().replace("\\", "/").casefold()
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


def _hold_out(examples: list[Example], split: str, seed: int) -> None:
    train = sorted((e for e in examples if e.split == "train"), key=lambda e: e.image)
    if len(train) < 2:
        return
    count = min(max(len(examples) // 10, 1), len(train) // 2, _MOST_HELD_OUT)
    for example in random.Random(seed).sample(train, count):
        example.split = split
    logger.info(f"No {split} split was given: drew {count:,} images for it with seed {seed}.")
