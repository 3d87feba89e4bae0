"""Self-critical sequence training (Rennie et al. 2017; leave-one-out baseline: Luo 2020)."""

from dataclasses import dataclass

from rlcap.errors import RlcapError
from rlcap.training.reinforce import Reinforcer, above_the_others
from rlcap.training.update import Loss, Update


@dataclass(frozen=True, kw_only=True)
class SCST(Reinforcer):
    """REINFORCE, with a baseline from the policy's other captions of the same image."""

    baseline: str = "leave_one_out"
    """`leave_one_out`: the mean reward of the other samples. `greedy`: the greedy caption's."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.baseline not in ("leave_one_out", "greedy"):
            raise RlcapError(f"baseline must be leave_one_out or greedy, not {self.baseline!r}")
        if self.baseline == "leave_one_out" and self.samples < 2:
            raise RlcapError(
                f"baseline=leave_one_out needs at least 2 samples, not samples={self.samples}; "
                "raise trainer.samples or set trainer.baseline=greedy"
            )

    def objective(self, update: Update) -> Loss:
        rollout = self.collect(update, greedy=self.baseline == "greedy")
        if rollout.greedy_rewards is None:
            advantages = above_the_others(rollout.rewards)
        else:
            advantages = rollout.rewards - rollout.greedy_rewards
        update.log("reward/baseline", rollout.rewards - advantages)
        return self.reinforce(update, rollout, advantages[:, :, None])
