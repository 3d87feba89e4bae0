"""One update: from its number to a batch, a loss and a step of the weights."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from rlcap.envs import CaptionVectorEnv
from rlcap.hardware import Hardware
from rlcap.modeling.policy import Policy
from rlcap.training.optimizer import Optimizer
from rlcap.training.trainer import Trainer, Update


class Learner:
    """Takes updates. All randomness in one follows from the seed and the update's number."""

    def __init__(
        self, policy: Policy, env: CaptionVectorEnv, trainer: Trainer, hardware: Hardware, seed: int
    ) -> None:
        self.policy, self.env, self.trainer = policy, env, trainer
        self._hardware, self._seed = hardware, seed
        self._examples = env.data.split("train")
        self.total_steps = trainer.total_steps(len(self._examples))
        self.optimizer = Optimizer(policy, trainer, self.total_steps)

    def step(self, number: int) -> Update:
        noise_seed, dropout_seed = np.random.SeedSequence([self._seed, number]).generate_state(2)
        torch.manual_seed(int(dropout_seed))
        batch = self.env.data.batch(self.batch_examples(number), self._hardware.device)
        generator = torch.Generator().manual_seed(int(noise_seed))
        epoch = number * len(batch) // len(self._examples)
        update = Update(self.policy, self.env, batch, generator, epoch)
        with self._hardware.autocast():
            loss = self.trainer.loss(update)
        update.log("train/gradient_norm", self.optimizer.descend(loss, number))
        update.log("train/loss", loss)
        update.log("train/learning_rate", self.optimizer.rate(number))
        return update

    def batch_examples(self, number: int) -> Tensor:
        """The next stretch of an endless row of shuffled epochs."""
        size, count = self.trainer.batch_size, len(self._examples)
        places = (divmod(place, count) for place in range(number * size, (number + 1) * size))
        return self._examples[[_shuffle(count, self._seed, epoch)[at] for epoch, at in places]]


@lru_cache(maxsize=2)
def _shuffle(count: int, seed: int, epoch: int) -> list[int]:
    return np.random.default_rng([seed, epoch, 1]).permutation(count).tolist()
