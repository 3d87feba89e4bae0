"""One update: from its number to a batch, a loss and a step of the weights."""

from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from rlcap.envs import CaptionVectorEnv
from rlcap.hardware import Hardware
from rlcap.modeling.policy import Policy
from rlcap.modeling.prefix_tree import PrefixTree
from rlcap.training.optimizer import Optimizer
from rlcap.training.trainer import Trainer
from rlcap.training.update import Update


@dataclass
class Record:
    """The curves of one update, over all pieces of its batch."""

    curves: dict[str, Tensor | float] = field(default_factory=lambda: defaultdict(float))
    varied: dict[str, Tensor] = field(default_factory=dict)

    def add(self, piece: Update, share: float) -> None:
        for tag, value in piece.curves.items():
            self.curves[tag] += share * value
        for name, varied in piece.varied.items():
            self.varied[name] = varied | self.varied.get(name, False)


class Learner:
    """Takes updates. All randomness in one follows from the seed and the update's number."""

    def __init__(
        self, policy: Policy, env: CaptionVectorEnv, trainer: Trainer, hardware: Hardware, seed: int
    ) -> None:
        self.policy, self.env, self.trainer = policy, env, trainer
        self._hardware, self._seed = hardware, seed
        self._examples = env.data.split("train")
        self.total_steps = trainer.total_steps(env.data.training_images)
        self.start = deepcopy(policy).requires_grad_(False) if trainer.needs_start else None
        torch.manual_seed(seed)
        outputs = self._first_outputs()
        self.critic = trainer.build_critic(outputs.shape[-1], env.max_length)
        if self.critic:
            self.critic.to(outputs.device, torch.promote_types(outputs.dtype, torch.float32))
        self.optimizer = Optimizer(policy, self.critic, trainer, self.total_steps)
        self._memories: dict[str, dict[str, Tensor]] = defaultdict(dict)

    def step(self, number: int) -> Record:
        record, totals, tokens = Record(), [], 0
        self.optimizer.forget_gradients()
        for piece in self._pieces(number):
            with self._hardware.autocast():
                loss = self.trainer.loss(piece)
            if loss.total.requires_grad:
                loss.total.backward()
            totals.append(loss.total.detach())
            tokens += int(loss.tokens)
            record.add(piece, len(piece.batch) / self.trainer.batch_size)
        if (number + 1) % self.trainer.updates_per_batch == 0:
            self._memories.clear()
        mean = torch.stack(totals).sum() / tokens
        record.curves["train/gradient_norm"] = self.optimizer.descend(mean, 1 / tokens, number)
        record.curves["train/loss"], record.curves["train/tokens"] = mean, tokens
        record.curves["train/learning_rate"] = self.optimizer.rate(number)
        return record

    def batch_examples(self, number: int) -> Tensor:
        """The next stretch of an endless row of shuffled epochs."""
        size, count = self.trainer.batch_size, len(self._examples)
        places = (divmod(place, count) for place in range(number * size, (number + 1) * size))
        return self._examples[[_shuffle(count, self._seed, epoch)[at] for epoch, at in places]]

    def tensors(self) -> dict[str, Tensor]:
        """The critic, and any rollout that is still in use."""
        parts = {"critic": self.critic.state_dict() if self.critic else {}} | self._memories
        return {f"{part}/{key}": value for part in parts for key, value in parts[part].items()}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for name, value in tensors.items():
            part, key = name.split("/")
            parts[part][key] = value.to(self._hardware.device)
        if self.critic:
            self.critic.load_state_dict(parts.pop("critic"))
        self._memories.update(parts)

    def _pieces(self, number: int) -> Iterator[Update]:
        noise_seed, dropout_seed = np.random.SeedSequence([self._seed, number]).generate_state(2)
        torch.manual_seed(int(dropout_seed))
        batch_number, size = number // self.trainer.updates_per_batch, self.trainer.batch_size
        before = 0
        for examples in self.batch_examples(batch_number).tensor_split(self.trainer.accumulate):
            yield Update(
                self.policy,
                self.env,
                self.env.data.batch(examples, self._hardware.device),
                torch.Generator().manual_seed(int(noise_seed)),
                epoch=batch_number * size // len(self._examples),
                progress=batch_number * self.trainer.updates_per_batch / max(self.total_steps, 1),
                before=before,
                after=size - before - len(examples),
                critic=self.critic,
                start=self.start,
                memory=self._memories[f"from {before}"],
            )
            before += len(examples)

    @torch.no_grad()
    def _first_outputs(self) -> Tensor:
        batch = self.env.data.batch(self._examples[:1], self._hardware.device)
        owners = torch.zeros(1, dtype=torch.long, device=batch.device)
        return PrefixTree(self.policy.eval(), batch, owners).outputs()


@lru_cache(maxsize=2)
def _shuffle(count: int, seed: int, epoch: int) -> list[int]:
    return np.random.default_rng([seed, epoch, 1]).permutation(count).tolist()
