"""What the loop needs of whatever it trains: batches, steps of the weights, and checkpoints."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from rlcap.data.dataset import Dataset
from rlcap.hardware import Hardware
from rlcap.stopwatch import Stopwatch
from rlcap.training.checkpoints import Checkpoint
from rlcap.training.critics import Critic
from rlcap.training.optimizer import Optimizer
from rlcap.training.record import Record
from rlcap.training.trainer import Trainer
from rlcap.vision.drawing import Trace


class Validated(NamedTuple):
    figures: dict[str, float]
    """The best checkpoint is that with the highest `reward`."""
    texts: list[str]
    traces: list[Trace]


class BaseLearner(ABC):
    """Takes updates. All randomness in one follows from the seed and the update's number."""

    start: nn.Module | None = None
    """The model as the run began, if the trainer `needs_start`."""

    def __init__(
        self,
        policy: nn.Module,
        data: Dataset,
        trainer: Trainer,
        hardware: Hardware,
        seed: int,
        critic: Critic | None = None,
    ) -> None:
        self.policy, self.data, self.trainer, self.critic = policy, data, trainer, critic
        self.hardware, self.seed = hardware, seed
        self._examples = data.split("train")
        self.total_steps = trainer.total_steps(data.epoch_size)
        self.optimizer = Optimizer(policy, critic, trainer, self.total_steps)
        self.memory: dict[str, Tensor] = {}

    @abstractmethod
    def take(self, number: int) -> Record:
        """Work out an update's gradients, and `descend`."""

    @abstractmethod
    def validator(self, most: int | None = None) -> Callable[[], Validated]:
        """What measures the model on the validation split, or on its first `most` examples."""

    def step(self, number: int) -> Record:
        record = self.take(number)
        self.memory = record.memory if (number + 1) % self.trainer.updates_per_batch else {}
        record.curves["train/loss"] = record.total / record.tokens
        record.curves["train/tokens"] = record.tokens
        record.curves["train/learning_rate"] = self.optimizer.rate(number)
        return record

    def descend(self, record: Record, number: int) -> Record:
        with Stopwatch(self.hardware.device).running("optimizer") as stopwatch:
            norm = self.optimizer.descend(float(record.total), int(record.tokens), number)
        record.curves["seconds/optimizer"] = stopwatch.seconds["optimizer"]
        record.curves["train/gradient_norm"] = norm
        return record

    def batch_examples(self, number: int) -> Tensor:
        """The next stretch of an endless row of shuffled epochs."""
        size, count = self.trainer.batch_size, len(self._examples)
        places = (divmod(place, count) for place in range(number * size, (number + 1) * size))
        return self._examples[[_shuffle(count, self.seed, epoch)[at] for epoch, at in places]]

    def checkpoint(self, progress: dict[str, Any]) -> Checkpoint:
        """All that the next update depends on, apart from `start`."""
        parts = {"critic": self.critic.state_dict() if self.critic else {}, "memory": self.memory}
        rest = {f"{part}/{key}": value for part in parts for key, value in parts[part].items()}
        return Checkpoint(self.policy.state_dict(), progress, self.optimizer.tensors(), rest)

    def restore(self, checkpoint: Checkpoint) -> None:
        parts: dict[str, dict[str, Tensor]] = {"critic": {}, "memory": {}}
        for name, value in checkpoint.learner.items():
            part, key = name.split("/")
            parts[part][key] = value
        self.policy.load_state_dict(checkpoint.weights)
        self.optimizer.restore(checkpoint.optimizer)
        if self.critic:
            self.critic.load_state_dict(parts["critic"])
        self.memory = parts["memory"]

    def close(self) -> None:  # noqa: B027 - Most have none.
        """Let go of any processes."""


@lru_cache(maxsize=2)
def _shuffle(count: int, seed: int, epoch: int) -> list[int]:
    return np.random.default_rng([seed, epoch, 1]).permutation(count).tolist()
