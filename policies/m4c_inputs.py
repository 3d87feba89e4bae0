"""What M4C reads: the question's words, the image's objects, and its OCR tokens."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rlcap.data.dataset import Dataset
from rlcap.data.features import Batch
from rlcap.modeling.layers import sinusoids
from rlcap.modeling.regions import FeatureEmbedding
from rlcap.modeling.standardize import Standardize, training_sample
from rlcap.policies.m4c_words import Bert, WordFeatures
from rlcap.text.copying import plain_words

_QUESTION_TOKENS, _OBJECTS = 20, 100
_EXAMPLES_FOR_STATISTICS = 500
_OCTAVES = 4


class Part(NamedTuple):
    vectors: Tensor
    """[examples, places, width]"""
    real: Tensor


def _embedding(given: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(given, width), nn.LayerNorm(width))


class _BoxEmbedding(nn.Module):
    """From waves of the edges, since the edges alone barely tell one line from the next."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = _embedding(4 * 2 * _OCTAVES, width)

    def forward(self, boxes: Tensor) -> Tensor:
        angles = (boxes[..., None] * torch.pi * 2 ** torch.arange(_OCTAVES).to(boxes)).flatten(-2)
        return self.project(torch.cat([angles.sin(), angles.cos()], -1))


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
        self.object_box, self.ocr_box = _BoxEmbedding(width), _BoxEmbedding(width)
        self.ocr_word, looks = _embedding(self.words.width, width), sizes.get("ocr", 0)
        self.standardize = Standardize(looks)
        self.ocr_appearance = _embedding(looks, width) if looks else None

    def calibrate(self, data: Dataset) -> None:
        if self.objects:
            self.objects.calibrate(data)
        if self.ocr_appearance:
            ocr = training_sample(data, self.blank.device, _EXAMPLES_FOR_STATISTICS).ocr
            if ocr.real.sum() > 1:
                self.standardize.fit(ocr.appearance[ocr.real])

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
            most = _OBJECTS if grid is None else None
            parts.append(Part(vectors[:, :most], batch.regions[1][:, :most]))
        return [*parts, self._ocr(batch)]

    def _question(self, texts: list[str]) -> Part:
        if self.bert:
            states, real = self.bert(texts)
            return Part(self.question(states), real)
        words = [plain_words(text)[:_QUESTION_TOKENS] for text in texts]
        vectors, real = self._spell(words, self.question)
        return Part(vectors + self._order(real), real)

    def _ocr(self, batch: Batch) -> Part:
        ocr = batch.ocr
        (vectors, real), boxes = self._spell(ocr.words, self.ocr_word), ocr.boxes.to(self.blank)
        if self.ocr_appearance:
            vectors = vectors + self.ocr_appearance(self.standardize(ocr.appearance))
        # Without boxes, only their order says which tokens stand together.
        places = self.ocr_box(boxes).where(boxes.any(2, keepdim=True), self._order(real))
        return Part(vectors + places, real)

    def _spell(self, words: list[list[str]], embedding: nn.Module) -> Part:
        """Each distinct word is embedded once. Padding takes the empty one."""
        distinct, most = {"": 0}, max(map(len, words))
        rows = [[distinct.setdefault(word, len(distinct)) for word in own] for own in words]
        padded = [own + [0] * (most - len(own)) for own in rows]
        table = torch.tensor(padded, dtype=torch.long, device=self.blank.device)
        return Part(
            nn.functional.embedding(table, embedding(self.words(list(distinct)))), table > 0
        )

    def _order(self, real: Tensor) -> Tensor:
        return sinusoids(torch.arange(real.shape[1], device=real.device), self.blank[0])


def _cell_boxes(rows: int, columns: int) -> Tensor:
    corners = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(1)
    return torch.cat([corners, corners + 1], 1) / torch.tensor([columns, rows] * 2)
