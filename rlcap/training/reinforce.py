"""What the reinforcement-learning trainers share: sampling, and the terms that rein them in."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rlcap.decoding.rollout import Rollout, roll_out
from rlcap.errors import RlcapError, require_range
from rlcap.modeling.policy import Policy
from rlcap.training.trainer import Trainer
from rlcap.training.update import Loss, Update
from rlcap.training.xe import negative_log_likelihood, reference_actions

_LEAST_SPREAD = 1e-4


@dataclass(frozen=True, kw_only=True)
class Reinforcer(Trainer):
    """Maximises E[reward] - kl * KL(policy, start) + entropy * H(policy), over whole captions."""

    epochs: float = 4
    batch_size: int = 32
    samples: int = 5
    learning_rate: float = 2.5e-4
    temperature: float = 0.5
    """Below 1, samples resemble the greedy captions that are used in the end."""
    kl: float = 0.0
    entropy: float = 0.0
    cross_entropy: float = 0.0
    """The weight of a reference's negative log-likelihood, against a sample's reward."""
    normalize_terms: bool = False
    """Make each term a standard score among its image's captions, before its weight."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("temperature", self.temperature, 0.01)
        for name in ("kl", "entropy", "cross_entropy"):
            require_range(name, getattr(self, name), 0)
        if self.normalize_terms and self.samples < 2:
            raise RlcapError(
                f"normalize_terms compares 2 or more samples, not samples={self.samples}"
            )

    @property
    def needs_references(self) -> bool:
        return self.cross_entropy > 0

    @property
    def needs_start(self) -> bool:
        return self.kl > 0

    @abstractmethod
    def objective(self, update: Update) -> Loss:
        """The algorithm's own loss."""

    def loss(self, update: Update) -> Loss:
        total, tokens = self.objective(update)
        if self.cross_entropy and not self.holds_policy(update):
            mixed = negative_log_likelihood(update, *reference_actions(update, 1))
            update.log("train/cross_entropy", mixed.total / mixed.tokens)
            total = total + self.cross_entropy * self.samples * mixed.total
        return Loss(total, tokens)

    def holds_policy(self, update: Update) -> bool:
        """Whether this update leaves the policy as it is."""
        return False

    def collect(
        self, update: Update, *, greedy: bool = False, prefix: Tensor | None = None
    ) -> Rollout:
        """Sample captions for the batch through the environment, without dropout."""
        with torch.set_grad_enabled(not self.holds_policy(update)):
            rollout = roll_out(
                update.policy.eval(),
                update.env,
                update.batch,
                update.noise(self.samples + greedy),
                greedy=greedy,
                temperature=self.temperature,
                prefix=prefix,
                fixed=update.fixed,
            )
        _log_samples(update, rollout)
        return _normalized(rollout, update.env.reward.weights) if self.normalize_terms else rollout

    def reinforce(self, update: Update, rollout: Rollout, advantages: Tensor) -> Loss:
        """REINFORCE, from advantages [examples, samples, time or 1]."""
        advantages = self.regularize(update, rollout, advantages)
        return Loss(-(advantages * rollout.log_probs).sum(), rollout.mask.sum())

    @torch.no_grad()
    def regularize(self, update: Update, rollout: Rollout, advantages: Tensor) -> Tensor:
        """Add the KL penalty and the entropy bonus. An action answers for all that follows it."""
        update.log("reward/advantage", advantages.expand(rollout.mask.shape)[rollout.mask].abs())
        if not (self.kl or self.entropy):
            return advantages.detach()
        bonus = -self.entropy * rollout.log_probs
        if update.start is not None:
            at_start = self.score(update.start, update, rollout.actions)
            log_ratios = (rollout.log_probs - at_start) * rollout.mask
            update.log("train/kl", log_ratios.sum(2))
            bonus -= self.kl * log_ratios
        to_go = bonus.flip(2).cumsum(2).flip(2)
        return advantages + (above_the_others(to_go) if self.samples > 1 else to_go)

    def score(self, policy: Policy, update: Update, actions: Tensor) -> Tensor:
        """The log-probabilities of sampled `actions`, at the temperature that drew them."""
        owners = torch.arange(len(actions), device=actions.device).repeat_interleave(self.samples)
        flat = update.score(policy.eval(), owners, actions.flatten(0, 1), self.temperature)
        return flat.view(actions.shape)


