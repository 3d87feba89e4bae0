"""NIC: Show and Tell (Vinyals et al. 2015)."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from rlcap.data.dataset import Dataset
from rlcap.data.features import Batch
from rlcap.errors import require_shares, require_sizes
from rlcap.modeling.head import WordHead
from rlcap.modeling.layers import Linear, WordLinear, lstm_update
from rlcap.modeling.policy import Policy
from rlcap.modeling.standardize import Standardize, training_sample
from rlcap.text.vocabulary import Vocabulary

State = tuple[Tensor, Tensor]

_FORGET_BIAS = 3.0  # An open forget gate carries the image to the later words.


class NIC(Policy):
    """An LSTM that reads the image once, as if it were the first word, and then the caption.

    Unlike the paper's, its cell also starts from the image, and the image and the output are
    layer-normalised. With these it learns in a few epochs.
    """

    head: WordHead
    has_fixed_shapes = True

    def __init__(
        self,
        vocabulary: Vocabulary,
        feature_sizes: Mapping[str, int],
        width: int = 512,
        dropout: float = 0.2,
        image_dropout: float = 0.4,
        tie_embeddings: bool = True,
    ) -> None:
        super().__init__(vocabulary, feature_sizes)
        require_sizes(width=width)
        require_shares(dropout=dropout, image_dropout=image_dropout)
        self.standardize = Standardize(feature_sizes["pooled"])
        project = nn.Linear(feature_sizes["pooled"], width)
        self.image = nn.Sequential(nn.Dropout(image_dropout), project, nn.LayerNorm(width))
        self.head = WordHead(width, vocabulary)
        self.embeddings = None if tie_embeddings else nn.Parameter(self.head.weight.T.contiguous())
        self.from_input = WordLinear(width, 4 * width, bias=False)
        self.from_hidden = Linear(width, 4 * width)
        self.output = nn.Sequential(nn.LayerNorm(width), nn.Dropout(dropout))
        self.word_scale = width**0.5  # Embeddings have length 1, and the image has this length.
        with torch.no_grad():
            project.weight.normal_(std=width**-0.5)
            self.from_hidden.bias[width : 2 * width] += _FORGET_BIAS

    def calibrate(self, data: Dataset) -> None:
        self.standardize.fit(training_sample(data, self.device).pooled)
        self.head.calibrate(data.sample_captions(), self.vocabulary)

    def encode(self, batch: Batch) -> Tensor:
        return self.image(self.standardize(batch.pooled))

    def start(self, context: Tensor) -> State:
        return lstm_update(self.from_input(context) + self.from_hidden.bias, context)

    def step(
        self, context: Tensor, state: State, tokens: Tensor, owners: Tensor
    ) -> tuple[Tensor, State]:
        hidden, cell = state
        words = self.from_input.words(tokens, self.word_vectors())
        hidden, cell = lstm_update(self.from_hidden(hidden).add(words, alpha=self.word_scale), cell)
        return self.output(hidden), (hidden, cell)

    def word_vectors(self) -> Tensor:
        return self.head.weight.T if self.embeddings is None else self.embeddings
