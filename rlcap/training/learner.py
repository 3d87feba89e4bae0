"""One update: from its number to a batch, a loss and a step of the weights."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlcap.envs import CaptionVectorEnv
from rlcap.hardware import Hardware
from rlcap.modeling.policy import Policy
from rlcap.modeling.prefix_tree import PrefixTree
from rlcap.training.checkpoints import Checkpoint
from rlcap.training.optimizer import Optimizer
from rlcap.training.record import Record
from rlcap.training.trainer import Trainer
from rlcap.training.update import Update
from rlcap.training.validation import Captioned, caption_greedily


class Learner:
    """Takes updates. All randomness in one follows from the seed and the update's number."""

    def __init__(
        self, policy: Policy, env: CaptionVectorEnv, trainer: Trainer, hardware: Hardware, seed: int
    ) -> None:
        self.policy, self.env, self.trainer = policy, env, trainer
        self.hardware, self.seed = hardware, seed
        self._examples = env.data.split("train")
        self.total_steps = trainer.total_steps(env.data.epoch_size)
        self.start = deepcopy(policy).requires_grad_(False) if trainer.needs_start else None
        torch.manual_seed(seed)
        outputs = self._first_outputs()
        self.critic = trainer.build_critic(outputs.shape[-1], env.max_length)
        if self.critic:
            self.critic.to(outputs.device, torch.promote_types(outputs.dtype, torch.float32))
        self.optimizer = Optimizer(policy, self.critic, trainer, self.total_steps)
        self.memory: dict[str, Tensor] = {}

    def step(self, number: int) -> Record:
        record = self.take(number)
        self.memory = record.memory if (number + 1) % self.trainer.updates_per_batch else {}
        record.curves["train/loss"] = record.total / record.tokens
        record.curves["train/tokens"] = record.tokens
        record.curves["train/learning_rate"] = self.optimizer.rate(number)
        return record

    def take(self, number: int) -> Record:
        record = self.gather(number, range(self.trainer.batch_size), self.trainer.accumulate)
        norm = self.optimizer.descend(float(record.total), int(record.tokens), number)
        record.curves["train/gradient_norm"] = norm
        return record

    def gather(self, number: int, rows: range, pieces: int) -> Record:
        """Sum the gradients of some rows of an update's batch."""
        self.optimizer.forget_gradients()
        return Record.join(self.work_through(list(self._pieces(number, rows, pieces))))

    def work_through(self, pieces: list[Update]) -> Iterator[Record]:
        while pieces:  # Each holds its features, so it is let go as soon as it is done.
            yield self.differentiate(pieces.pop(0))

    def differentiate(self, piece: Update) -> Record:
        with self.hardware.autocast():
            loss = self.trainer.loss(piece)
        if loss.total.requires_grad:
            loss.total.backward()
        return Record.of(piece, loss)

    def caption(self, examples: Tensor) -> Captioned:
        return caption_greedily(self.policy, self.env, examples, self.hardware)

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

    def close(self) -> None:
        """Let go of any processes."""

    def _pieces(self, number: int, rows: range, pieces: int) -> Iterator[Update]:
        noise_seed, dropout_seed = np.random.SeedSequence([self.seed, number]).generate_state(2)
        torch.manual_seed(int(dropout_seed) + rows.start)
        batch_number, size = number // self.trainer.updates_per_batch, self.trainer.batch_size
        examples, device = self.batch_examples(batch_number), self.hardware.device
        for own in split_evenly(rows, pieces):
            chosen = slice(own.start, own.stop)
            yield Update(
                self.policy,
                self.env,
                self.env.data.batch(examples[chosen], device),
                torch.Generator().manual_seed(int(noise_seed)),
                epoch=batch_number * size // len(self._examples),
                progress=batch_number * self.trainer.updates_per_batch / max(self.total_steps, 1),
                before=own.start,
                after=size - own.stop,
                critic=self.critic,
                start=self.start,
                memory={name: kept[chosen].to(device) for name, kept in self.memory.items()},
            )

    @torch.no_grad()
    def _first_outputs(self) -> Tensor:
        batch = self.env.data.batch(self._examples[:1], self.hardware.device)
        owners = torch.zeros(1, dtype=torch.long, device=batch.device)
        return PrefixTree(self.policy.eval(), batch, owners).outputs()


def split_evenly(rows: range, parts: int) -> Sequence[range]:
    """Consecutive parts, and fewer where there are too few rows."""
    parts = min(parts, len(rows))
    return [rows[len(rows) * n // parts : len(rows) * (n + 1) // parts] for n in range(parts)]


@lru_cache(maxsize=2)
def _shuffle(count: int, seed: int, epoch: int) -> list[int]:
    return np.random.default_rng([seed, epoch, 1]).permutation(count).tolist()
