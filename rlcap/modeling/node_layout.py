"""Arithmetic on graphs whose node vectors are packed into one tensor, with no padding."""

import torch
from torch import Tensor


class NodeLayout:
    """Moves between packed nodes [nodes, ...] and their graphs [graphs, ...].

    Only scalars, such as attention, are ever padded, so one large graph slows no other.
    """

    def __init__(self, real: Tensor) -> None:
        self.real = real
        """[graphs, most nodes]: which places hold a node."""
        self.graphs, self._places = real.nonzero(as_tuple=True)

    def spread(self, per_graph: Tensor) -> Tensor:
        """Give each node its graph's vector."""
        return per_graph.index_select(0, self.graphs)

    def pack(self, padded: Tensor) -> Tensor:
        return padded[self.graphs, self._places]

    def pad(self, per_node: Tensor, filler: float) -> Tensor:
        padded = per_node.new_full(self.real.shape, filler)
        return padded.index_put((self.graphs, self._places), per_node)

    def weighted_sum(self, nodes: Tensor, weights: Tensor) -> Tensor:
        """From packed vectors and padded weights to one vector a graph."""
        weighted = nodes * self.pack(weights)[:, None]
        return weighted.new_zeros(len(self.real), nodes.shape[1]).index_add(
            0, self.graphs, weighted
        )

    def select(self, graphs: Tensor) -> tuple["NodeLayout", Tensor]:
        """The layout of some graphs, repeated or reordered, and where their nodes are in this."""
        chosen = NodeLayout(self.real[graphs])
        counts = self.real.sum(1)
        return chosen, (counts.cumsum(0) - counts)[graphs][chosen.graphs] + chosen._places

    def matrix(self, senders: Tensor, receivers: Tensor, weights: Tensor) -> Tensor:
        """[graphs, receiver, sender], from edges between packed nodes."""
        places = self.graphs[senders], self._places[receivers], self._places[senders]
        zeros = weights.new_zeros(*self.real.shape, self.real.shape[1])
        return torch.index_put(zeros, places, weights, accumulate=True)
