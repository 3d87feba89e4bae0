"""Proximal policy optimisation (Schulman et al. 2017), with generalised advantage estimation."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from rlcap.decoding.rollout import Rollout
from rlcap.errors import RlcapError, require_range
from rlcap.training.clipped import Clipped
from rlcap.training.critics import Critic, MlpCritic
from rlcap.training.reinforce import WithCritic, mean_of_the_others
from rlcap.training.update import Update


@dataclass(frozen=True, kw_only=True)
class PPO(Clipped, WithCritic):
    """Each word's advantage comes from a value head, which learns once from each rollout."""

    critic_warm_up: float = 0.0
    gae_lambda: float = 0.95
    """Below 1, the advantages lean on the value head, and are biased by design where it errs."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("gae_lambda", self.gae_lambda, 0)
        if self.gae_lambda > 1:
            raise RlcapError(f"gae_lambda must be from 0 to 1, not {self.gae_lambda}")

    def build_critic(self, width: int, max_length: int) -> Critic:
        return MlpCritic(width, self.critic_rate)

    def judge(self, update: Update, rollout: Rollout) -> tuple[Tensor, Tensor]:
        values = self.predict(update, rollout, mean_of_the_others(rollout))
        advantages = estimate(rollout.rewards, values.detach(), rollout.mask, self.gae_lambda)
        returns = advantages + values.detach()
        return advantages, self.critic_loss(update, returns - values, rollout.mask)


def estimate(rewards: Tensor, values: Tensor, mask: Tensor, gae_lambda: float) -> Tensor:
    """GAE with no discount. The reward comes with the last action, and after it all is 0."""
    goes_on = F.pad(mask[..., 1:], (0, 1))
    following = F.pad(values[..., 1:], (0, 1)).where(goes_on, rewards[..., None])
    advantages = (following - values) * mask
    for time in reversed(range(mask.shape[-1] - 1)):
        advantages[..., time] += gae_lambda * advantages[..., time + 1]
    return advantages
