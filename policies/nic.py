"""NIC: Show and Tell (Vinyals et al. 2015)."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from rlcap.data.dataset import Batch, Dataset
from rlcap.errors import require_range
from rlcap.modeling.head import WordHead
from rlcap.modeling.layers import Linear, WordLinear, lstm_update
from rlcap.modeling.policy import Policy
from rlcap.modeling.standardize import Standardize
from rlcap.text.vocabulary import Vocabulary

State = tuple[Tensor, Tensor]


class NIC(Policy):
    """An LSTM that reads the image once, as if it were the first word, and then the caption."""

    head: WordHead

    def __init__(
        self,
        vocabulary: Vocabulary,
        feature_sizes: Mapping[str, int],
        width: int = 512,
        dropout: float = 0.2,
        image_dropout: float = 0.3,
        tie_embeddings: bool = True,
    ) -> None:
        super().__init__(vocabulary, feature_sizes)
        require_range("policy.width", width, 1, whole=True)
        require_range("policy.dropout", dropout, 0, below=1)
        require_range("policy.image_dropout", image_dropout, 0, below=1)
        self.standardize = Standardize(feature_sizes["pooled"])
        self.image = nn.Sequential(
            nn.Dropout(image_dropout),
            nn.Linear(feature_sizes["pooled"], width),
            nn.LayerNorm(width),
        )
        self.head = WordHead(width, vocabulary)
        self.embeddings = None if tie_embeddings else nn.Parameter(self.head.weight.T.contiguous())
        self.from_input = WordLinear(width, 4 * width)
        self.from_hidden = Linear(width, 4 * width, bias=False)
        self.dropout = nn.Dropout(dropout)
        with torch.no_grad():  # An open forget gate carries the image to the later words.
            self.from_input.bias[width : 2 * width] += 1

    def calibrate(self, data: Dataset) -> None:
        self.standardize.calibrate(data)

    def encode(self, batch: Batch) -> Tensor:
        return self.from_input(self.image(self.standardize(batch.pooled)))

    def start(self, context: Tensor) -> State:
        return lstm_update(context, context.new_zeros(()))

    def step(
        self, context: Tensor, state: State, tokens: Tensor, owners: Tensor
    ) -> tuple[Tensor, State]:
        hidden, cell = state
        embeddings = self.head.weight.T if self.embeddings is None else self.embeddings
        gates = self.from_input.words(tokens, embeddings) + self.from_hidden(hidden)
        hidden, cell = lstm_update(gates, cell)
        return self.dropout(hidden), (hidden, cell)
