"""Training a policy that writes text: its warm start and its trainer, here or on workers."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Self

from rlcap.commands import starting
from rlcap.commands.request import AUTO, Request, join_rewards
from rlcap.commands.stages import Training
from rlcap.data.dataset import Dataset
from rlcap.envs import CaptionVectorEnv
from rlcap.errors import RlcapError
from rlcap.hardware import Hardware
from rlcap.modeling.policy import Policy
from rlcap.rewards.reward import examples_for
from rlcap.rewards.specs import TermSpec
from rlcap.training.job import Job, target_of, uses_ray
from rlcap.training.learner import Learner
from rlcap.training.loop import Loop
from rlcap.training.outcome import Outcome
from rlcap.training.run import WARM_START, Run
from rlcap.training.run_files import MANIFEST
from rlcap.vision.images import try_images

logger = logging.getLogger(__name__)


class CaptionTraining(Training):
    _learners: Callable[[Job, Policy, CaptionVectorEnv], Learner]

    def __init__(
        self, job: Job, data: Dataset, env: CaptionVectorEnv, policy: Policy, hardware: Hardware
    ) -> None:
        self.job, self.data, self.vocabulary = job, data, env.vocabulary
        self._env, self._policy, self._hardware = env, policy, hardware

    @classmethod
    def new(cls, request: Request) -> Self:
        hardware = _own_hardware(request)
        kind, settings = starting.choose_policy(request)
        tune_encoder, encoder_rate = starting.choose_tuning(request, kind)
        trainer, warm_start = starting.choose_trainers(request, kind, settings)
        whole = starting.choose_data(request, kind)
        vocabulary, min_count = starting.choose_vocabulary(request, kind, settings, whole)
        data = kind.examples_of(whole)
        max_length = starting.choose_max_length(request, data, vocabulary)
        if kind.is_pretrained or tune_encoder:
            _try_photographs(whole)
        for stage in filter(None, (warm_start, trainer)):
            if stage.needs_references:
                data.require_captions(type(stage).__name__, "use scst, grpo or ppo, with init=")
        terms = join_rewards(request.reward, bool(data.features.questions))
        _check_questions(kind, data, terms)
        env = CaptionVectorEnv(1, data, terms, "train", vocabulary, max_length, hardware.device)
        job = Job(
            data=data.source,
            policy={"_target_": target_of(kind), **settings},
            trainer=trainer,
            warm_start=warm_start,
            reward=terms,
            max_length=env.max_length,
            min_count=min_count,
            new_words=request.new_words,
            tune_encoder=tune_encoder,
            encoder_rate=encoder_rate,
            workers=request.workers,
            ray=request.ray,
            **request.job_fields(),
        )
        policy = starting.first_policy(job, kind, data, env)
        env.data.split("val")  # Data that has none is refused.
        return cls(job, data, env, policy, hardware)

    @classmethod
    def resumed(cls, run: Run, job: Job, data: Dataset) -> Self:
        hardware = _own_hardware(job)
        env = CaptionVectorEnv(
            1, data, job.reward, "train", run.vocabulary, job.max_length, hardware.device
        )
        if run.has_saved:
            policy = run.new_policy().to(hardware.device)
        else:
            policy = starting.first_policy(job, run.policy_class(), data, env)
        return cls(job, data, env, policy, hardware)

    @contextmanager
    def computing(self) -> Iterator[None]:
        job, hardware = self.job, self._hardware
        if not uses_ray(job.workers, job.ray, job.trainer):
            logger.info(f"Computing on {hardware.device} in {hardware.precision}.")
            self._learners = lambda job, policy, env: Learner(
                policy, env, job.trainer, hardware, job.seed
            )
            yield
            return
        from rlcap.cluster.learners import learner_on
        from rlcap.cluster.site import open_site

        with open_site(job) as site:
            logger.info(f"Computing on {job.workers} x ({site.gpus:g} GPUs, {site.cpus} CPUs).")
            self._learners = partial(learner_on, site, hardware)
            yield

    def carry_out(self, run: Run) -> Outcome:
        self._announce(run)
        run.record_policy(type(self._policy))
        run.record_rewards(self.job)
        if self.job.warm_start and not run.has_saved:
            self._warm_up(run, replace(self.job, trainer=self.job.warm_start, warm_start=None))
        return Loop(run, self.job, self._learners(self.job, self._policy, self._env)).train()

    def _announce(self, run: Run) -> None:
        env = self._env
        logger.info(
            f"Training in {run.folder}: "
            f"{env.data.training_images:,} images, {len(env.vocabulary):,} actions."
        )
        if env.data is not self.data:
            logger.warning(
                "The reward asks for graphs, so each graph is an example, with its own caption as "
                f"the only reference. {env.data.training_images:,} of "
                f"{self.data.training_images:,} training images have one."
            )
        for term in env.reward.terms:
            logger.info(f"Reward {term.name}: {term.weight:g} x {term.signature}")

    def _warm_up(self, run: Run, job: Job) -> None:
        """Train the policy in an ordinary run inside `run`, and keep its best weights."""
        data, env, policy = self.data, self._env, self._policy
        # A user's reward, for brevity say, could prefer the untrained model.
        reward = join_rewards(AUTO, bool(data.features.questions))
        if job.reward != reward:
            env = CaptionVectorEnv(
                1, data, reward, "train", env.vocabulary, env.max_length, env.device
            )
        # An untrained decoder's gradients would spoil the encoder, so this reads stored features.
        job = replace(job, reward=reward, ray=replace(job.ray, reward_actors={}), tune_encoder=0)
        encoder, policy.image_encoder = policy.image_encoder, None
        folder = run.folder / WARM_START
        has_begun = (folder / MANIFEST).exists()
        warm = Run(folder) if has_begun else Run.create(folder, job, data, env.vocabulary)
        with warm.writing():
            Loop(warm, job, self._learners(job, policy, env)).train()
        warm.load_weights(policy, "best")
        policy.image_encoder = encoder


def _own_hardware(asked: Request | Job) -> Hardware:
    """Beside workers, this process only scores and saves, and takes no GPU from them."""
    with_ray = uses_ray(asked.workers, asked.ray, asked.trainer)
    if with_ray and asked.device not in ("auto", "cpu", "cuda"):
        raise RlcapError(
            f"Ray places the workers, so device is auto, cpu or cuda, not {asked.device!r}; "
            "choose GPUs with CUDA_VISIBLE_DEVICES"
        )
    return Hardware.choose("cpu" if with_ray else asked.device, asked.precision)


def _check_questions(kind: type[Policy], data: Dataset, terms: dict[str, TermSpec]) -> None:
    if kind.reads_text and not data.has_questions and "question" in data.examples[0].columns:
        logger.warning("A record that has captions asks no question, so this trains a captioner.")
    reads_questions = kind.reads_text and data.features.questions
    if examples_for(terms, data).features.questions and not reads_questions:
        raise RlcapError(f"{kind.__name__} reads no questions; policy=m4c does")


def _try_photographs(data: Dataset) -> None:
    """Those of prepared data have been read, but may have moved. A bare folder's have not."""
    if data.open_image:
        try_images(data.open_image, range(len(data.examples) if not data.is_stored else 1))
