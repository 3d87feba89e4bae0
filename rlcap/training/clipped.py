"""The clipped objective of PPO and GRPO, which lets one rollout serve several updates."""

from abc import abstractmethod
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from rlcap.decoding.rollout import Rollout
from rlcap.errors import require_range
from rlcap.training.reinforce import Reinforcer
from rlcap.training.update import Loss, Update


@dataclass(frozen=True, kw_only=True)
class Clipped(Reinforcer):
    epochs: float = 2
    learning_rate: float = 1.5e-4
    reuse: int = 2
    """Updates a rollout. In the first, every ratio is 1."""
    clip: float = 0.2
    """A word stops gaining once its probability has moved by this share."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("reuse", self.reuse, 1, whole=True)
        require_range("clip", self.clip, 1e-6)

    @property
    def updates_per_batch(self) -> int:
        return self.reuse

    @abstractmethod
    def judge(self, update: Update, rollout: Rollout) -> tuple[Tensor, Tensor | float]:
        """The advantages [examples, samples, time or 1], and any loss of a critic's."""

    def objective(self, update: Update) -> Loss:
        kept = update.memory
        critic_loss: Tensor | float = 0.0
        if kept:
            with torch.set_grad_enabled(not self.holds_policy(update)):
                log_probs = self.score(update.policy, update, kept["actions"])
        else:
            rollout = self.collect(update)
            log_probs, (advantages, critic_loss) = rollout.log_probs, self.judge(update, rollout)
            advantages = self.regularize(update, rollout, advantages).expand_as(log_probs)
            # At one length, the pieces of a batch can be joined, and split anew.
            missing = 0, update.env.max_length - log_probs.shape[2]
            log_probs = F.pad(log_probs, missing)
            kept["actions"] = F.pad(rollout.actions, missing, value=-1)
            kept["log_probs"], kept["advantages"] = log_probs.detach(), F.pad(advantages, missing)

        mask = kept["actions"] >= 0
        ratios = (log_probs - kept["log_probs"]).exp()
        free = ratios * kept["advantages"]
        bounded = ratios.clamp(1 - self.clip, 1 + self.clip) * kept["advantages"]
        update.log("train/clipped", (bounded < free)[mask])
        return Loss(critic_loss - torch.minimum(free, bounded)[mask].sum(), mask.sum())
