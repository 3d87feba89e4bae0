"""A batch of graphs as a policy sees them: tensors, with no labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rlcap.data.graph_table import GraphEntry
from rlcap.graphs.asg import ATTRIBUTE, OBJECT, Node


@dataclass(frozen=True)
class GraphBatch:
    """The nodes of all graphs in one row, graph after graph, so that none is padded or dropped."""

    features: Tensor
    """[nodes, width]"""
    boxes: Tensor
    """[nodes, 4], as fractions of the frame."""
    roles: Tensor
    orders: Tensor
    attributes: Tensor
    """[2, attributes]: the node of each one's object, and its own."""
    relations: Tensor
    """[3, relations]: the nodes of each one's subject, of itself and of its object."""
    real: Tensor
    """[graphs, most nodes]: True for as many places as each graph has nodes."""

    @classmethod
    def of(
        cls, entries: Sequence[GraphEntry], features: np.ndarray, device: torch.device
    ) -> "GraphBatch":
        nodes: list[Node] = []
        rows, boxes, attributes, relations, counts = [], [], [], [], []
        for _, _, graph, own_rows in entries:
            own, regions, objects = graph.nodes(), graph.regions(), []
            for index, (role, region, _) in enumerate(own, len(nodes)):
                rows.append(own_rows[region])
                boxes.append(regions[region])
                if role == OBJECT:
                    objects.append(index)
                elif role == ATTRIBUTE:
                    attributes.append((objects[-1], index))
                else:
                    subject, target, _ = graph.relations[region - len(objects)]
                    relations.append((objects[subject], index, objects[target]))
            nodes += own
            counts.append(len(own))

        def columns(values: Sequence[Sequence[int]], width: int) -> Tensor:
            return torch.from_numpy(np.array(values, np.int64).reshape(-1, width).T).to(device)

        roles, _, orders = columns(nodes, 3)
        vectors = torch.from_numpy(features[rows]).to(device)
        return cls(
            features=vectors,
            boxes=torch.from_numpy(np.array(boxes)).to(vectors),
            roles=roles,
            orders=orders,
            attributes=columns(attributes, 2),
            relations=columns(relations, 3),
            real=(torch.arange(max(counts)) < torch.tensor(counts)[:, None]).to(device),
        )
