"""A data set's questions and OCR tokens, as a policy reads them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlcap.data.example import OcrToken
from rlcap.graphs.asg import Box
from rlcap.graphs.scene import FRAME
from rlcap.text.copying import COPY_SLOTS


class QuestionTable(NamedTuple):
    """One entry a question."""

    images: np.ndarray
    texts: Sequence[str]


class OcrBatch(NamedTuple):
    """The tokens that can be copied, padded to [examples, tokens, ...]."""

    words: list[list[str]]
    real: Tensor
    boxes: Tensor
    """Zeros where a token has none."""
    appearance: Tensor


@dataclass(frozen=True)
class OcrTable:
    tokens: Sequence[Sequence[OcrToken]]
    """Each image's."""
    appearance: np.ndarray
    """One vector a token, image after image. Its width is 0 if no encoder saw them."""

    @classmethod
    def of(cls, tokens: Sequence[Sequence[OcrToken]], appearance: np.ndarray | None) -> "OcrTable":
        unseen = np.empty((sum(map(len, tokens)), 0), np.float32)
        return cls(tokens, unseen if appearance is None else appearance)

    @property
    def has_boxes(self) -> bool:
        return bool(self._boxes.any())

    def words(self, image: int) -> list[str]:
        return [token.word for token in self.tokens[image]]

    def batch(self, images: Sequence[int], device: torch.device) -> OcrBatch:
        words = [self.words(image)[:COPY_SLOTS] for image in images]
        counts = np.array(list(map(len, words)))
        real = np.arange(counts.max()) < counts[:, None]
        rows = (self._starts[list(images), None] + np.arange(counts.max())) * real
        parts = real, self._boxes[rows] * real[:, :, None], self.appearance[rows]
        return OcrBatch(words, *(torch.from_numpy(part).to(device) for part in parts))

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.cumsum([0, *map(len, self.tokens)])

    @cached_property
    def _boxes(self) -> np.ndarray:
        boxes = [token.box or (0, 0, 0, 0) for own in self.tokens for token in own]
        return np.array(boxes, np.float32).reshape(-1, 4)


def places_of(tokens: Sequence[OcrToken]) -> list[Box]:
    """Where an encoder takes each token's appearance from."""
    return [token.box or FRAME for token in tokens]
