"""A learner whose updates are iterations of RLlib's PPO."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.utils.metrics import LEARNER_RESULTS

from rlcap.cluster.errors import after_losing, plain_errors
from rlcap.cluster.luggage import pack
from rlcap.cluster.rllib_algorithm import build_algorithm
from rlcap.cluster.rllib_runner import CaptionRunner, Report
from rlcap.cluster.site import Site
from rlcap.envs import CaptionVectorEnv
from rlcap.hardware import Hardware
from rlcap.modeling.policy import Policy
from rlcap.training.job import Job
from rlcap.training.learner import Learner
from rlcap.training.record import Record
from rlcap.training.rllib import RLlibPPO

logger = logging.getLogger(__name__)


class RLlibLearner(Learner):
    """RLlib trains this learner's own policy and critic, so it validates and saves as any other."""

    trainer: RLlibPPO

    def __init__(
        self, site: Site, job: Job, policy: Policy, env: CaptionVectorEnv, hardware: Hardware
    ) -> None:
        super().__init__(policy, env, job.trainer, hardware, job.seed)
        self._site, self._job = site, job
        self._algorithm: Any = None
        if site.gpus:
            logger.warning("trainer=rllib computes on CPUs, and leaves the GPUs idle.")

    def take(self, number: int) -> Record:
        examples, seed = self.batch_examples(number).tolist(), self.seed
        with plain_errors(after_losing("an env runner was lost")):
            if self._algorithm is None:  # At first use, which comes after any `restore`.
                self._start()
            self._algorithm.learner_group.foreach_learner(lambda own: own.aim(self, number))
            self._ask(lambda runner: runner.assign(examples, seed, number))
            learned = self._algorithm.train()[LEARNER_RESULTS][DEFAULT_MODULE_ID]
            return self._record(self._ask(lambda runner: runner.report()), learned)

    def close(self) -> None:
        if self._algorithm:
            self._algorithm.stop()

    def _start(self) -> None:
        env, job, code, cpus = self.env, self._job, self._site.code, self._site.cpus
        luggage = pack(
            env.data, reward=job.reward, vocabulary=env.vocabulary, max_length=env.max_length
        )
        self._algorithm = build_algorithm(self, self.trainer, job.workers, cpus)
        self._ask(lambda runner: runner.load(code, luggage, cpus))

    def _ask(self, question: Callable[[CaptionRunner], Any]) -> list[Any]:
        return self._algorithm.env_runner_group.foreach_env_runner(question)

    def _record(self, reports: list[Report], learned: dict[str, Any]) -> Record:
        rewards = np.concatenate([report.rewards for report in reports])
        actions = np.concatenate([report.actions for report in reports])
        tokens, mean = int((actions >= 0).sum()), float(rewards.mean())
        record = Record(float(learned["total_loss"]) * tokens, tokens)
        record.curves |= {
            "reward/sample": mean,
            "reward/baseline": float(learned["value"]) + mean * self.trainer.is_relative,
            "sample/length": (tokens - (actions == self.env.vocabulary.end).sum()) / len(actions),
            "sample/entropy": float(learned["entropy"]),
            "train/critic_loss": float(learned["vf_loss"]),
            "train/gradient_norm": float(learned["gradient_norm"]),
            "train/cpu_seconds_per_update": sum(report.cpu_seconds for report in reports),
        }
        # With one caption an image, they are compared across the batch.
        group = self.trainer.samples if self.trainer.samples > 1 else len(rewards)
        for name in reports[0].terms:
            values = np.concatenate([report.terms[name] for report in reports]).reshape(-1, group)
            record.curves[f"reward/{name}"] = float(values.mean())
            record.varied[name] = torch.tensor((values != values[:, :1]).any())
        return record