@dataclass(frozen=True, kw_only=True)
class WithCritic(Reinforcer):
    """A trainer with a learned baseline."""

    critic_rate: float = 3e-3
    critic_warm_up: float = 0.02
    """The share of the updates, at the start, in which only the critic learns."""
    critic_hint: bool = True
    """Also show the critic what other captions of the image earned. The papers do not."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("critic_rate", self.critic_rate, 0)
        require_range("critic_warm_up", self.critic_warm_up, 0, below=1)

    def held_steps(self, total_steps: int) -> int:
        return math.ceil(self.critic_warm_up * total_steps)

    def holds_policy(self, update: Update) -> bool:
        return update.progress < self.critic_warm_up

    def predict(self, update: Update, rollout: Rollout, hint: Tensor | None) -> Tensor:
        """The baseline before each action, and 0 where none was drawn."""
        assert update.critic is not None
        baselines = update.critic(rollout.outputs, hint if self.critic_hint else None)
        update.log("reward/baseline", baselines[rollout.mask])
        return baselines * rollout.mask

    def critic_loss(self, update: Update, errors: Tensor, mask: Tensor) -> Tensor:
        squares = errors[mask].square()
        update.log("train/critic_loss", squares)
        return squares.sum() / 2


def above_the_others(values: Tensor) -> Tensor:
    """Each sample's value less the mean of its example's other samples; exactly 0 if all agree."""
    return (values[:, :, None] - values[:, None]).sum(2) / (values.shape[1] - 1)


def mean_of_the_others(rollout: Rollout) -> Tensor | None:
    """A hint for a critic, [examples, samples, 1], if there are other samples."""
    rewards = rollout.rewards[:, :, None]
    return rewards - above_the_others(rewards) if rewards.shape[1] > 1 else None


def centred(values: Tensor) -> Tensor:
    """Less their example's mean, with no rounding error for a division to magnify."""
    return above_the_others(values) * (1 - 1 / values.shape[1])


def standard_scores(values: Tensor) -> Tensor:
    """Among each example's samples, [examples, samples]."""
    return centred(values) / (values.std(1, keepdim=True) + _LEAST_SPREAD)


def _normalized(rollout: Rollout, weights: Mapping[str, float]) -> Rollout:
    samples = rollout.rewards.shape[1]
    terms = (torch.cat([rollout.terms[name], rollout.greedy_terms[name]], 1) for name in weights)
    total = torch.stack(
        [w * standard_scores(t) for w, t in zip(weights.values(), terms, strict=True)]
    ).sum(0)
    greedy = None if rollout.greedy_rewards is None else total[:, samples:]
    return replace(rollout, rewards=total[:, :samples], greedy_rewards=greedy)


def _log_samples(update: Update, rollout: Rollout) -> None:
    update.log("reward/sample", rollout.rewards)
    for name, values in rollout.terms.items():
        update.log(f"reward/{name}", values)
        update.varied[name] = (
            values != (values[:, :1] if values.shape[1] > 1 else values[:1])
        ).any()
    first = rollout.rewards[:, :1] if rollout.greedy_rewards is None else rollout.greedy_rewards
    update.log("reward/equal_groups", (rollout.rewards == first).all(1))
    is_word = (rollout.actions >= 0) & (rollout.actions != update.env.vocabulary.end)
    update.log("sample/length", is_word.sum(2))
    update.log("sample/entropy", -rollout.log_probs.detach().sum() / rollout.mask.sum())
