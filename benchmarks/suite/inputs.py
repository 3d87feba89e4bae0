"""What the cases run on: COCO 2014's captions with generated features, cached in a folder."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from common import captions_by_image, coco_annotations
from filelock import FileLock
from numpy.lib.stride_tricks import sliding_window_view

import rlcap
from rlcap.data.dataset import Dataset
from rlcap.data.example import Example
from rlcap.data.features import Features
from rlcap.data.scenes import make_scenes
from rlcap.hardware import Hardware
from rlcap.text.tokenizer import tokenize
from rlcap.text.vocabulary import WordVocabulary
from rlcap.vision.images import find_images

SEED = 20140  # The benchmark's own: no default was tuned on what it draws.
MAX_LENGTH, SAMPLES, GRID_SIDE = 20, 5, 6


class Size(NamedTuple):
    name: str
    train: int
    val: int
    test: int
    words: int
    """With the end token and the unknown word, as ImageCaptioning.pytorch counts them."""
    scored: int
    """The captions that `rlcap score` gets."""
    feature_width: int = 2048

    @property
    def images(self) -> int:
        return self.train + self.val + self.test


TRIAL = Size("trial", 60, 10, 10, words=100, scored=20, feature_width=32)
SMALL = Size("small", 6500, 1000, 500, words=2540, scored=1000)
COCO = Size("coco", 117_787, 5000, 500, words=9488, scored=40_000)
SIZES = {size.name: size for size in (TRIAL, SMALL, COCO)}


@dataclass(frozen=True)
class Inputs:
    """The command's options, at one size. Each part is made or read when first asked for."""

    size: Size
    work: Path
    peer: Path | None = None
    photograph_folder: Path | None = None
    model: str | None = None
    device: str = "cpu"
    precision: str = "fp32"
    fixed_shapes: bool = False
    threads: int = 1
    rounds: int | None = None

    @cached_property
    def hardware(self) -> Hardware:
        return Hardware.choose(self.device, self.precision)

    @property
    def largest(self) -> "Inputs":
        """The small size shares COCO's commonest words, so one warm-up serves both."""
        return replace(self, size=COCO) if self.size == SMALL else self

    def cached(self, name: str, make: Callable[[Path], object]) -> Path:
        """A file or folder that `make` writes once. An interrupted one is made again."""
        path = self.work / self.size.name / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{name}.lock")):
            if not path.exists():
                unfinished = path.with_name(f"unfinished-{name}")
                shutil.rmtree(unfinished, ignore_errors=True)
                make(unfinished)
                unfinished.rename(path)
        return path

    def json_file(self, name: str, make: Callable[[], Any]) -> Path:
        return self.cached(name, lambda path: path.write_text(json.dumps(make())))

    @cached_property
    def examples(self) -> list[Example]:
        """The training split comes first, and the test split last."""

        def draw() -> list[tuple[int, list[str]]]:
            parts = ["val"] if self.size == TRIAL else ["train", "val"]
            every = [one for p in parts for one in captions_by_image(coco_annotations(p)).items()]
            order = np.random.default_rng(SEED).permutation(len(every))
            return [every[index] for index in order[: self.size.images]]

        splits = ["train"] * self.size.train + ["val"] * self.size.val + ["test"] * self.size.test
        drawn = json.loads(self.json_file("captions.json", draw).read_text())
        return [
            Example(f"{key}.jpg", key, captions, split)
            for (key, captions), split in zip(drawn, splits, strict=True)
        ]

    @cached_property
    def vocabulary(self) -> WordVocabulary:
        largest = self.largest
        listed = largest.json_file(
            "words.json", lambda: WordVocabulary.build(largest.data.training_captions, 1).words
        )
        return WordVocabulary(json.loads(listed.read_text())[: self.size.words - 2])

    @cached_property
    def features(self) -> Features:
        width = self.size.feature_width
        grid = random_rows(self.size.images, GRID_SIDE**2 * width)
        grid = grid.reshape(-1, GRID_SIDE, GRID_SIDE, width)
        return Features(grid[:, 0, 0], grid=grid)

    @cached_property
    def data(self) -> Dataset:
        return Dataset(self.size.name, self.examples, self.features, None)

    @cached_property
    def photographs(self) -> list[Path]:
        """The user's, or else drawings of the built-in scenes."""

        def draw(folder: Path) -> None:
            folder.mkdir()
            scenes = make_scenes(32, 0, 0, SEED)
            for index in range(len(scenes.examples)):
                scenes.open_image(index).resize((640, 480)).save(folder / f"{index}.jpg")

        return find_images(self.photograph_folder or self.cached("drawings", draw))

    def karpathy_file(self) -> Path:
        def record(example: Example) -> dict[str, Any]:
            sentences = [{"raw": text, "tokens": tokenize(text)} for text in example.captions]
            named = {"filename": example.image, "cocoid": example.image_id}
            return {**named, "split": example.split, "sentences": sentences}

        return self.json_file("karpathy.json", lambda: {"images": [*map(record, self.examples)]})

    def feature_files(self) -> Path:
        def write(folder: Path) -> None:
            folder.mkdir()
            for example, vector in zip(self.examples, self.features.pooled, strict=True):
                np.save(folder / f"{example.image_id}.npy", vector)

        return self.cached("features", write)

    def prepared(self) -> Path:
        return self.cached(
            "prepared",
            lambda out: rlcap.prepare(self.karpathy_file(), out, features=self.feature_files()),
        )


def random_rows(count: int, width: int) -> np.ndarray:
    """Overlapping windows on one row of numbers, which take almost no memory."""
    numbers = np.random.default_rng(SEED).standard_normal(count + width - 1, np.float32)
    return sliding_window_view(numbers, width)
