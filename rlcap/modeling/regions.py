"""What the policies that attend over an image's regions have in common."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rlcap.data.dataset import Dataset
from rlcap.data.features import Batch
from rlcap.modeling.layers import Linear
from rlcap.modeling.standardize import Standardize, training_sample
from rlcap.modeling.unroll import Unroll, at_least_float32

_IMAGES_FOR_STATISTICS = 500
_NUMBERS_IN_CACHE = 1 << 17


def ranks_within(owners: Tensor) -> Tensor:
    """Each row's place among the rows of its owner. `owners` never decreases."""
    return torch.arange(len(owners), device=owners.device) - torch.searchsorted(owners, owners)


class Groups:
    """Moves between rows [rows, ...] and a table [groups, most rows, ...] of their owners.

    With an example's captions side by side, they all meet one copy of its regions.
    """

    def __init__(self, owners: Tensor, count: int, most: int | None = None) -> None:
        """`owners` never decreases. A GPU need not be asked for `most` rows, if that is known."""
        self.ranks = ranks = ranks_within(owners)
        if (unroll := Unroll.current()) and unroll.fixed:
            most = len(owners) // count
        self._shape = count, most or int(ranks.max()) + 1
        self._is_full = len(owners) == count * self._shape[1]
        self._places = owners * self._shape[1] + ranks

    @classmethod
    def in_any_order(cls, owners: Tensor, count: int) -> "Groups":
        ascending, order = owners.sort(stable=True)
        groups, back = cls(ascending, count), order.argsort()
        groups.ranks, groups._places = groups.ranks[back], groups._places[back]
        groups._is_full = False  # Even a full table is not in the rows' order.
        return groups

    def pad(self, rows: Tensor) -> Tensor:
        if not self._is_full:
            zeros = rows.new_zeros(self._shape[0] * self._shape[1], *rows.shape[1:])
            rows = zeros.index_copy_(0, self._places, rows)
        return rows.unflatten(0, self._shape)

    def pack(self, table: Tensor) -> Tensor:
        rows = table.flatten(0, 1)
        return rows if self._is_full else rows.index_select(0, self._places)


class FeatureEmbedding(nn.Module):
    """Brings one kind of image feature, `pooled` or `regions`, to a policy's width."""

    def __init__(
        self, kind: str, sizes: Mapping[str, int], width: int, dropout: float, normalize: bool
    ) -> None:
        """`normalize` puts a layer norm where the papers have a ReLU. It learns faster."""
        super().__init__()
        self.kind, self.dropout = kind, dropout
        self.standardize = Standardize(sizes[kind])
        self.project = nn.Linear(sizes[kind], width)
        self.finish = nn.LayerNorm(width) if normalize else nn.ReLU()
        nn.init.normal_(self.project.weight, std=(width if normalize else sizes[kind]) ** -0.5)

    def calibrate(self, data: Dataset) -> None:
        device = self.project.weight.device
        if self.kind == "pooled":
            self.standardize.fit(training_sample(data, device).pooled)
        else:
            regions, real = training_sample(data, device, _IMAGES_FOR_STATISTICS).regions
            self.standardize.fit(regions[real])

    def forward(self, batch: Batch) -> Tensor:
        """[examples, width], or [examples, regions, width] with anything in the padding."""
        features = self.standardize(batch.pooled if self.kind == "pooled" else batch.regions[0])
        if self.training and self.dropout:
            # An image's regions lose the same features, or each would fill in for its neighbours.
            one_region = features if self.kind == "pooled" else features[:, :1]
            features = features * F.dropout(torch.ones_like(one_region), self.dropout)
        return self.finish(self.project(features))


class Memory(NamedTuple):
    """Regions that are ready to be attended, [examples, regions, ...]."""

    values: Tensor
    keys: Tensor
    padding: Tensor
    """Minus infinity where there is no region, else 0."""

    def read(self, weights: Tensor, owners: Tensor) -> Tensor:
        """Each row's weighted sum of its example's values."""
        groups = Groups(owners, len(self.values))
        return groups.pack(groups.pad(weights) @ self.values)


class AdditiveAttention(nn.Module):
    """softmax_i(w . tanh(key(v_i) + query(h))) (Bahdanau et al. 2015)."""

    def __init__(self, key: nn.Module, query_width: int, width: int) -> None:
        super().__init__()
        self.key, self.query = key, Linear(query_width, width)
        self.score = nn.Parameter(torch.randn(width) / width**0.5)

    def remember(self, values: Tensor, real: Tensor) -> Memory:
        return Memory(values, 2 * self.key(values), padding_of(real))

    def forward(self, memory: Memory, hidden: Tensor, owners: Tensor) -> Tensor:
        """Weights [rows, regions]."""
        # tanh(x) is 2 sigmoid(2x) - 1. That is quicker, and the softmax ignores the constant.
        queries, score = self.query(hidden)[:, None], 2 * self.score
        at_once = len(owners)
        if hidden.is_cpu and not torch.is_grad_enabled():
            at_once = _NUMBERS_IN_CACHE // memory.keys[0].numel() + 1
        scores = [
            memory.keys.index_select(0, own).add_(query, alpha=2).sigmoid_() @ score
            for own, query in zip(owners.split(at_once), queries.split(at_once), strict=True)
        ]
        return (at_least_float32(torch.cat(scores)) + memory.padding[owners]).softmax(1)


def padding_of(real: Tensor) -> Tensor:
    """What to add to attention scores so that only real regions get any weight."""
    return torch.where(real, 0.0, -torch.inf)


def entropy(weights: Tensor) -> Tensor:
    """Over the last axis, with a finite gradient where a weight is 0."""
    return -(weights * weights.clamp_min(torch.finfo(weights.dtype).tiny).log()).sum(-1)
