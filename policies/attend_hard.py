"""Show, Attend and Tell (Xu et al. 2015), with hard attention."""

from collections.abc import Mapping

import torch
from torch import Tensor

from rlcap.errors import require_range, require_shares
from rlcap.modeling.prefix_tree import PrefixTree
from rlcap.modeling.regions import entropy
from rlcap.policies.attend import Attend
from rlcap.text.vocabulary import Vocabulary


class HardAttend(Attend):
    """It sees one region a word. Cross-entropy training draws that region, and REINFORCE learns
    where to look. At all other times it takes the likeliest, so a caption has one probability.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        feature_sizes: Mapping[str, int],
        width: int = 256,
        soft_share: float = 0.5,
        reinforce: float = 0.1,
        entropy_bonus: float = 0.002,
        dropout: float = 0.3,
        image_dropout: float = 0.4,
    ) -> None:
        super().__init__(vocabulary, feature_sizes, width, 0.0, dropout, image_dropout)
        require_shares(soft_share=soft_share)
        require_range("policy.entropy_bonus", entropy_bonus, 0)
        require_range("policy.reinforce", reinforce, 0)
        self.soft_share, self.reinforce, self.entropy_bonus = soft_share, reinforce, entropy_bonus

    def glance(self, attention: Tensor) -> Tensor:
        chances = attention.detach()
        if not self.training:
            return torch.zeros_like(chances).scatter_(1, chances.argmax(1, keepdim=True), 1)
        hard = torch.zeros_like(chances).scatter_(1, chances.multinomial(1), 1)
        return attention.where(torch.rand_like(chances[:, :1]) < self.soft_share, hard)

    def penalty(self, tree: PrefixTree, log_probs: Tensor) -> Tensor:
        """REINFORCE, where a look earns the log-probabilities of the words from there on."""
        attention = tree.along(lambda state: state.attention)
        glances = tree.along(lambda state: state.glance).detach()
        was_drawn = glances.amax(2) == 1
        log_chances = (attention * glances).sum(2).where(was_drawn, 1).log()

        earned = log_probs.detach()[:, : attention.shape[1]]
        taught = (earned != 0).to(earned)
        # The baseline is a word's mean on the other images, which this look cannot change.
        others = (tree.owners[:, None] != tree.owners).to(earned)
        baselines = (others * earned.sum(1)).sum(1) / (others * taught.sum(1)).sum(1).clamp(min=1)
        advantages = (earned - baselines[:, None] * taught).flip(1).cumsum(1).flip(1)
        gain = self.reinforce * advantages * log_chances + self.entropy_bonus * entropy(attention)
        return -gain.sum()
