"""The settings of RLlib's PPO. Nothing here imports Ray; `rlcap.cluster` runs it."""

from dataclasses import dataclass
from typing import ClassVar

from rlcap.errors import RlcapError
from rlcap.policies.nic import NIC
from rlcap.training.job import Job, target_of
from rlcap.training.ppo import PPO


@dataclass(frozen=True, kw_only=True)
class RLlibPPO(PPO):
    """An update is one RLlib iteration: a rollout, and `reuse` steps on RLlib's loss."""

    needs_ray: ClassVar[bool] = True

    min_steps: int = 150
    """As many rollouts as `PPO` takes."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("accumulate", "kl", "cross_entropy", "normalize_terms", "fixed_shapes"):
            if getattr(self, name) != getattr(PPO, name):
                raise _unsupported(f"{name}={getattr(self, name)}")

    @property
    def updates_per_batch(self) -> int:
        return 1

    @property
    def is_relative(self) -> bool:
        """Whether RLlib gets each reward less the mean of its image's other captions."""
        return self.critic_hint and self.samples > 1

    def check_job(self, job: Job) -> None:
        if job.warm_start is self:
            raise RlcapError("RLlib only fine-tunes: give it as trainer, not as warm_start")
        if job.policy["_target_"] != target_of(NIC):
            raise _unsupported(f"the policy {job.policy['_target_']}", "which trains only NIC")
        if job.tune_encoder:
            raise _unsupported("tune_encoder", "whose observations are stored features")
        if job.ray.reward_actors:
            raise _unsupported("ray.reward_actors", "whose env runners compute the reward")
        for_gpus = {
            f"device={job.device}": job.device not in ("auto", "cpu"),
            "precision=bf16": job.precision == "bf16",
            "ray.gpus_per_worker": job.ray.gpus_per_worker != 1,
        }
        for setting, is_given in for_gpus.items():
            if is_given:
                raise _unsupported(setting, "which computes on CPUs in fp32")


def _unsupported(what: str, why: str = "which lacks it") -> RlcapError:
    return RlcapError(f"{what} does not work with trainer=rllib, {why}; use trainer=ppo")
