"""Scene graphs of whole images: predicted ones, and those merged from captions' graphs."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rlcap.graphs.asg import Box, Graph, GraphObject, GraphRelation, Size, reach_of

FRAME = (0.0, 0.0, 1.0, 1.0)
_LEAST_CHANCE = 0.1


@dataclass(frozen=True)
class Prediction:
    """Each box's best class, and each ordered pair's best predicate other than "no relation"."""

    boxes: np.ndarray
    """[objects, 4], in fractions of the frame."""
    names: Sequence[str | None]
    """None for a box that shows no object."""
    scores: np.ndarray
    pairs: np.ndarray
    """[pairs, 2]: the subject and the object."""
    predicates: Sequence[str | None]
    chances: np.ndarray

    @cached_property
    def ranking(self) -> np.ndarray:
        """The pairs, likeliest triple first."""
        return np.argsort(-self.chances * self.scores[self.pairs].prod(1), kind="stable")

    def graph(self, size: Size) -> Graph:
        """With at most as many relations as objects, in the pixels of a frame."""
        corners = (self.boxes * np.tile(size, 2)).round(1).tolist()
        objects = [
            GraphObject(tuple(b), (), name) for b, name in zip(corners, self.names, strict=True)
        ]
        likely = [pair for pair in self.ranking if self.chances[pair] >= _LEAST_CHANCE]
        relations = [
            GraphRelation(*self.pairs[pair].tolist(), self.predicates[pair])  # type: ignore[call-arg]
            for pair in likely[: len(objects)]
        ]
        return Graph(tuple(objects), tuple(relations), size)

    def __str__(self) -> str:
        best = zip(self.pairs[self.ranking[:3]], self.ranking, strict=False)
        return "; ".join(
            f"{self.names[a]} {self.predicates[n]} {self.names[b]}" for (a, b), n in best
        )


def object_boxes(graph: Graph) -> np.ndarray:
    return np.array(graph.regions()[: len(graph.objects)])


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union, [first, second]."""
    near = np.maximum(first[:, None, :2], second[:, :2])
    shared = (np.minimum(first[:, None, 2:], second[:, 2:]) - near).clip(0).prod(2)
    return shared / (areas(first)[:, None] + areas(second) - shared)


def areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).prod(1)


def merge_graphs(graphs: Sequence[Graph]) -> Graph | None:
    """One object a box, with its commonest name. What fills the frame has no box of its own."""
    names: dict[Box, Counter[str]] = defaultdict(Counter)
    triples = []
    reach = reach_of(graphs)
    for graph in graphs:
        boxes = replace(graph, size=graph.size or reach).regions()
        for box, one in zip(boxes, graph.objects, strict=False):
            if one.name and box != FRAME:
                names[box][one.name] += 1
        triples += [(boxes[a], boxes[b], name) for a, b, name in graph.relations if name]
    places = {box: place for place, box in enumerate(names)}
    objects = tuple(GraphObject(box, (), own.most_common(1)[0][0]) for box, own in names.items())
    relations = tuple(
        GraphRelation(places[a], places[b], name)
        for a, b, name in dict.fromkeys(triples)
        if a != b and a in places and b in places
    )
    place = "the graphs of one image's captions, merged"
    return Graph(objects, relations, (1, 1), place) if objects else None
