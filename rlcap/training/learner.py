"""One update: from its number to a batch, a loss and a step of the weights."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor

from rlcap.data.features import Batch
from rlcap.data.prefetch import Prefetcher
from rlcap.decoding.fixed_shapes import FixedShapes
from rlcap.envs import CaptionVectorEnv
from rlcap.hardware import Hardware
from rlcap.modeling.policy import Policy
from rlcap.modeling.prefix_tree import PrefixTree
from rlcap.stopwatch import Stopwatch, timed
from rlcap.training.base_learner import BaseLearner, Validated
from rlcap.training.record import Record
from rlcap.training.trainer import Trainer
from rlcap.training.update import Update
from rlcap.training.validation import Captioned, Validation, caption_greedily


class Learner(BaseLearner):
    """Trains a captioning policy in its environment."""

    policy: Policy
    start: Policy | None

    def __init__(
        self, policy: Policy, env: CaptionVectorEnv, trainer: Trainer, hardware: Hardware, seed: int
    ) -> None:
        self.env = env
        self.start = deepcopy(policy).requires_grad_(False) if trainer.needs_start else None
        torch.manual_seed(seed)
        outputs = _first_outputs(
            policy, env.data.batch(env.data.split("train")[:1], hardware.device)
        )
        if critic := trainer.build_critic(outputs.shape[-1], env.max_length):
            critic.to(outputs.device, torch.promote_types(outputs.dtype, torch.float32))
        super().__init__(policy, env.data, trainer, hardware, seed, critic)
        self._fixed = self._prefetcher = None
        if trainer.fixed_shapes:
            self._fixed = FixedShapes(env.max_length)
            self._prefetcher = Prefetcher(env.data.features, hardware.device, policy.needs_regions)

    def take(self, number: int) -> Record:
        rows = range(self.trainer.batch_size)
        return self.descend(self.gather(number, rows, self.trainer.accumulate), number)

    def validator(self, most: int | None = None) -> Callable[[], Validated]:
        validation = Validation(self.env, most)

        def validate() -> Validated:
            captioned = self.caption(validation.examples)
            return Validated(*validation(captioned), captioned.traces)

        return validate

    def gather(self, number: int, rows: range, pieces: int) -> Record:
        """Sum the gradients of some rows of an update's batch."""
        self.optimizer.forget_gradients()
        with Stopwatch(self.hardware.device).running("sampling") as stopwatch:
            record = Record.join(self.work_through(list(self._pieces(number, rows, pieces))))
        for phase, seconds in stopwatch.seconds.items():  # Weighted as a record's other curves are.
            record.curves[f"seconds/{phase}"] = seconds * len(rows) / self.trainer.batch_size
        return record

    def work_through(self, pieces: list[Update]) -> Iterator[Record]:
        while pieces:  # Each holds its features, so it is let go as soon as it is done.
            yield self.differentiate(pieces.pop(0))

    def differentiate(self, piece: Update) -> Record:
        if self._fixed:
            self._fixed.begin_loss()
        with self.hardware.autocast():
            loss = self.trainer.loss(piece)
        if loss.total.requires_grad:
            with timed("backward"):
                loss.total.backward()
        return Record.of(piece, loss)

    def caption(self, examples: Tensor) -> Captioned:
        return caption_greedily(self.policy, self.env, examples, self.hardware)

    def _pieces(self, number: int, rows: range, pieces: int) -> Iterator[Update]:
        noise_seed, dropout_seed = np.random.SeedSequence([self.seed, number]).generate_state(2)
        torch.manual_seed(int(dropout_seed) + rows.start)
        batch_number, size = number // self.trainer.updates_per_batch, self.trainer.batch_size
        parts, device = split_evenly(rows, pieces), self.hardware.device
        for own, batch in zip(parts, self._batches(number, parts), strict=True):
            chosen = slice(own.start, own.stop)
            yield Update(
                self.policy,
                self.env,
                batch,
                torch.Generator().manual_seed(int(noise_seed)),
                epoch=batch_number * size // len(self._examples),
                progress=batch_number * self.trainer.updates_per_batch / max(self.total_steps, 1),
                before=own.start,
                after=size - own.stop,
                critic=self.critic,
                start=self.start,
                fixed=self._fixed,
                memory={name: kept[chosen].to(device) for name, kept in self.memory.items()},
            )

    @timed("data")
    def _batches(self, number: int, parts: Sequence[range]) -> list[Batch]:
        def examples(number: int) -> list[Tensor]:
            whole = self.batch_examples(number // self.trainer.updates_per_batch)
            return [whole[own.start : own.stop] for own in parts]

        if self._prefetcher:
            return self._prefetcher.batches(examples(number), upcoming=examples(number + 1))
        return [self.data.batch(own, self.hardware.device) for own in examples(number)]


@torch.no_grad()
def _first_outputs(policy: Policy, batch: Batch) -> Tensor:
    owners = torch.zeros(1, dtype=torch.long, device=batch.device)
    return PrefixTree(policy.eval(), batch, owners).outputs()


def split_evenly(rows: range, parts: int) -> Sequence[range]:
    """Consecutive parts, and fewer where there are too few rows."""
    parts = min(parts, len(rows))
    return [rows[len(rows) * n // parts : len(rows) * (n + 1) // parts] for n in range(parts)]
