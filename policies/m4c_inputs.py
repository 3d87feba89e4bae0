"""What M4C reads: the question's words, the image's objects, and its OCR tokens."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rlcap.data.dataset import Batch, Dataset
from rlcap.modeling.layers import sinusoids
from rlcap.modeling.regions import FeatureEmbedding
from rlcap.policies.m4c_words import Bert, WordFeatures
from rlcap.text.copying import plain_words

_QUESTION_TOKENS, _OBJECTS = 20, 100


class Part(NamedTuple):
    vectors: Tensor
    """[examples, places, width]"""
    real: Tensor


def _embedding(given: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(given, width), nn.LayerNorm(width))


class Inputs(nn.Module):
    """It does without whichever of the three the data lacks."""

    def __init__(
        self, sizes: Mapping[str, int], width: int, fasttext: str | None, bert: str | None
    ) -> None:
        super().__init__()
        self.blank = nn.Parameter(torch.randn(1, 1, width))  # So that there is always an input.
        self.words = WordFeatures(fasttext)
        self.bert = Bert(bert, _QUESTION_TOKENS) if bert and "questions" in sizes else None
        self.question = _embedding((self.bert or self.words).width, width)
        kind = "regions" if "regions" in sizes else "pooled"
        self.objects = FeatureEmbedding(kind, sizes, width, 0.0, True) if sizes[kind] else None
        self.object_box, self.ocr_box = _embedding(4, width), _embedding(4, width)
        self.ocr = _embedding(self.words.width + sizes.get("ocr", 0), width)

    def calibrate(self, data: Dataset) -> None:
        if self.objects:
            self.objects.calibrate(data)

    def forward(self, batch: Batch) -> list[Part]:
        """The OCR tokens come last."""
        always = torch.ones(len(batch), 1, dtype=torch.bool, device=batch.device)
        parts = [Part(self.blank.expand(len(batch), -1, -1), always)]
        if batch.features.questions:
            parts.append(self._question(batch.questions))
        if self.objects and self.objects.kind == "pooled":
            parts.append(Part(self.objects(batch)[:, None], always))
        elif self.objects:
            vectors = self.objects(batch)
            if (grid := batch.features.grid) is not None:
                vectors = vectors + self.object_box(_cell_boxes(*grid.shape[1:3]).to(self.blank))
            parts.append(Part(vectors[:, :_OBJECTS], batch.regions[1][:, :_OBJECTS]))
        return [*parts, self._ocr(batch)]

    def _question(self, texts: list[str]) -> Part:
        if self.bert:
            states, real = self.bert(texts)
            return Part(self.question(states), real)
        features, real = self._spell([plain_words(text)[:_QUESTION_TOKENS] for text in texts])
        return Part(self.question(features) + self._order(real), real)

    def _ocr(self, batch: Batch) -> Part:
        ocr = batch.ocr
        features, real = self._spell(ocr.words)
        appearance = F.normalize(ocr.appearance.to(features), dim=2)
        # Without boxes, only their order says which tokens stand together.
        boxes = ocr.boxes.to(features)
        places = self.ocr_box(2 * boxes - 1).where(boxes.any(2, keepdim=True), self._order(real))
        return Part(self.ocr(torch.cat([features, appearance], 2)) + places, real)

    def _spell(self, words: list[list[str]]) -> Part:
        counts = torch.tensor(list(map(len, words)), device=self.blank.device)
        real = torch.arange(max(map(len, words)), device=counts.device) < counts[:, None]
        features = self.words([word for own in words for word in own])
        return Part(
            features.new_zeros(*real.shape, self.words.width).index_put((real,), features), real
        )

    def _order(self, real: Tensor) -> Tensor:
        return sinusoids(torch.arange(real.shape[1], device=real.device), self.blank[0])


def _cell_boxes(rows: int, columns: int) -> Tensor:
    """From -1 to 1."""
    corners = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(1)
    return 2 * torch.cat([corners, corners + 1], 1) / torch.tensor([columns, rows] * 2) - 1
