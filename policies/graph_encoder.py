"""ASG2Caption's encoder: role-aware node embedding, then multi-relational graph convolution."""

import torch
from torch import Tensor, nn

from rlcap.data.graph_batch import GraphBatch
from rlcap.graphs.asg import ROLES
from rlcap.modeling.layers import sinusoids
from rlcap.modeling.standardize import Standardize
from rlcap.modeling.unroll import at_least_float32

EDGE_KINDS = 6
_GEOMETRY = 6


class GraphEncoder(nn.Module):
    """From the features of a batch's nodes to [nodes, width]."""

    def __init__(
        self,
        feature_size: int,
        width: int,
        *,
        roles: bool,
        layers: int,
        project: bool,
        geometry: bool,
        dropout: float,
    ) -> None:
        super().__init__()
        self.standardize, self.dropout = Standardize(feature_size), nn.Dropout(dropout)
        self.geometry = nn.Linear(_GEOMETRY, feature_size) if geometry else None
        self.roles = nn.Parameter(torch.randn(len(ROLES), feature_size)) if roles else None
        self.project = nn.Linear(feature_size, width) if project else None
        first = width if project else feature_size
        self.layers = nn.ModuleList(
            GraphConvolution(width if depth else first, width) for depth in range(layers)
        )

    def calibrate(self, features: Tensor) -> None:
        self.standardize.fit(features)
        # Roles multiply the features. If those were centred on 0, all roles would look alike.
        self.standardize.mean -= 1 / self.standardize.scale

    def forward(self, graphs: GraphBatch) -> Tensor:
        nodes = self.dropout(self.standardize(graphs.features))
        if self.geometry is not None:
            corners = graphs.boxes
            measures = torch.cat([corners, corners[:, 2:] - corners[:, :2]], 1)
            nodes = nodes + self.geometry(4 * measures - 2)
        if self.roles is not None:
            nodes = nodes * (self.roles[graphs.roles] + order_embedding(graphs.orders, nodes))
        if self.project is not None:
            nodes = self.project(nodes).relu() if self.layers else self.project(nodes)
        edges = _typed_edges(graphs)
        for layer in self.layers:
            nodes = layer(nodes, edges)
        return at_least_float32(nodes)


class GraphConvolution(nn.Module):
    """x_i <- ReLU(W_0 x_i + the sum, over kinds of edge r, of the mean of W_r x_j into i)."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(1 + EDGE_KINDS, inputs, outputs) / inputs**0.5)

    def forward(self, nodes: Tensor, edges: list[tuple[Tensor, Tensor]]) -> Tensor:
        own, *by_kind = self.weight.unbind()
        total = at_least_float32(nodes @ own)
        for weight, (senders, receivers) in zip(by_kind, edges, strict=True):
            messages = (nodes.index_select(0, senders) @ weight).to(total.dtype)
            total.index_add_(0, receivers, messages / receivers.bincount()[receivers, None])
        return total.relu()


def _typed_edges(graphs: GraphBatch) -> list[tuple[Tensor, Tensor]]:
    """The senders and receivers of each kind: three pairs of nodes, in both directions."""
    owner, attribute = graphs.attributes
    subject, relation, target = graphs.relations
    pairs = (owner, attribute), (subject, relation), (relation, target)
    return [edges for first, second in pairs for edges in ((first, second), (second, first))]


def order_embedding(orders: Tensor, like: Tensor) -> Tensor:
    """Sines and cosines that tell an object's attributes apart, and 0 for other nodes."""
    table = sinusoids(torch.arange(int(orders.max()), device=like.device), like)
    return nn.functional.pad(table, (0, 0, 1, 0))[orders]
