"""What IMP reads: boxes, every ordered pair of them, and labels where those are given."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from rlcap.data.features import Batch
from rlcap.graphs.asg import Graph

HIDDEN = BACKGROUND = 0
"""The class of a box whose label is not given, and of one that shows nothing; also no relation."""
UNLISTED = -1
_SMOOTHING = 5


@dataclass(frozen=True)
class Labels:
    """Classes and predicates, numbered from 1."""

    classes: list[str]
    predicates: list[str]

    @classmethod
    def commonest(cls, graphs: Sequence[Graph], classes: int, predicates: int) -> "Labels":
        def top(names: Iterable[str | None], count: int) -> list[str]:
            return [name for name, _ in Counter(filter(None, names)).most_common(count)]

        return cls(
            top((one.name for graph in graphs for one in graph.objects), classes),
            top((one.name for graph in graphs for one in graph.relations), predicates),
        )

    def number_classes(self, names: Iterable[str | None]) -> np.ndarray:
        return np.array([self._classes.get(name, UNLISTED) if name else HIDDEN for name in names])

    def number_relations(self, graph: Graph) -> np.ndarray:
        """[relations, 3]: the subject, the object and the predicate."""
        rows = [
            (a, b, self._predicates.get(name or "", UNLISTED)) for a, b, name in graph.relations
        ]
        return np.array(rows, int).reshape(-1, 3)

    @cached_property
    def _classes(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.classes, 1)}

    @cached_property
    def _predicates(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.predicates, 1)}


class Scenes:
    """The boxes of a batch's images as one graph, with no edge between images."""

    def __init__(
        self, batch: Batch, boxes: Sequence[np.ndarray], classes: Sequence[np.ndarray]
    ) -> None:
        self.batch, device = batch, batch.device
        self.boxes = torch.from_numpy(np.concatenate(boxes)).to(device, torch.float32)
        self.classes = torch.from_numpy(np.concatenate(classes)).to(device)
        self.counts = np.array(list(map(len, boxes)))
        self.owners = torch.repeat_interleave(torch.tensor(self.counts, device=device))
        is_edge = (self.owners[:, None] == self.owners).fill_diagonal_(False)
        self.subjects, self.objects = is_edge.nonzero(as_tuple=True)

    def tally(self, relations: Sequence[np.ndarray], predicates: int) -> Tensor:
        """How often each edge has each predicate. One with no relation at all has the first."""
        edges = self.counts * (self.counts - 1)
        table = np.zeros((edges.sum(), predicates + 1), np.float32)  # The last is for UNLISTED.
        for first, count, own in zip(edges.cumsum() - edges, self.counts, relations, strict=True):
            a, b, names = own.T
            np.add.at(table, (first + a * (count - 1) + b - (b > a), names), 1)
        table[:, BACKGROUND] = ~table.any(1)
        return torch.from_numpy(table[:, :-1]).to(self.boxes.device)

    def unions(self) -> Tensor:
        a, b = self.boxes[self.subjects], self.boxes[self.objects]
        return torch.cat([a[:, :2].minimum(b[:, :2]), a[:, 2:].maximum(b[:, 2:])], 1)

    def shapes(self) -> Tensor:
        """[boxes, 6]"""
        sizes = self.boxes[:, 2:] - self.boxes[:, :2]
        return torch.cat([4 * self.boxes - 2, sizes.log() / 2 + 1], 1)

    def layouts(self) -> Tensor:
        """[edges, 12]: where the subject stands, as seen from the object and from both."""
        a, b, around = self.boxes[self.subjects], self.boxes[self.objects], self.unions()
        sizes = [box[:, 2:] - box[:, :2] for box in (a, b, around)]
        overlap = a[:, 2:].minimum(b[:, 2:]) - a[:, :2].maximum(b[:, :2])
        shared = overlap.clamp(min=0).prod(1, True)
        inside = [2 * shared / size.prod(1, True) - 1 for size in sizes[:2]]
        moved = 2 * (a - b) / sizes[2].repeat(1, 2)
        return torch.cat([moved, 2 * (a - b), (sizes[0] / sizes[1]).log() / 2, *inside], 1)


class FrequencyPrior(nn.Module):
    """log P(predicate | subject's class, object's class) (Zellers et al. 2018).

    A rare pair leans on what each of its two classes does with any other.
    """

    counts: Tensor

    def __init__(self, classes: int, predicates: int) -> None:
        super().__init__()
        self.register_buffer("counts", torch.zeros(classes, classes, predicates))

    def count(self, scenes: Scenes, tally: Tensor) -> None:
        ends = scenes.classes[scenes.subjects], scenes.classes[scenes.objects]
        self.counts.index_put_(ends, tally, accumulate=True)

    def forward(self, scenes: Scenes, tally: Tensor | None = None) -> Tensor:
        """A training image's own `tally` is left out, or IMP would learn to trust it too far."""
        size = len(self.counts)
        a, b = scenes.classes[scenes.subjects] % size, scenes.classes[scenes.objects] % size
        counts, by_subject, by_object = self.counts[a, b], self.counts.sum(1), self.counts.sum(0)
        if tally is not None:
            groups = ((scenes.owners[scenes.subjects] * size + a) * size + b).unique(False, True)[1]
            counts = (counts - torch.zeros_like(tally).index_add_(0, groups, tally)[groups]).relu()
        overall = _shares(by_subject.sum(0) + 1)
        each = [_shares(own + _SMOOTHING * overall) for own in (by_subject[a], by_object[b])]
        return _shares(counts + _SMOOTHING * _shares(each[0] * each[1] / overall)).log()


def _shares(counts: Tensor) -> Tensor:
    return counts / counts.sum(-1, keepdim=True)
