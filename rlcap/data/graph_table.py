"""The graphs of a data set, and where the features of their boxes are."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rlcap.graphs.asg import Box, Graph, GraphObject, GraphRelation

HOW_TO_PREPARE = (
    "prepare it from photographs with --entities, from Visual Genome's region graphs, from the "
    'asg2cap layout, or with "graphs" in its JSON Lines'
)


class GraphEntry(NamedTuple):
    image: int
    caption: int
    """Which of the image's captions this graph describes."""
    graph: Graph
    rows: Sequence[int]
    """The row of features for each of `graph.regions()`."""

    def to_line(self) -> str:
        graph = self.graph
        parts = self.image, self.caption, graph.objects, graph.relations, graph.size, self.rows
        return json.dumps(parts, separators=(",", ":")) + "\n"

    @classmethod
    def from_line(cls, line: str) -> "GraphEntry":
        image, caption, objects, relations, size, rows = json.loads(line)
        graph = Graph(
            tuple(GraphObject(tuple(box), tuple(labels), name) for box, labels, name in objects),
            tuple(map(GraphRelation._make, relations)),
            size and tuple(size),
        )
        return cls(image, caption, graph, rows)


@dataclass(frozen=True)
class GraphTable:
    entries: Sequence[GraphEntry]
    features: np.ndarray | None
    """One vector for each distinct region of each image, unless the data has none."""

    @cached_property
    def images(self) -> np.ndarray:
        return np.array([entry.image for entry in self.entries])


def index_graphs(
    by_image: Iterable[Sequence[Graph | None]],
) -> tuple[list[GraphEntry], list[list[Box]]]:
    """The entries, and each image's distinct regions in the order of their rows."""
    entries, regions, first_row = [], [], 0
    for image, graphs in enumerate(by_image):
        rows: dict[Box, int] = {}
        for caption, graph in enumerate(graphs):
            if graph is not None:
                own = [rows.setdefault(box, first_row + len(rows)) for box in graph.regions()]
                entries.append(GraphEntry(image, caption, graph, own))
        regions.append(list(rows))
        first_row += len(rows)
    return entries, regions
