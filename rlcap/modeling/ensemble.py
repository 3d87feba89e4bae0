"""Several policies as one."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from rlcap.data.features import Batch, Features
from rlcap.modeling.head import Head
from rlcap.modeling.policy import Policy


class Ensemble(Policy):
    """Each word's probability is the mean of the members'. They share one vocabulary."""

    head: "_MeanHead"

    def __init__(self, members: Sequence[Policy], features: Sequence[Features]) -> None:
        """Each member reads its own `features`, of the same examples."""
        super().__init__(members[0].vocabulary, members[0].feature_sizes)
        self._members, self._features = members, features
        self.members = nn.ModuleList(members)
        self.head = _MeanHead([member.head for member in members])

    def encode(self, batch: Batch) -> list[Any]:
        return [member.encode(member.see(own)) for member, own in self._share(batch)]

    def start(self, context: list[Any]) -> list[Any]:
        return [member.start(own) for member, own in zip(self._members, context, strict=True)]

    def step(
        self, context: list[Any], state: list[Any], tokens: Tensor, owners: Tensor
    ) -> tuple[Tensor, list[Any]]:
        parts = zip(self._members, context, state, strict=True)
        outputs, states = zip(*(m.step(c, s, tokens, owners) for m, c, s in parts), strict=True)
        self.head.widths = [output.shape[1] for output in outputs]
        return torch.cat(outputs, 1), list(states)

    def select(self, state: list[Any], rows: Tensor) -> list[Any]:
        return [member.select(own, rows) for member, own in zip(self._members, state, strict=True)]

    def attention(self, state: list[Any]) -> Tensor | None:
        return self._members[0].attention(state[0])

    def score(
        self, batch: Batch, owners: Tensor, actions: Tensor, temperature: float = 1.0
    ) -> Tensor:
        if temperature != 1:
            return super().score(batch, owners, actions, temperature)
        scores = [member.score(own, owners, actions) for member, own in self._share(batch)]
        return (torch.stack(scores).logsumexp(0) - math.log(len(scores))) * (actions >= 0)

    def _share(self, batch: Batch) -> list[tuple[Policy, Batch]]:
        batches = (replace(batch, features=own) for own in self._features)
        return list(zip(self._members, batches, strict=True))


class _MeanHead(Head):
    def __init__(self, heads: list[Head]) -> None:
        super().__init__()
        self._heads = heads
        self.widths: list[int] = []

    def forward(self, outputs: Tensor) -> Tensor:
        parts = zip(self._heads, outputs.split(self.widths, 1), strict=True)
        return torch.stack([head.probabilities(own) for head, own in parts]).mean(0).log()
