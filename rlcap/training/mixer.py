"""MIXER: mixed incremental cross-entropy and REINFORCE (Ranzato et al. 2016)."""

import math
from dataclasses import dataclass

from rlcap.errors import require_range
from rlcap.training.critics import Critic, LinearCritic
from rlcap.training.reinforce import WithCritic, mean_of_the_others
from rlcap.training.update import Loss, Update
from rlcap.training.xe import negative_log_likelihood, reference_actions


@dataclass(frozen=True, kw_only=True)
class MIXER(WithCritic):
    """A caption starts as a reference, and the policy finishes it.

    Words before the boundary are taught by cross-entropy, and those after it by REINFORCE.
    The boundary moves from the length limit to the first word.
    """

    anneal: float = 0.25
    """The share of the updates after which the boundary is at 0."""
    delta: int = 3
    """The words by which it moves at a time."""
    prefix_weight: float = 0.1
    """The weight of the cross-entropy before the boundary."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("anneal", self.anneal, 0)
        require_range("delta", self.delta, 1, whole=True)
        require_range("prefix_weight", self.prefix_weight, 0)

    @property
    def needs_references(self) -> bool:
        return True

    def build_critic(self, width: int, max_length: int) -> Critic:
        return LinearCritic(width, max_length, self.critic_rate)

    def boundary(self, progress: float, max_length: int) -> int:
        """T - delta, T - 2 delta, and so on, for equal shares of the annealing."""
        if progress >= self.anneal:
            return 0
        stage = math.floor(progress / self.anneal * ((max_length - 1) // self.delta))
        return max(max_length - (stage + 1) * self.delta, 0)

    def objective(self, update: Update) -> Loss:
        boundary = self.boundary(update.progress, update.env.max_length)
        update.log("train/boundary", boundary)
        owners, references = reference_actions(update, 1)
        taught = references[:, :boundary]
        prefix = taught.masked_fill(taught == update.env.vocabulary.end, -1)

        rollout = self.collect(update, prefix=prefix)
        baselines = self.predict(update, rollout, mean_of_the_others(rollout))
        advantages = rollout.rewards[:, :, None] - baselines
        total = self.reinforce(update, rollout, advantages).total
        if boundary and not self.holds_policy(update):
            before = negative_log_likelihood(update, owners, taught)
            update.log("train/prefix_cross_entropy", before.total / before.tokens)
            total = total + self.prefix_weight * self.samples * before.total
        tokens = (rollout.actions >= 0).sum()
        return Loss(total + self.critic_loss(update, advantages, rollout.mask), tokens)
