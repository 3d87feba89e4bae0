"""Show, Attend and Tell (Xu et al. 2015), with soft attention."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rlcap.data.dataset import Dataset
from rlcap.data.features import Batch
from rlcap.errors import require_range, require_shares, require_sizes
from rlcap.modeling.head import WordHead
from rlcap.modeling.layers import Linear, WordLinear, lstm_update, tanh
from rlcap.modeling.policy import Policy
from rlcap.modeling.prefix_tree import PrefixTree
from rlcap.modeling.regions import AdditiveAttention, FeatureEmbedding, Memory
from rlcap.text.vocabulary import Vocabulary

_FORGET_BIAS = 2.0


class Context(NamedTuple):
    memory: Memory
    image: Tensor


class State(NamedTuple):
    hidden: Tensor
    cell: Tensor
    attention: Tensor | None = None
    glance: Tensor | None = None
    """The weights that it read the regions with. Only hard attention's differ from `attention`."""


class Attend(Policy):
    """An LSTM that looks at the image before each word, and is taught to look everywhere once."""

    head: WordHead
    has_fixed_shapes = True
    needs_regions = True
    has_penalty = True

    def __init__(
        self,
        vocabulary: Vocabulary,
        feature_sizes: Mapping[str, int],
        width: int = 256,
        doubly_stochastic: float = 0.1,
        dropout: float = 0.3,
        image_dropout: float = 0.4,
    ) -> None:
        super().__init__(vocabulary, feature_sizes)
        require_sizes(width=width)
        require_shares(dropout=dropout, image_dropout=image_dropout)
        require_range("policy.doubly_stochastic", doubly_stochastic, 0)
        self.width, self.doubly_stochastic = width, doubly_stochastic
        self.image, self.regions = (
            FeatureEmbedding(kind, feature_sizes, width, image_dropout, normalize=True)
            for kind in ("pooled", "regions")
        )
        self.first_state = nn.Sequential(nn.Linear(width, 2 * width), nn.Tanh())
        self.attend = AdditiveAttention(nn.Linear(width, width), width, width)
        self.gate = Linear(width, 1)
        self.from_word = WordLinear(width, 5 * width, bias=False)  # For the gates and the output.
        self.lstm = Linear(2 * width, 4 * width)
        self.deep_output = Linear(2 * width, width)
        self.output = nn.Sequential(nn.LayerNorm(width), nn.Dropout(dropout))
        self.head = WordHead(width, vocabulary)
        with torch.no_grad():
            self.lstm.bias[width : 2 * width] += _FORGET_BIAS

    def calibrate(self, data: Dataset) -> None:
        self.image.calibrate(data)
        self.regions.calibrate(data)
        self.head.calibrate(data.sample_captions(), self.vocabulary)

    def encode(self, batch: Batch) -> Context:
        memory = self.attend.remember(self.regions(batch), real=batch.regions[1])
        return Context(memory, self.image(batch))

    def start(self, context: Context) -> State:
        return State(*self.first_state(context.image).chunk(2, 1))

    def step(
        self, context: Context, state: State, tokens: Tensor, owners: Tensor
    ) -> tuple[Tensor, State]:
        attention = self.attend(context.memory, state.hidden, owners)
        glance = self.glance(attention)
        seen = self.gate(state.hidden).sigmoid() * context.memory.read(glance, owners)
        words = self.from_word.words(tokens, self.word_vectors()) * self.width**0.5
        for_gates, for_output = words.split(4 * self.width, 1)
        gates = self.lstm(torch.cat([seen, state.hidden], 1)) + for_gates
        hidden, cell = lstm_update(gates, state.cell)
        output = tanh(self.deep_output(torch.cat([seen, hidden], 1)) + for_output)
        return self.output(output), State(hidden, cell, attention, glance)

    def glance(self, attention: Tensor) -> Tensor:
        return attention

    def attention(self, state: State) -> Tensor | None:
        return state.glance

    def penalty(self, tree: PrefixTree, log_probs: Tensor) -> Tensor:
        """Over a caption, each region's weights should add up to 1."""
        totals = tree.along(lambda state: state.attention).sum(1)
        return self.doubly_stochastic * (1 - totals).square().where(totals > 0, 0).sum()
