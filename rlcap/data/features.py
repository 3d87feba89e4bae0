"""What describes a data set's images, and batches of it as a policy sees them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rlcap.data.graph_batch import GraphBatch
from rlcap.data.graph_table import GraphTable
from rlcap.data.text_tables import OcrBatch, OcrTable, QuestionTable
from rlcap.errors import RlcapError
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
