"""What comes of an update, gathered over the pieces of its batch."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from rlcap.training.update import Loss, Update


@dataclass
class Record:
    total: Tensor | float = 0.0
    tokens: Tensor | int = 0
    curves: dict[str, Tensor | float] = field(default_factory=lambda: defaultdict(float))
    varied: dict[str, Tensor] = field(default_factory=dict)
    memory: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def of(cls, piece: Update, loss: Loss) -> "Record":
        """Its curves are weighted by its share of the batch, so that records add up."""
        share = len(piece.batch) / (piece.before + len(piece.batch) + piece.after)
        curves = {tag: share * value for tag, value in piece.curves.items()}
        return cls(loss.total.detach(), loss.tokens, curves, piece.varied, piece.memory)

    @classmethod
    def join(cls, parts: Iterable["Record"]) -> "Record":
        """From consecutive parts of one batch."""
        whole, memories = cls(), defaultdict(list)
        for part in parts:
            whole.total, whole.tokens = whole.total + part.total, whole.tokens + part.tokens
            for tag, value in part.curves.items():
                whole.curves[tag] += value
            for name, varied in part.varied.items():
                whole.varied[name] = varied | whole.varied.get(name, False)
            for name, rows in part.memory.items():
                memories[name].append(rows)
        whole.memory = {name: torch.cat(rows) for name, rows in memories.items()}
        return whole
