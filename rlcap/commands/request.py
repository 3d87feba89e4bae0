"""What `train` was asked for, checked as far as that can be done without the data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rlcap.data.store import DataLike
from rlcap.errors import RlcapError, require_range
from rlcap.rewards.specs import RewardLike, TermSpec, parse_reward
from rlcap.training.job import PolicyLike
from rlcap.training.run import Run
from rlcap.training.spread import RaySettings
from rlcap.training.trainer import Trainer

Rewards = RewardLike | list[RewardLike]

AUTO = "auto"
"""The reward that suits the data: `cider`, or `vqa` for answers."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `train`. What is None is left to the data, the policy or the parent."""

    data: DataLike
    parent: Run | None
    policy: PolicyLike | None
    policy_settings: Mapping[str, Any]
    trainer: Trainer
    warm_start: Trainer | None
    reward: Rewards
    seed: int
    device: str
    precision: str
    max_length: int | None
    min_count: int | None
    new_words: bool
    tune_encoder: int | None
    encoder_rate: float | None
    validate_every: int | None
    checkpoint_every: int | None
    workers: int
    ray: RaySettings

    def __post_init__(self) -> None:
        require_range("seed", self.seed, 0, below=2**63, whole=True)
        if self.new_words not in (True, False):
            raise RlcapError(f"new_words must be true or false, not {self.new_words!r}")
        join_rewards(self.reward, for_answers=False)

    def job_fields(self) -> dict[str, Any]:
        """Those that every kind of run takes as they were given."""
        names = "seed", "device", "precision", "validate_every", "checkpoint_every"
        init = str(self.parent.folder.resolve()) if self.parent else None
        return {"init": init} | {name: getattr(self, name) for name in names}


def join_rewards(rewards: Rewards, for_answers: bool) -> dict[str, TermSpec]:
    """The terms of one reward, or of a list of them."""
    terms: dict[str, Any] = {}
    for reward in rewards if isinstance(rewards, list) else [rewards]:
        if reward == AUTO:
            reward = "vqa" if for_answers else "cider"
        # Terms are checked together, since those of one part may all have weight 0.
        terms |= reward if isinstance(reward, Mapping) else parse_reward(reward)
    return parse_reward(terms)
