"""A data set in use: its examples, and views of it by graph, question or scene."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from rlcap.data.example import Example
from rlcap.data.features import Batch, Features
from rlcap.data.graph_table import HOW_TO_PREPARE, GraphTable
from rlcap.data.text_tables import QuestionTable
from rlcap.errors import RlcapError
from rlcap.graphs.asg import Graph
from rlcap.graphs.scene import merge_graphs
from rlcap.text.copying import CopyVocabulary
from rlcap.text.vocabulary import WordVocabulary
from rlcap.text.word_ids import Lexicon, WordIds

SIGNS = "builtin:signs"
_ENOUGH_CAPTIONS = 50_000


def evenly_spaced(items: Any, most: int = _ENOUGH_CAPTIONS) -> Any:
    return items[:: len(items) // most + 1]


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Examples of every split, and their features."""

    source: str
    """What `rlcap.open_data` takes to open this data again."""
    examples: Sequence[Example]
    features: Features
    encoder: dict[str, Any] | None
    """The encoder's name and preprocessing, unless the features came ready-made."""
    load_graphs: Callable[[], GraphTable] | None = None
    graph_digest: str = ""
    load_scenes: Callable[[], GraphTable] | None = None
    features_digest: str = ""
    """Of every stored feature, where `rlcap prepare` recorded one."""

    def __deepcopy__(self, memo: dict[int, Any]) -> "Dataset":
        # gymnasium.make copies its arguments, which would read every feature into memory.
        return self

    @property
    def open_image(self) -> Callable[[int], Image.Image] | None:
        """Gives an example's photograph, where the data has photographs."""
        photograph = self.features.photograph
        return photograph and (lambda index: photograph(int(self.features.images(index))))

    def split(self, name: str) -> Tensor:
        """The indices of one split's examples."""
        indices = np.flatnonzero(self._splits == name)
        if not len(indices):
            present = ", ".join(sorted({str(example.split) for example in self.examples}))
            raise RlcapError(f"the data {self.source} has no {name!r} split (it has: {present})")
        return torch.from_numpy(indices)

    @cached_property
    def _splits(self) -> np.ndarray:
        return np.array([example.split or "" for example in self.examples])

    def batch(self, indices: Tensor, device: torch.device) -> Batch:
        return Batch(self.features, indices, device)

    def per_graph(self, asker: str = "this") -> "Dataset":
        """The same data with one example a graph, whose only reference is its own caption."""
        if self.load_graphs is None:
            raise RlcapError(f"{asker} needs graphs, and {self.source} has none; {HOW_TO_PREPARE}")
        return self._per_graph

    @cached_property
    def _per_graph(self) -> "Dataset":
        return _View.of_graphs(self)

    def per_scene(self) -> "Dataset":
        """The images that have a `scene`: their own, or their captions' graphs as one."""
        if not (self.load_scenes or self.load_graphs):
            raise RlcapError(
                f"IMP needs scene graphs, and {self.source} has none; prepare Visual Genome's or "
                "VRD's, or captions with --entities"
            )
        return self._per_scene

    @cached_property
    def _per_scene(self) -> "Dataset":
        return _View.of_scenes(self)

    def scenes_of(self, indices: Tensor) -> list[Graph]:
        return [scene for index in indices.tolist() if (scene := self.examples[index].scene)]

    def per_question(self, asker: str = "this") -> "Dataset":
        """The same data with one example a question, whose references are its answers."""
        if not self.has_questions:
            raise RlcapError(
                f"{asker} needs questions, and {self.source} has none; prepare a file of them, "
                f"or try data={SIGNS}"
            )
        return self._per_question

    @cached_property
    def _per_question(self) -> "Dataset":
        return _View.of_questions(self)

    @cached_property
    def has_questions(self) -> bool:
        return any(example.questions for example in self.examples)

    def build_vocabulary(self, copying: bool, min_count: int | None = None) -> WordVocabulary:
        """From the training split alone."""
        if not copying:
            return WordVocabulary.build(self.training_words, min_count)
        by_image: dict[str, list[str]] = defaultdict(list)
        for index in self.split("train").tolist():
            by_image[self.examples[index].image] += self.examples[index].captions
        return CopyVocabulary.of_images(by_image.values(), min_count)

    @property
    def is_stored(self) -> bool:
        """Whether `rlcap prepare` wrote it."""
        return isinstance(self.features.pooled, np.memmap)

    @property
    def has_captions(self) -> bool:
        """All of its examples have references, or none has."""
        return bool(self.examples[0].captions)

    def require_captions(self, asker: str, advice: str) -> None:
        if not self.has_captions:
            kind = "photographs"
            if self.load_scenes:
                kind, advice = "scene graphs", "policy=imp learns those"
            if self.has_questions:
                kind, advice = "questions", "policy=m4c answers those"
            raise RlcapError(f"{asker} needs captions, and {self.source} has only {kind}; {advice}")

    @cached_property
    def training_images(self) -> int:
        return len(np.unique(self.features.images(self.split("train").numpy())))

    @property
    def epoch_size(self) -> int:
        """An epoch takes every question, but only as many graphs as there are images."""
        return len(self.split("train")) if self.features.questions else self.training_images

    @cached_property
    def training_captions(self) -> list[str]:
        return [c for index in self.split("train").tolist() for c in self.examples[index].captions]

    @cached_property
    def words(self) -> WordIds:
        """Those of every caption of every split."""
        return Lexicon().read(caption for example in self.examples for caption in example.captions)

    @cached_property
    def training_words(self) -> WordIds:
        trains = np.zeros(len(self.examples), bool)
        trains[self.split("train").numpy()] = True
        return self.words.only(trains.repeat([len(example.captions) for example in self.examples]))

    def sample_captions(self, most: int = _ENOUGH_CAPTIONS) -> list[str]:
        """Evenly spaced training captions, enough for statistics."""
        return evenly_spaced(self.training_captions, most)

    @cached_property
    def fingerprint(self) -> str:
        """Changes when any record does, or any of a sample of the stored features."""
        digest, pooled = hashlib.sha256(), self.features.pooled
        if self.is_stored:  # Features made afresh vary in the last bit by machine.
            digest.update(pooled[:: len(pooled) // 256 + 1].tobytes())
        for example in self.examples:
            parts = example.image, example.captions, example.split, example.columns
            digest.update(ascii(parts).encode())
            if example.questions or example.ocr:
                # The boxes of the built-in signs vary with the font library.
                tokens = [one if self.is_stored else one.word for one in example.ocr or ()]
                digest.update(json.dumps([example.questions, tokens]).encode())
        digest.update(self.graph_digest.encode())
        return digest.hexdigest()[:16]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _View(Dataset):
    """A data set with one example for each of its graphs, questions or scene graphs."""

    whole: Dataset
    unit: str

    @classmethod
    def of_graphs(cls, whole: Dataset) -> "_View":
        assert whole.load_graphs
        table, examples = whole.load_graphs(), []
        for image, caption, graph, _ in table.entries:
            one = whole.examples[image]
            captions = [one.captions[caption]]
            examples.append(
                Example(one.image, one.image_id, captions, one.split, one.columns, [graph])
            )
        features = replace(whole.features, graphs=table)
        return cls(whole.source, examples, features, whole.encoder, whole=whole, unit="graphs")

    @classmethod
    def of_questions(cls, whole: Dataset) -> "_View":
        asked = [(image, q) for image, one in enumerate(whole.examples) for q in one.questions]
        examples = [replace(whole.examples[i], captions=q.answers, questions=[q]) for i, q in asked]
        for example in examples:
            example.columns = example.columns | (example.questions[0].columns or {})
        table = QuestionTable(np.array([i for i, _ in asked]), [q.text for _, q in asked])
        features = replace(whole.features, questions=table)
        return cls(whole.source, examples, features, whole.encoder, whole=whole, unit="questions")

    @classmethod
    def of_scenes(cls, whole: Dataset) -> "_View":
        load = whole.load_scenes or whole.load_graphs
        by_image: dict[int, list[Graph]] = defaultdict(list)
        assert load
        for entry in load().entries:
            by_image[entry.image].append(entry.graph)
        scenes = {n: g[0] if whole.load_scenes else merge_graphs(g) for n, g in by_image.items()}
        # An image with no scene keeps its place among the features, but is in no split.
        examples = [
            replace(one, scene=scenes.get(n), split=one.split if scenes.get(n) else None)
            for n, one in enumerate(whole.examples)
        ]
        features = replace(whole.features, regions=None)  # Boxes are pooled from a grid.
        return cls(whole.source, examples, features, whole.encoder, whole=whole, unit="scenes")

    def per_scene(self) -> Dataset:
        return self._as("scenes", "IMP")

    def per_graph(self, asker: str = "this") -> Dataset:
        return self._as("graphs", asker)

    def per_question(self, asker: str = "this") -> Dataset:
        return self._as("questions", asker)

    def split(self, name: str) -> Tensor:
        if name not in self._splits:
            self.whole.split(name)
            raise RlcapError(f"the data {self.source} has no {self.unit} in its {name!r} split")
        return super().split(name)

    @cached_property
    def fingerprint(self) -> str:
        return self.whole.fingerprint

    def _as(self, unit: str, asker: str) -> Dataset:
        if unit != self.unit:
            raise RlcapError(f"{asker} needs {unit}, but these examples are {self.unit}")
        return self
