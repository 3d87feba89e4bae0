"""Text-guided attention (Mun, Cho and Han 2017)."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rlcap.data.dataset import Dataset
from rlcap.data.features import Batch
from rlcap.errors import require_range, require_shares, require_sizes
from rlcap.modeling.head import WordHead
from rlcap.modeling.layers import Linear, WordLinear, lstm_update
from rlcap.modeling.policy import Policy
from rlcap.modeling.prefix_tree import PrefixTree
from rlcap.modeling.regions import AdditiveAttention, FeatureEmbedding, entropy
from rlcap.policies.guide_bank import GuideBank
from rlcap.text.vocabulary import Vocabulary

_FORGET_BIAS = 3.0  # An open forget gate carries the image to the later words.


class State(NamedTuple):
    hidden: Tensor
    cell: Tensor
    attention: Tensor


class Guided(Policy):
    """A caption of a similar training image says where to look, once. Then it writes as NIC does.

    Cross-entropy training draws that guide from the best few. At all other times it is the best.
    Unlike the paper's model, it sees the whole image's vector beside what it attends to.
    """

    head: WordHead
    has_fixed_shapes = True
    needs_regions = True
    has_penalty = True

    def __init__(
        self,
        vocabulary: Vocabulary,
        feature_sizes: Mapping[str, int],
        width: int = 256,
        neighbours: int = 60,
        guides: int = 10,
        entropy_bonus: float = 0.002,
        dropout: float = 0.2,
        image_dropout: float = 0.4,
    ) -> None:
        super().__init__(vocabulary, feature_sizes)
        require_sizes(width=width, neighbours=neighbours, guides=guides)
        require_shares(dropout=dropout, image_dropout=image_dropout)
        require_range("policy.entropy_bonus", entropy_bonus, 0)
        self.word_scale, self.entropy_bonus = width**0.5, entropy_bonus
        self.bank = GuideBank(feature_sizes["pooled"], vocabulary, neighbours, guides)
        self.reader = nn.GRU(width, width, batch_first=True)
        self.whole, self.regions = (
            FeatureEmbedding(kind, feature_sizes, width, image_dropout, normalize=True)
            for kind in ("pooled", "regions")
        )
        self.attend = AdditiveAttention(nn.Linear(width, width), width, width)
        self.image = nn.LayerNorm(width)
        self.from_input = WordLinear(width, 4 * width, bias=False)
        self.from_hidden = Linear(width, 4 * width)
        self.output = nn.Sequential(nn.LayerNorm(width), nn.Dropout(dropout))
        self.head = WordHead(width, vocabulary)
        with torch.no_grad():
            self.from_hidden.bias[width : 2 * width] += _FORGET_BIAS

    def calibrate(self, data: Dataset) -> None:
        self.bank.fill(data)
        self.whole.calibrate(data)
        self.regions.calibrate(data)
        self.head.calibrate(data.sample_captions(), self.vocabulary)

    def transfer_to(self, data: Dataset) -> None:
        if data.has_captions:
            self.bank.fill(data)

    def encode(self, batch: Batch) -> State:
        guides, examples = self.bank(batch), torch.arange(len(batch), device=batch.device)
        chosen = torch.randint_like(examples, guides.shape[1]) if self.training else 0
        memory = self.attend.remember(self.regions(batch), real=batch.regions[1])
        attention = self.attend(memory, self._read(guides[examples, chosen]), examples)
        image = self.image(memory.read(attention, examples) + self.whole(batch))
        return State(*lstm_update(self.from_input(image) + self.from_hidden.bias, image), attention)

    def start(self, context: State) -> State:
        return context

    def step(
        self, context: State, state: State, tokens: Tensor, owners: Tensor
    ) -> tuple[Tensor, State]:
        words = self.from_input.words(tokens, self.word_vectors())
        gates = self.from_hidden(state.hidden).add(words, alpha=self.word_scale)
        hidden, cell = lstm_update(gates, state.cell)
        return self.output(hidden), State(hidden, cell, state.attention)

    def attention(self, state: State) -> Tensor:
        return state.attention

    def penalty(self, tree: PrefixTree, log_probs: Tensor) -> Tensor:
        return -self.entropy_bonus * entropy(tree.along(self.attention)[:, 0]).sum()

    def _read(self, guides: Tensor) -> Tensor:
        """The mean of the GRU's states over each guide's words."""
        lengths = (guides >= 0).sum(1, keepdim=True)
        guides = guides[:, : int(lengths.max())]
        # cuDNN's GRU has no gradient in evaluation mode. It has no dropout, so both are the same.
        states, _ = self.reader.train()(self.word_vectors()[guides] * self.word_scale)
        return (states * (guides >= 0)[:, :, None]).sum(1) / lengths
