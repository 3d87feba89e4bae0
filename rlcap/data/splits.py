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

# train.txt, karpathy_val.txt, Flickr_8k.devImages.txt and the like.
_LIST_NAME = re.compile(
    rf"(?:.*[._-])?({'|'.join(SPLIT_NAMES)})(?:[._-]?(?:images|list|names|ids))?\.txt", re.I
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
        for example in examples:
            example.split = "train"
        _hold_out(examples, "test", seed)
    if not any(example.split == "val" for example in examples):
        _hold_out(examples, "val", seed)
    return examples


def _apply_lists(examples: list[Example], caption_file: Path) -> bool:
    """Set splits from the lists that name any of these images. Say if there were any."""
    # Lists name images by path, by file name, without the suffix, or by id.
    by_name: dict[str, list[Example]] = {}
    for example in examples:
        path = PurePosixPath(example.image)
        for name in {example.image, path.name, path.stem, str(example.image_id)}:
            by_name.setdefault(name, []).append(example)
    used = []
    for file in sorted(caption_file.parent.iterdir()):
        match = _LIST_NAME.fullmatch(file.name)
        if not match or file.name == caption_file.name or file.name.startswith("."):
            continue
        split = SPLIT_NAMES[match[1].lower()]
        for number, line in numbered_lines(read_text(file)):
            name = line.strip()
            for example in by_name.get(name) or by_name.get(PurePosixPath(name).name, []):
                if example.split not in (None, split):
                    raise RlcapError(
                        f"{file}, line {number}: {name} is also listed for {example.split}"
                    )
                example.split = split
                used.append(file.name)
    if used:
        logger.info(f"Splits come from {', '.join(sorted(set(used)))}.")
    return bool(used)


def _hold_out(examples: list[Example], split: str, seed: int) -> None:
    train = sorted((e for e in examples if e.split == "train"), key=lambda e: e.image)
    if len(train) < 2:
        return
    count = min(max(len(examples) // 10, 1), len(train) // 2, _MOST_HELD_OUT)
    for example in random.Random(seed).sample(train, count):
        example.split = split
    logger.info(f"No {split} split was given: drew {count:,} images for it with seed {seed}.")
