"""What an algorithm gives the training loop, and what it gets."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import torch
from torch import Tensor

from rlcap.data.dataset import Batch
from rlcap.decoding.rollout import Rollout, roll_out
from rlcap.envs import CaptionVectorEnv
from rlcap.errors import require_range
from rlcap.modeling.policy import Policy


@dataclass
class Update:
    """One update's examples and randomness, and the place for its curves."""

    policy: Policy
    env: CaptionVectorEnv
    batch: Batch
    generator: torch.Generator
    epoch: int = 0
    curves: dict[str, Tensor | float] = field(default_factory=dict)
    varied: dict[str, Tensor] = field(default_factory=dict)
    """For each term of the reward, whether it told any two captions apart."""

    def log(self, tag: str, value: Tensor | float) -> None:
        """Add a point to a TensorBoard curve. A tensor counts as its mean."""
        self.curves[tag] = value.detach().float().mean() if isinstance(value, Tensor) else value

    def collect(self, samples: int, *, greedy: bool = False, temperature: float = 1.0) -> Rollout:
        """Sample captions for the batch through the environment, without dropout."""
        self.policy.eval()
        rollout = roll_out(
            self.policy,
            self.env,
            self.batch,
            samples,
            self.generator,
            greedy=greedy,
            temperature=temperature,
        )
        self.log("reward/sample", rollout.rewards)
        for name, values in rollout.terms.items():
            self.log(f"reward/{name}", values)
            self.varied[name] = (values != (values[:, :1] if samples > 1 else values[:1])).any()
        first = rollout.rewards[:, :1] if rollout.greedy_rewards is None else rollout.greedy_rewards
        self.log("reward/equal_groups", (rollout.rewards == first).all(1))
        is_word = rollout.mask & (rollout.actions != self.env.vocabulary.end)
        self.log("sample/length", is_word.sum(2))
        self.log("sample/entropy", -rollout.log_probs.detach().sum() / rollout.mask.sum())
        return rollout


@dataclass(frozen=True, kw_only=True)
class Trainer(ABC):
    """An algorithm's settings, and its loss. The loop does everything else."""

    needs_warm_start: ClassVar[bool] = True

    epochs: float
    """Passes over the training split, unless `steps` is given."""
    steps: int | None = None
    """The number of updates."""
    min_steps: int = 300
    """Small data gets this many updates, though that is more than `epochs`."""
    batch_size: int
    """Images an update."""
    samples: int
    """Captions an image."""
    learning_rate: float
    """AdamW's peak rate. It rises briefly, holds, and falls to 0 over the second half."""
    weight_decay: float = 0.0
    max_gradient_norm: float = 1.0

    def __post_init__(self) -> None:
        if self.steps is not None:
            require_range("steps", self.steps, 0, whole=True)
        require_range("min_steps", self.min_steps, 0, whole=True)
        for name in ("batch_size", "samples"):
            require_range(name, getattr(self, name), 1, whole=True)
        for name in ("epochs", "learning_rate", "weight_decay"):
            require_range(name, getattr(self, name), 0)
        require_range("max_gradient_norm", self.max_gradient_norm, 1e-6)

    def total_steps(self, examples: int) -> int:
        if self.steps is not None:
            return self.steps
        return max(math.ceil(self.epochs * examples / self.batch_size), self.min_steps)

    @abstractmethod
    def loss(self, update: Update) -> Tensor:
        """The number to descend on."""
