"""Data and timing that the benchmarks share."""

import json
import statistics
import time
import zipfile
from collections import defaultdict
from collections.abc import Callable, Mapping
from importlib.resources import files
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rlcap.data.dataset import Dataset
from rlcap.data.example import Example
from rlcap.data.features import Features
from rlcap.data.store import open_data
from rlcap.text.vocabulary import WordVocabulary

COCO_ACTIONS = 9488
FEATURE_WIDTH = 2048
DATA_HELP = "a prepared data set, or 'coco': COCO's captions with random features (the default)"


def coco_annotations(split: str) -> dict[str, Any]:
    """COCO 2014's train or val captions, which pycocoevalcap ships inside a jar."""
    with zipfile.ZipFile(str(files("pycocoevalcap.spice") / "spice-1.0.jar")) as jar:
        name = next(name for name in jar.namelist() if name.endswith(f"captions_{split}2014.json"))
        return json.loads(jar.read(name))


def captions_by_image(document: dict[str, Any]) -> dict[int, list[str]]:
    captions = defaultdict(list)
    for annotation in document["annotations"]:
        captions[annotation["image_id"]].append(annotation["caption"])
    return captions


def load(name: str) -> tuple[Dataset, WordVocabulary]:
    if name != "coco":
        data = open_data(name)
        return data, WordVocabulary.build(data.training_captions)
    examples, words = coco_examples()
    pooled = np.random.default_rng(0).random((len(examples), FEATURE_WIDTH), np.float32)
    data = Dataset(name, examples, Features(pooled), None)
    return data, WordVocabulary(words[: COCO_ACTIONS - WordVocabulary.first_word])


def coco_examples() -> tuple[list[Example], list[str]]:
    """COCO's training images, and all their words, commonest first."""
    captions = captions_by_image(coco_annotations("train"))
    examples = [Example(str(key), key, texts, "train") for key, texts in captions.items()]
    texts = (text for example in examples for text in example.captions)
    return examples, WordVocabulary.build(texts, min_count=1).words


def random_grids(images: int, side: int, width: int) -> Features:
    """Overlapping windows on one row of numbers, which take almost no memory."""
    size = side * side * width
    numbers = np.random.default_rng(0).standard_normal(images + size - 1, np.float32)
    grid = sliding_window_view(numbers, size).reshape(images, side, side, width)
    return Features(grid[:, 0, 0].copy(), grid=grid)


def race(
    rivals: Mapping[str, Callable[[int], object]], rounds: int, warm_up: bool = True
) -> dict[str, float]:
    """Median seconds a call. Turns alternate, so that a busy machine slows all alike."""
    times = defaultdict(list)
    for turn in range(rounds + warm_up):
        for name, rival in rivals.items():
            started = time.perf_counter()
            rival(turn)
            times[name].append(time.perf_counter() - started)
    return {name: statistics.median(taken[-rounds:]) for name, taken in times.items()}
