"""What an algorithm gets from the training loop, and what it gives back."""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rlcap.data.features import Batch
from rlcap.decoding.fixed_shapes import FixedShapes
from rlcap.envs import CaptionVectorEnv
from rlcap.modeling.policy import Policy


class Loss(NamedTuple):
    """A sum over tokens, and their number. The loop divides once the whole batch is in."""

    total: Tensor
    tokens: Tensor


@dataclass
class Update:
    """One update's examples and randomness, and the place for its curves.

    With gradient accumulation, `batch` is one piece of the whole batch.
    """

    policy: Policy
    env: CaptionVectorEnv
    batch: Batch
    generator: torch.Generator
    epoch: int = 0
    progress: float = 0.0
    """The share of the run's updates that are done."""
    before: int = 0
    after: int = 0
    """How many examples of the whole batch stand before and after this piece."""
    critic: nn.Module | None = None
    """What the trainer's `build_critic` made."""
    start: Policy | None = None
    """The policy as the run began, if the trainer `needs_start`."""
    fixed: FixedShapes | None = None
    """What writes and scores captions, if the trainer has `fixed_shapes`."""
    memory: dict[str, Tensor] = field(default_factory=dict)
    """What earlier updates on the same batch left for this one, with one row an example."""
    curves: dict[str, Tensor | float] = field(default_factory=dict)
    varied: dict[str, Tensor] = field(default_factory=dict)
    """For each term of the reward, whether it told any two captions apart."""

    def log(self, tag: str, value: Tensor | float) -> None:
        """Add a point to a TensorBoard curve. A tensor counts as its mean."""
        self.curves[tag] = value.detach().float().mean() if isinstance(value, Tensor) else value

    def score(
        self, policy: Policy, owners: Tensor, actions: Tensor, temperature: float = 1.0
    ) -> Tensor:
        """Log-probabilities of given captions of the batch, as `Policy.score` gives them."""
        if self.fixed:
            return self.fixed.score(policy, self.batch, owners, actions, temperature)
        return policy.score(self.batch, owners, actions, temperature)

    def noise(self, *shape: int) -> Tensor:
        """Uniform numbers for captions, [examples, *shape, max_length, 2].

        They are drawn for the whole batch and on the CPU, so that an example gets the same
        however the batch is split, and on any device.
        """
        whole = self.before + len(self.batch) + self.after
        drawn = torch.rand(whole, *shape, self.env.max_length, 2, generator=self.generator)
        return drawn[self.before : whole - self.after].to(self.batch.device)
