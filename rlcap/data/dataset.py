"""A data set in use: examples, their features, and batches of them."""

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
from torch.nn.utils.rnn import pad_sequence

from rlcap.data.example import Example
from rlcap.data.graph_batch import GraphBatch
from rlcap.data.graph_table import HOW_TO_PREPARE, GraphTable
from rlcap.data.text_tables import OcrBatch, OcrTable, QuestionTable
from rlcap.errors import RlcapError
from rlcap.graphs.asg import Graph
from rlcap.graphs.scene import merge_graphs
from rlcap.text.copying import CopyVocabulary
from rlcap.text.vocabulary import Vocabulary, WordVocabulary

SIGNS = "builtin:signs"
HOW_TO_GET_REGIONS = (
    "prepare it again from --images, which stores a grid, or from --features with one row a region"
)


@dataclass(frozen=True)
class Features:
    """Arrays that describe images, usually memory-mapped."""

    pooled: np.ndarray
    """One vector an image."""
    regions: np.ndarray | None = None
    """One vector a region, image after image."""
    region_starts: np.ndarray | None = None
    """Image i has the regions from `region_starts[i]` up to `region_starts[i + 1]`."""
    graphs: GraphTable | None = None
    """Set where each example is one graph of an image, and not the whole image."""
    grid: np.ndarray | None = None
    """[images, rows, columns, width]. Its cells serve as regions."""
    photograph: Callable[[int], Image.Image] | None = None
    """Opens an image, where the data has photographs."""
    questions: QuestionTable | None = None
    """Set where each example is one question about an image."""
    ocr: OcrTable | None = None

    @property
    def sizes(self) -> dict[str, int]:
        """The width of each kind of feature that is present."""
        boxes = None if self.graphs is None else self.graphs.features
        regions = self.regions if self.grid is None else self.grid
        ocr = self.ocr.appearance if self.ocr else None
        kinds = {"pooled": self.pooled, "regions": regions, "boxes": boxes, "ocr": ocr}
        widths = {kind: array.shape[-1] for kind, array in kinds.items() if array is not None}
        return widths | ({"questions": 0} if self.questions else {})

    @property
    def grid_side(self) -> int:
        """What an encoder takes to make this grid again."""
        return 0 if self.grid is None else max(self.grid.shape[1:3])

    def images(self, examples: Any) -> Any:
        """The image of an example, or of each in an array."""
        table = self.graphs or self.questions
        return examples if table is None else table.images[examples]

    def bind(self, vocabulary: Vocabulary, example: int) -> Vocabulary:
        """The vocabulary of one example, since what a copying action spells depends on that."""
        if self.ocr and isinstance(vocabulary, CopyVocabulary):
            return vocabulary.beside(self.ocr.words(self.images(example)))
        return vocabulary


@dataclass(frozen=True)
class Batch:
    """What a policy sees of some examples. Each part is read when first asked for."""

    features: Features
    indices: Tensor
    """The examples' places in their data set, on the CPU."""
    device: torch.device

    def __len__(self) -> int:
        return len(self.indices)

    @cached_property
    def pooled(self) -> Tensor:
        """[examples, width]"""
        return torch.from_numpy(self.features.pooled[self._images]).to(self.device)

    @cached_property
    def regions(self) -> tuple[Tensor, Tensor]:
        """Padded features [examples, regions, width], and which of them are real."""
        if (grid := self.features.grid) is not None:
            return as_regions(torch.from_numpy(grid[self._images]).to(self.device, torch.float32))
        regions, starts = self.features.regions, self.features.region_starts
        if regions is None or starts is None:
            raise RlcapError("a policy that reads regions must set `needs_regions`")
        images = [torch.tensor(regions[starts[i] : starts[i + 1]]) for i in self._images]
        padded = pad_sequence(images, batch_first=True)
        real = torch.arange(padded.shape[1]) < torch.tensor([[len(image)] for image in images])
        return padded.to(self.device), real.to(self.device)

    @cached_property
    def graphs(self) -> GraphBatch:
        table = self.features.graphs
        if table is None or table.features is None:
            raise RlcapError("a policy that reads graphs must set `needs_graphs`")
        entries = [table.entries[index] for index in self.indices.tolist()]
        return GraphBatch.of(entries, table.features, self.device)

    @cached_property
    def questions(self) -> list[str]:
        if self.features.questions is None:
            raise RlcapError("these examples are no questions; a policy must set `reads_text`")
        return [self.features.questions.texts[index] for index in self.indices.tolist()]

    @cached_property
    def ocr(self) -> OcrBatch:
        if self.features.ocr is None:
            return OcrTable.of([[]], None).batch([0] * len(self), self.device)
        return self.features.ocr.batch(self._images.tolist(), self.device)

    @cached_property
    def photographs(self) -> list[Image.Image]:
        if self.features.photograph is None:
            raise RlcapError("this data has no photographs; prepare it with --images")
        return list(map(self.features.photograph, self._images.tolist()))

    def seen_as(self, **parts: Any) -> "Batch":
        """The same examples, with some parts given and not read."""
        batch = replace(self)
        vars(batch).update(parts)
        return batch

    @property
    def _images(self) -> np.ndarray:
        return self.features.images(self.indices.numpy())


def as_regions(grids: Tensor) -> tuple[Tensor, Tensor]:
    cells = grids.flatten(1, 2)
    return cells, cells.new_ones(cells.shape[:2], dtype=torch.bool)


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
        indices = [index for index, example in enumerate(self.examples) if example.split == name]
        if not indices:
            present = ", ".join(sorted({str(example.split) for example in self.examples}))
            raise RlcapError(f"the data {self.source} has no {name!r} split (it has: {present})")
        return torch.tensor(indices)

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
            return WordVocabulary.build(self.training_captions, min_count)
        by_image = defaultdict(list)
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

    def sample_captions(self, most: int = 50_000) -> list[str]:
        """Evenly spaced training captions, enough for statistics."""
        return self.training_captions[:: len(self.training_captions) // most + 1]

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
                digest.update(json.dumps([example.questions, example.ocr]).encode())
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
        if not any(example.split == name for example in self.examples):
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
