"""Self-critical sequence training (Rennie et al. 2017; leave-one-out baseline: Luo 2020)."""

from dataclasses import dataclass

from torch import Tensor

from rlcap.errors import RlcapError, require_range
from rlcap.training.trainer import Trainer, Update


@dataclass(frozen=True, kw_only=True)
class SCST(Trainer):
    """REINFORCE, with a baseline from the policy's other captions of the same image."""

    epochs: float = 4
    batch_size: int = 32
    samples: int = 5
    learning_rate: float = 2.5e-4
    baseline: str = "leave_one_out"
    """`leave_one_out`: the mean reward of the other samples. `greedy`: the greedy caption's."""
    temperature: float = 0.5
    """Below 1, samples resemble the greedy captions that are used in the end."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("temperature", self.temperature, 0.01)
        if self.baseline not in ("leave_one_out", "greedy"):
            raise RlcapError(f"baseline must be leave_one_out or greedy, not {self.baseline!r}")
        if self.baseline == "leave_one_out" and self.samples < 2:
            raise RlcapError(
                f"baseline=leave_one_out needs at least 2 samples, not samples={self.samples}; "
                "raise trainer.samples or set trainer.baseline=greedy"
            )

    def loss(self, update: Update) -> Tensor:
        greedy = self.baseline == "greedy"
        rollout = update.collect(self.samples, greedy=greedy, temperature=self.temperature)
        rewards = rollout.rewards
        if rollout.greedy_rewards is not None:
            advantages = rewards - rollout.greedy_rewards
        else:
            # r_i less the mean of the others, in a form that is exactly 0 for equal rewards.
            advantages = (rewards[:, :, None] - rewards[:, None]).sum(2) / (self.samples - 1)
        update.log("reward/baseline", rewards - advantages)
        update.log("reward/advantage", advantages.abs())
        return -(advantages[:, :, None] * rollout.log_probs).sum() / rollout.mask.sum()
