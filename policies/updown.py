"""Up-Down (Anderson et al. 2018)."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rlcap.data.dataset import Dataset
from rlcap.data.features import Batch
from rlcap.errors import require_shares, require_sizes
from rlcap.modeling.head import WordHead
from rlcap.modeling.layers import Linear, WordLinear, lstm_update
from rlcap.modeling.policy import Policy
from rlcap.modeling.regions import AdditiveAttention, FeatureEmbedding, Memory
from rlcap.text.vocabulary import Vocabulary

_FORGET_BIAS = 1.0


class Context(NamedTuple):
    memory: Memory
    overview: Tensor
    """What the whole image adds to the attention LSTM's gates, at every step."""


class State(NamedTuple):
    attending: tuple[Tensor, Tensor]
    speaking: tuple[Tensor, Tensor]
    """The hidden and cell states of the attention LSTM, and of the language LSTM."""
    attention: Tensor | None = None


class UpDown(Policy):
    """One LSTM chooses where to look, and a second says what is there.

    With `normalize` and `tie_embeddings` off, it is ImageCaptioning.pytorch's model.
    """

    head: WordHead
    has_fixed_shapes = True
    needs_regions = True

    def __init__(
        self,
        vocabulary: Vocabulary,
        feature_sizes: Mapping[str, int],
        width: int = 256,
        attention_width: int | None = None,
        embedding_width: int | None = None,
        normalize: bool = True,
        tie_embeddings: bool = True,
        dropout: float = 0.3,
        image_dropout: float = 0.4,
    ) -> None:
        super().__init__(vocabulary, feature_sizes)
        require_sizes(width=width, attention_width=attention_width, embedding_width=embedding_width)
        require_shares(dropout=dropout, image_dropout=image_dropout)
        attention_width, embedding_width = attention_width or width, embedding_width or width
        self.image, self.regions = (
            FeatureEmbedding(kind, feature_sizes, width, image_dropout, normalize)
            for kind in ("pooled", "regions")
        )
        self.head = WordHead(width, vocabulary)
        own = torch.randn(len(vocabulary), embedding_width) / embedding_width**0.5
        self.embeddings = None if tie_embeddings and embedding_width == width else nn.Parameter(own)
        self.word_scale = embedding_width**0.5 if normalize else 1.0  # They start with length 1.
        self.from_image = nn.Linear(width, 4 * width)
        self.from_word = WordLinear(embedding_width, 4 * width, bias=False)
        self.attention_lstm = Linear(2 * width, 4 * width, bias=False)
        self.attend = AdditiveAttention(nn.Linear(width, attention_width), width, attention_width)
        self.language_lstm = Linear(3 * width, 4 * width)
        norm = nn.LayerNorm(width) if normalize else nn.Identity()
        self.output = nn.Sequential(norm, nn.Dropout(dropout))
        with torch.no_grad():
            for gates in (self.from_image, self.language_lstm):
                gates.bias[width : 2 * width] += _FORGET_BIAS

    def calibrate(self, data: Dataset) -> None:
        self.image.calibrate(data)
        self.regions.calibrate(data)
        self.head.calibrate(data.sample_captions(), self.vocabulary)

    def encode(self, batch: Batch) -> Context:
        memory = self.attend.remember(self.regions(batch), real=batch.regions[1])
        return Context(memory, self.from_image(self.image(batch)))

    def start(self, context: Context) -> State:
        zeros = self.head.bias.new_zeros(len(context.overview), len(self.head.weight))
        return State((zeros, zeros), (zeros, zeros))

    def step(
        self, context: Context, state: State, tokens: Tensor, owners: Tensor
    ) -> tuple[Tensor, State]:
        (query, query_cell), (hidden, cell), last_attention = state
        words = self.from_word.words(tokens, self.word_vectors())
        gates = context.overview.index_select(0, owners).add(words, alpha=self.word_scale)
        if last_attention is not None:  # Before the first word, both states are zero.
            gates = gates + self.attention_lstm(torch.cat([hidden, query], 1))
        query, query_cell = lstm_update(gates, query_cell)

        attention = self.attend(context.memory, query, owners)
        seen = context.memory.read(attention, owners)
        hidden, cell = lstm_update(self.language_lstm(torch.cat([seen, query, hidden], 1)), cell)
        return self.output(hidden), State((query, query_cell), (hidden, cell), attention)

    def attention(self, state: State) -> Tensor | None:
        return state.attention

    def word_vectors(self) -> Tensor:
        return self.head.weight.T if self.embeddings is None else self.embeddings
