"""Scene graphs by Iterative Message Passing (Xu et al. 2017)."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rlcap.data.dataset import Dataset
from rlcap.errors import RlcapError, require_range, require_shares, require_sizes
from rlcap.graphs.scene import object_boxes
from rlcap.modeling.regions import FeatureEmbedding, Groups
from rlcap.policies.imp_inputs import FrequencyPrior, Labels, Scenes
from rlcap.vision.pooling import cell_shares

_POOLINGS = ("gated", "mean", "max")
_IMAGES_AT_ONCE = 64


class Logits(NamedTuple):
    classes: Tensor
    offsets: Tensor
    """[boxes, classes, 4]"""
    predicates: Tensor


class IMP(nn.Module):
    """Boxes and their pairs each have a GRU, and tell each other what they know."""

    def __init__(
        self,
        vocabulary: Labels,
        feature_sizes: Mapping[str, int],
        width: int = 128,
        iterations: int = 2,
        pooling: str = "gated",
        classes: int = 150,
        predicates: int = 100,
        use_labels: bool = True,
        prior: bool = True,
        image_dropout: float = 0.4,
    ) -> None:
        """`classes` and `predicates` say how many of the commonest went into `vocabulary`."""
        super().__init__()
        require_sizes(width=width)
        require_shares(image_dropout=image_dropout)
        require_range("policy.iterations", iterations, 0, whole=True)
        if pooling not in _POOLINGS:
            raise RlcapError(f"policy.pooling is one of {', '.join(_POOLINGS)}, not {pooling!r}")
        self.labels, self.iterations, self.pooling = vocabulary, iterations, pooling
        classes, predicates = len(vocabulary.classes) + 1, len(vocabulary.predicates) + 1
        self.cells = None
        if "regions" in feature_sizes:
            self.cells = FeatureEmbedding("regions", feature_sizes, width, image_dropout, True)
            self.box_look, self.pair_look = nn.Linear(width, width), nn.Linear(width, width)
        self.shape, self.layout = (
            nn.Sequential(nn.Linear(given, width), nn.ReLU(), nn.Linear(width, width))
            for given in (6, 12)
        )
        self.names = nn.Embedding(classes + 1, width) if use_labels else None
        self.prior = FrequencyPrior(classes + 1, predicates) if prior else None
        self.node_gru, self.edge_gru = nn.GRUCell(width, width), nn.GRUCell(width, width)
        # One gate each: subject to edge, object to edge, edge to subject, edge to object.
        self.node_gates, self.edge_gates = nn.Linear(width, 4), nn.Linear(width, 4, bias=False)
        self.class_head, self.box_head = nn.Linear(width, classes), nn.Linear(width, 4 * classes)
        self.predicate_head = nn.Linear(width, predicates)
        # So it starts as the frequency table, and leaves boxes where they are.
        for weight in (*self.predicate_head.parameters(), *self.box_head.parameters()):
            nn.init.zeros_(weight)

    @property
    def device(self) -> torch.device:
        return self.class_head.weight.device

    def calibrate(self, data: Dataset) -> None:
        if self.cells:
            self.cells.calibrate(data)
        self.transfer_to(data)

    def transfer_to(self, data: Dataset) -> None:
        if self.prior is None:
            return
        self.prior.counts.zero_()
        for part in data.split("train").split(_IMAGES_AT_ONCE):
            graphs = data.scenes_of(part)
            classes = [self.labels.number_classes(one.name for one in g.objects) for g in graphs]
            scenes = Scenes(data.batch(part, self.device), list(map(object_boxes, graphs)), classes)
            relations = list(map(self.labels.number_relations, graphs))
            self.prior.count(scenes, scenes.tally(relations, self.predicate_head.out_features))

    def forward(self, scenes: Scenes, tally: Tensor | None = None) -> Logits:
        """`tally` is what the prior has counted of these very images, in training."""
        nodes, edges = self._embed(scenes)
        if self.iterations:
            nodes, edges = self.node_gru(nodes), self.edge_gru(edges)
        for _ in range(self.iterations):
            edges = self.edge_gru(self._to_edges(scenes, nodes, edges), edges)
            nodes = self.node_gru(self._to_nodes(scenes, nodes, edges), nodes)
        predicates = self.predicate_head(edges).float()
        if self.prior:
            predicates = predicates + self.prior(scenes, tally)
        offsets = self.box_head(nodes).unflatten(1, (-1, 4))
        return Logits(self.class_head(nodes).float(), offsets.float(), predicates)

    def _embed(self, scenes: Scenes) -> tuple[Tensor, Tensor]:
        nodes, edges = self.shape(scenes.shapes()), self.layout(scenes.layouts())
        if self.names:
            nodes = nodes + self.names(scenes.classes % self.names.num_embeddings)
        if self.cells and (grid := scenes.batch.features.grid) is not None:
            cells = self.cells(scenes.batch)

            def look(boxes: Tensor, owners: Tensor) -> Tensor:
                images = Groups(owners, len(cells))
                return images.pack(images.pad(cell_shares(boxes, *grid.shape[1:3])) @ cells)

            nodes = nodes + self.box_look(look(scenes.boxes, scenes.owners))
            if len(edges):
                around = look(scenes.unions(), scenes.owners[scenes.subjects])
                edges = edges + self.pair_look(around)
        return nodes, edges.relu()

    def _to_edges(self, scenes: Scenes, nodes: Tensor, edges: Tensor) -> Tensor:
        subjects, objects = nodes[scenes.subjects], nodes[scenes.objects]
        if self.pooling == "gated":
            gates = self._gates(scenes, nodes, edges)
            return gates[0] * subjects + gates[1] * objects
        return subjects.maximum(objects) if self.pooling == "max" else (subjects + objects) / 2

    def _to_nodes(self, scenes: Scenes, nodes: Tensor, edges: Tensor) -> Tensor:
        ends, sent = torch.cat([scenes.subjects, scenes.objects]), edges.repeat(2, 1)
        if self.pooling == "gated":
            sent = sent * torch.cat(self._gates(scenes, nodes, edges)[2:])
        how = {"gated": "sum", "mean": "mean", "max": "amax"}[self.pooling]
        places = ends[:, None].expand_as(sent)
        return sent.new_zeros(nodes.shape).scatter_reduce(0, places, sent, how, include_self=False)

    def _gates(self, scenes: Scenes, nodes: Tensor, edges: Tensor) -> tuple[Tensor, ...]:
        ends = torch.stack([scenes.subjects, scenes.objects] * 2, 1)
        gates = self.node_gates(nodes).gather(0, ends) + self.edge_gates(edges)
        return gates.sigmoid().split(1, 1)
