"""Policy gradient with Monte-Carlo values for each word (Liu et al. 2017)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rlcap.decoding.rollout import Rollout, play
from rlcap.errors import RlcapError, require_range
from rlcap.training.critics import Critic, MlpCritic
from rlcap.training.reinforce import WithCritic
from rlcap.training.update import Loss, Update


@dataclass(frozen=True, kw_only=True)
class PolicyGradient(WithCritic):
    """Each word is credited with the mean reward of some ways to finish the caption from there."""

    batch_size: int = 64
    samples: int = 1
    completions: int = 2
    """For each word. With none, every word gets its caption's reward: plain REINFORCE."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("completions", self.completions, 0, whole=True)
        if self.normalize_terms and self.completions:
            raise RlcapError("normalize_terms needs completions=0: a completion has no group")

    def build_critic(self, width: int, max_length: int) -> Critic:
        return MlpCritic(width, self.critic_rate)

    def objective(self, update: Update) -> Loss:
        rollout = self.collect(update)
        if self.completions:
            values = self.values(update, rollout)
            before, after = values[:, :, :-1], values[:, :, 1:]
        else:
            before, after = None, rollout.rewards[:, :, None]
        advantages = after - self.predict(update, rollout, hint=before)
        total, tokens = self.reinforce(update, rollout, advantages)
        return Loss(total + self.critic_loss(update, advantages, rollout.mask), tokens)

    @torch.no_grad()
    def values(self, update: Update, rollout: Rollout) -> Tensor:
        """The reward to expect after 0, 1, 2... actions: [examples, samples, time + 1]."""
        # A caption that took an action at time t has an unfinished beginning of length t.
        starts = examples, samples, lengths = rollout.mask.nonzero(as_tuple=True)
        times = torch.arange(rollout.actions.shape[2], device=lengths.device)
        prefixes = rollout.actions[examples, samples].where(times < lengths[:, None], -1)
        noise = update.noise(self.samples, update.env.max_length, self.completions)[starts]
        _, earned = play(
            update.policy.eval(),
            update.env,
            update.batch,
            examples.repeat_interleave(self.completions),
            noise.flatten(0, 1),
            self.temperature,
            prefixes.repeat_interleave(self.completions, 0),
        )
        values = rollout.rewards[:, :, None].repeat(1, 1, len(times) + 1)
        return values.index_put_(starts, earned.total.view(-1, self.completions).mean(1))
