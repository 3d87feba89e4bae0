"""A learner whose workers each take part of every batch, and all take the same step."""

import math
from typing import Any

from torch import Tensor

from rlcap.cluster.crew import Crew
from rlcap.cluster.luggage import pack
from rlcap.cluster.site import Site
from rlcap.cluster.worker import to_arrays, to_tensors
from rlcap.envs import CaptionVectorEnv
from rlcap.hardware import Hardware
from rlcap.modeling.policy import Policy
from rlcap.training.checkpoints import Checkpoint
from rlcap.training.job import Job
from rlcap.training.learner import Learner, split_evenly
from rlcap.training.record import Record
from rlcap.training.validation import Captioned


class SpreadLearner(Learner):
    """This process keeps a copy of the policy only to start from and to save.

    An update has two halves. First each worker samples and differentiates alone, so a failure
    there leaves nobody waiting, and is redone. Only then do they sum their gradients and step.
    """

    def __init__(
        self, site: Site, job: Job, policy: Policy, env: CaptionVectorEnv, hardware: Hardware
    ) -> None:
        super().__init__(policy, env, job.trainer, hardware, job.seed)
        self._site, self._job = site, job
        self._crew: Crew | None = None

    @property
    def crew(self) -> Crew:
        """Hired at first use, which comes after any `restore`."""
        if self._crew is None:
            luggage = pack(
                self.env.data,
                policy=self.policy,
                vocabulary=self.policy.vocabulary,
                start=self.start and self.start.state_dict(),
                reward=self._job.reward,
                trainer=self.trainer,
                length=self.env.max_length,
                seed=self.seed,
                device="cuda" if self._site.gpus else "cpu",
                precision=self._job.precision,
            )
            checkpoint = to_arrays(vars(super().checkpoint({})))
            self._crew = Crew(self._site, self._job, luggage, checkpoint)
            self._crew.start()
        return self._crew

    def take(self, number: int) -> Record:
        crew, memory = self.crew, to_arrays(self.memory)
        for _ in crew.attempts(f"update {number + 1}"):
            members = list(crew.members)
            shares = split_evenly(range(self.trainer.batch_size), len(members))
            # With fewer workers, more pieces keep each piece's memory as it was.
            pieces = math.ceil(self.trainer.accumulate * self._job.workers / len(members))
            tasks = zip(members, shares, strict=True)
            answers = crew.ask(
                {w: w.gather.remote(number, rows, pieces, memory) for w, rows in tasks}
            )
            if not all(answers):
                continue
            record = Record.join(Record(**to_tensors(part)) for part, _ in answers)
            summed = list(map(any, zip(*(has for _, has in answers), strict=True)))
            loss = float(record.total), int(record.tokens)
            descents = crew.ask({w: w.descend.remote(number, *loss, summed) for w in members})
            if not all(descents):
                crew.note_broken_exchange([w for w, d in zip(members, descents, strict=True) if d])
            if taken := list(filter(None, descents)):
                record.curves |= {
                    "train/gradient_norm": taken[0].gradient_norm,
                    "train/workers": len(members),
                    "train/communication_seconds": max(d.communication_seconds for d in taken),
                    "train/cpu_seconds_per_update": sum(d.cpu_seconds for d in taken),
                }
                break
        return record

    def caption(self, examples: Tensor) -> Captioned:
        crew = self.crew
        for _ in crew.attempts("validation"):
            shares = split_evenly(range(len(examples)), len(crew.members))
            tasks = zip(crew.members, shares, strict=False)
            answers = crew.ask({w: w.caption.remote(examples[rows].tolist()) for w, rows in tasks})
            if all(answers):
                break
        return Captioned.join([Captioned(**to_tensors(answer)) for answer in answers])

    def checkpoint(self, progress: dict[str, Any]) -> Checkpoint:
        for _ in self.crew.attempts("a checkpoint"):
            if latest := self.crew.checkpoint():
                break
        memory = self.memory  # The workers have only that of the update before.
        self.restore(Checkpoint(**to_tensors(latest)))
        self.memory = memory
        return super().checkpoint(progress)

    def close(self) -> None:
        if self._crew:
            self._crew.dismiss()
