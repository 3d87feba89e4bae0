"""Group relative policy optimisation (Shao et al. 2024)."""

from dataclasses import dataclass

from torch import Tensor

from rlcap.decoding.rollout import Rollout
from rlcap.errors import RlcapError
from rlcap.training.clipped import Clipped
from rlcap.training.reinforce import centred, standard_scores
from rlcap.training.update import Update


@dataclass(frozen=True, kw_only=True)
class GRPO(Clipped):
    """A caption's advantage is its reward's standard score among its image's samples.

    That is biased by design: it weighs each image by one over its rewards' spread.
    """

    normalize: bool = True
    """Divide by the standard deviation. Without that, the gradient points where SCST's does."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.samples < 2:
            raise RlcapError(
                f"samples={self.samples} leaves GRPO no group to compare; give 2 or more"
            )

    def judge(self, update: Update, rollout: Rollout) -> tuple[Tensor, float]:
        rewards = rollout.rewards
        update.log("reward/baseline", rewards)
        advantages = standard_scores(rewards) if self.normalize else centred(rewards)
        return advantages[:, :, None], 0.0
