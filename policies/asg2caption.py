"""ASG2Caption: Say As You Wish (Chen et al. 2020), as its released code computes it."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rlcap.data.dataset import Dataset
from rlcap.data.features import Batch
from rlcap.data.graph_batch import GraphBatch
from rlcap.errors import RlcapError, require_range, require_shares, require_sizes
from rlcap.modeling.head import WordHead
from rlcap.modeling.layers import Linear, WordLinear, lstm_update, tanh
from rlcap.modeling.node_layout import NodeLayout
from rlcap.modeling.policy import Policy
from rlcap.modeling.standardize import Standardize, training_sample
from rlcap.modeling.unroll import at_least_float32
from rlcap.policies.graph_encoder import GraphEncoder
from rlcap.text.vocabulary import Vocabulary

_FORGET_BIAS = 1.0


class Context(NamedTuple):
    nodes: Tensor
    layout: NodeLayout
    overview: Tensor
    """What the whole image and graph add to the attention LSTM's gates, at every step."""
    flow: Tensor
    """[examples, to, from]: the share of a node's attention that one hop moves to another."""


class State(NamedTuple):
    attending: tuple[Tensor, Tensor]
    speaking: tuple[Tensor, Tensor]
    """The hidden and cell states of the attention LSTM, and of the language LSTM."""
    attention: Tensor
    """[captions, most nodes]"""
    nodes: Tensor
    """Each caption's own copy of its graph, which it rewrites as it goes."""
    layout: NodeLayout
    is_start: bool = False


class ASG2Caption(Policy):
    """Two LSTMs that walk a scene graph, attending by content and along its edges.

    `geometry` and `normalize` are not in the paper, and are off in an imported model.
    """

    head: WordHead
    needs_graphs = True

    def __init__(
        self,
        vocabulary: Vocabulary,
        feature_sizes: Mapping[str, int],
        width: int = 256,
        roles: bool = True,
        graph_layers: int = 2,
        content: bool = True,
        flow: bool = True,
        update: bool = True,
        project: bool = True,
        geometry: bool = True,
        normalize: bool = True,
        dropout: float = 0.2,
        image_dropout: float = 0.2,
    ) -> None:
        super().__init__(vocabulary, feature_sizes)
        require_sizes(width=width)
        require_range("policy.graph_layers", graph_layers, 0, whole=True)
        require_shares(dropout=dropout, image_dropout=image_dropout)
        if not (content or flow):
            raise RlcapError("policy.content=false and policy.flow=false leave no attention")
        if not (project or graph_layers):
            raise RlcapError("policy.project=false needs at least 1 of policy.graph_layers, not 0")

        def norm() -> nn.Module:
            return nn.LayerNorm(width) if normalize else nn.Identity()

        self.encoder = GraphEncoder(
            feature_sizes["boxes"],
            width,
            roles=roles,
            layers=graph_layers,
            project=project,
            geometry=geometry,
            dropout=image_dropout,
        )
        self.node_norm = norm()
        self.standardize = Standardize(feature_sizes["pooled"])
        self.image_dropout = nn.Dropout(image_dropout)
        self.overview = nn.Sequential(nn.Linear(feature_sizes["pooled"] + width, width), norm())
        self.from_overview = nn.Linear(width, 4 * width)
        self.from_word = WordLinear(width, 4 * width, bias=False)
        self.attention_lstm = Linear(2 * width, 4 * width, bias=False)
        self.content = ContentAttention(width) if content else None
        self.flow_gates = _perceptron(2 * width, width, 4) if flow else None
        self.language_lstm = Linear(3 * width, 4 * width)
        self.update = GraphUpdate(width) if update else None
        self.output = nn.Sequential(norm(), nn.Dropout(dropout))
        self.head = WordHead(width, vocabulary)
        self.word_scale = width**0.5 if normalize else 1.0  # Embeddings start with length 1.
        with torch.no_grad():
            for gates in (self.from_overview, self.language_lstm):
                gates.bias[width : 2 * width] += _FORGET_BIAS

    def calibrate(self, data: Dataset) -> None:
        sample = training_sample(data, self.device)
        self.standardize.fit(sample.pooled)
        self.encoder.calibrate(sample.graphs.features)
        self.head.calibrate(data.sample_captions(), self.vocabulary)

    def encode(self, batch: Batch) -> Context:
        graphs = batch.graphs
        nodes, layout = self.node_norm(self.encoder(graphs)), NodeLayout(graphs.real)
        mean = layout.weighted_sum(nodes, graphs.real.to(nodes) / graphs.real.sum(1, keepdim=True))
        image = self.image_dropout(self.standardize(batch.pooled))
        overview = self.from_overview(self.overview(torch.cat([image, mean], 1)))
        return Context(nodes, layout, overview, _flow_matrix(graphs, layout))

    def start(self, context: Context) -> State:
        nodes, layout = context.nodes, context.layout
        zeros = nodes.new_zeros(len(layout.real), nodes.shape[1])
        attention = nodes.new_zeros(layout.real.shape)
        attention[:, 0] = 1
        return State((zeros, zeros), (zeros, zeros), attention, nodes, layout, is_start=True)

    def step(
        self, context: Context, state: State, tokens: Tensor, owners: Tensor
    ) -> tuple[Tensor, State]:
        (query, query_cell), (hidden, cell), attention, nodes, layout, is_start = state
        words = self.from_word.words(tokens, self.word_vectors())
        gates = context.overview.index_select(0, owners).add(words, alpha=self.word_scale)
        if not is_start:
            gates = gates + self.attention_lstm(torch.cat([hidden, query], 1))
            if self.update is not None:  # The last word's update, put off in case it was the end.
                nodes = self.update(hidden, nodes, attention, layout)
        query, query_cell = lstm_update(gates, query_cell)

        attention = self._attend(query, attention, nodes, layout, context.flow[owners])
        seen = layout.weighted_sum(nodes, attention)
        hidden, cell = lstm_update(self.language_lstm(torch.cat([query, seen, hidden], 1)), cell)
        state = State((query, query_cell), (hidden, cell), attention, nodes, layout)
        return self.output(hidden), state

    def select(self, state: State, rows: Tensor) -> State:
        layout, kept = state.layout.select(rows)
        attending, speaking, attention = super().select(state[:3], rows)
        nodes = state.nodes.index_select(0, kept)
        return State(attending, speaking, attention, nodes, layout, state.is_start)

    def attention(self, state: State) -> Tensor:
        return state.attention

    def _attend(
        self, query: Tensor, last: Tensor, nodes: Tensor, layout: NodeLayout, flow: Tensor
    ) -> Tensor:
        if self.flow_gates is None:
            assert self.content is not None
            return self.content(query, nodes, layout)
        last_seen = layout.weighted_sum(nodes, last)
        gates = at_least_float32(self.flow_gates(torch.cat([query, last_seen], 1)))
        one_hop = (flow * last[:, None]).sum(2)
        two_hops = (flow * one_hop[:, None]).sum(2)
        stay, step, leap = gates[:, 1:, None].softmax(1).unbind(1)
        by_flow = stay * last + step * one_hop + leap * two_hops
        if self.content is None:
            return by_flow
        return torch.lerp(by_flow, self.content(query, nodes, layout), gates[:, :1].sigmoid())


class ContentAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.key, self.query = Linear(width, width, bias=False), Linear(width, width)
        self.score = Linear(width, 1, bias=False)

    def forward(self, query: Tensor, nodes: Tensor, layout: NodeLayout) -> Tensor:
        scores = self.score(tanh(self.key(nodes) + layout.spread(self.query(query))))
        return layout.pad(at_least_float32(scores[:, 0]), -torch.inf).softmax(1)


class GraphUpdate(nn.Module):
    """Erases from and adds to each node, as far as the last word was about it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.sentinel = _perceptron(width, width, 1)
        # One layer over [hidden; node], in halves, so that a graph's nodes share the first.
        self.from_hidden, self.from_node = Linear(width, width), Linear(width, width, bias=False)
        self.erase, self.add = Linear(width, width), Linear(width, width)

    def forward(
        self, hidden: Tensor, nodes: Tensor, attention: Tensor, layout: NodeLayout
    ) -> Tensor:
        strength = layout.pack(self.sentinel(hidden).sigmoid() * attention)[:, None]
        inner = (self.from_node(nodes) + layout.spread(self.from_hidden(hidden))).relu_()
        change = torch.addcmul(self.add(inner), nodes, self.erase(inner).sigmoid_(), value=-1)
        return torch.addcmul(nodes, strength, change)


def _perceptron(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(Linear(inputs, hidden), nn.ReLU(), Linear(hidden, outputs))


def _flow_matrix(graphs: GraphBatch, layout: NodeLayout) -> Tensor:
    """Attention flows both ways between an object and its attributes, and forwards through a
    relation. It stays on a node that has no way out."""
    owner, attribute = graphs.attributes
    subject, relation, target = graphs.relations
    senders = torch.cat([owner, attribute, subject, relation])
    ways_out = senders.bincount(minlength=len(graphs.roles))
    ends = (ways_out == 0).nonzero()[:, 0]
    senders = torch.cat([senders, ends])
    receivers = torch.cat([attribute, owner, relation, target, ends])
    return layout.matrix(senders, receivers, 1 / ways_out.clamp(min=1).to(graphs.boxes)[senders])
