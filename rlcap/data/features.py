"""What describes a data set's images, and batches of it as a policy sees them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from rlcap.data.graph_batch import GraphBatch
from rlcap.data.graph_table import GraphTable
from rlcap.data.text_tables import OcrBatch, OcrTable, QuestionTable
from rlcap.errors import RlcapError
from rlcap.stopwatch import timed
from rlcap.text.copying import CopyVocabulary
from rlcap.text.vocabulary import Vocabulary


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

    def read_regions(self, images: np.ndarray, least: int = 0) -> tuple[Tensor, Tensor]:
        """As stored, but padded to at `least` so many, and which of them are real."""
        if self.grid is not None:
            return as_regions(torch.from_numpy(self.grid[images]))
        if self.regions is None or self.region_starts is None:
            raise RlcapError("a policy that reads regions must set `needs_regions`")
        starts, stops = self.region_starts[images], self.region_starts[images + 1]
        real = np.arange(max((stops - starts).max(), least)) < (stops - starts)[:, None]
        padded = np.zeros((*real.shape, self.regions.shape[1]), self.regions.dtype)
        for own, start, stop in zip(padded, starts, stops, strict=True):
            own[: stop - start] = self.regions[start:stop]
        return torch.from_numpy(padded), torch.from_numpy(real)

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
        with timed("data"):
            return torch.from_numpy(self.features.pooled[self.images]).to(self.device)

    @cached_property
    def regions(self) -> tuple[Tensor, Tensor]:
        """Padded features [examples, regions, width], and which of them are real."""
        with timed("data"):
            return place_regions(self.features.read_regions(self.images), self.device)

    @cached_property
    def graphs(self) -> GraphBatch:
        table = self.features.graphs
        if table is None or table.features is None:
            raise RlcapError("a policy that reads graphs must set `needs_graphs`")
        entries = [table.entries[index] for index in self.indices.tolist()]
        with timed("data"):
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
        with timed("data"):
            return self.features.ocr.batch(self.images.tolist(), self.device)

    @cached_property
    def photographs(self) -> list[Image.Image]:
        if self.features.photograph is None:
            raise RlcapError("this data has no photographs; prepare it with --images")
        with timed("data"):
            return list(map(self.features.photograph, self.images.tolist()))

    def seen_as(self, **parts: Any) -> "Batch":
        """The same examples, with some parts given and not read."""
        batch = replace(self)
        vars(batch).update(parts)
        return batch

    @property
    def images(self) -> np.ndarray:
        """Each example's image, by its place in the features."""
        return self.features.images(self.indices.numpy())


def place_regions(stored: Sequence[Tensor], device: torch.device) -> tuple[Tensor, Tensor]:
    """Half-precision features are widened only once they are on the device."""
    regions, real = (part.to(device) for part in stored)
    return regions.to(torch.promote_types(regions.dtype, torch.float32)), real


def as_regions(grids: Tensor) -> tuple[Tensor, Tensor]:
    cells = grids.flatten(1, 2)
    return cells, cells.new_ones(cells.shape[:2], dtype=torch.bool)
