"""Carrying a run through its warm start and its training, here or on workers."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from rlcap.data.dataset import Dataset
from rlcap.envs import CaptionVectorEnv
from rlcap.errors import RlcapError
from rlcap.hardware import Hardware
from rlcap.modeling.policy import Policy
from rlcap.rewards.specs import TermSpec, parse_reward
from rlcap.training.job import (
    Job,
    uses_ray,
)
from rlcap.training.learner import Learner
from rlcap.training.loop import Loop
from rlcap.training.outcome import Outcome
from rlcap.training.run import Run

logger = logging.getLogger(__name__)

Learners = Callable[[Job, Policy, CaptionVectorEnv], Learner]


def usual_reward(data: Dataset) -> dict[str, TermSpec]:
    return parse_reward("vqa" if data.features.questions else "cider")


def own_hardware(device: str, precision: str, with_ray: bool) -> Hardware:
    """Beside workers, this process only scores and saves, and takes no GPU from them."""
    if with_ray and device not in ("auto", "cpu", "cuda"):
        raise RlcapError(
            f"Ray places the workers, so device is auto, cpu or cuda, not {device!r}; "
            "choose GPUs with CUDA_VISIBLE_DEVICES"
        )
    return Hardware.choose("cpu" if with_ray else device, precision)


@contextmanager
def open_learners(job: Job, hardware: Hardware) -> Iterator[Learners]:
    if not uses_ray(job.workers, job.ray, job.trainer):
        logger.info(f"Computing on {hardware.device} in {hardware.precision}.")
        yield lambda job, policy, env: Learner(policy, env, job.trainer, hardware, job.seed)
        return
    from rlcap.cluster.learners import learner_on
    from rlcap.cluster.site import open_site

    with open_site(job) as site:
        logger.info(f"Computing on {job.workers} x ({site.gpus:g} GPUs, {site.cpus} CPUs).")
        yield partial(learner_on, site, hardware)


def carry_out(
    run: Run, job: Job, policy: Policy, data: Dataset, env: CaptionVectorEnv, learners: Learners
) -> Outcome:
    logger.info(
        f"Training in {run.folder}: "
        f"{env.data.training_images:,} images, {len(env.vocabulary):,} actions."
    )
    if env.data is not data:
        logger.warning(
            "The reward asks for graphs, so each graph is an example, with its own caption as the "
            f"only reference. {env.data.training_images:,} of {data.training_images:,} training "
            "images have one."
        )
    for term in env.reward.terms:
        logger.info(f"Reward {term.name}: {term.weight:g} x {term.signature}")
    try:
        with run.writing():
            run.record_rewards(job)
            if job.warm_start and not run.checkpoint_path("last").exists():
                _warm_up(run, replace(job, trainer=job.warm_start), policy, data, env, learners)
            return Loop(run, job, learners(job, policy, env)).train()
    except KeyboardInterrupt:
        logger.warning(f"Interrupted. Continue with: rlcap train resume={run.folder}")
        raise


def _warm_up(
    run: Run, job: Job, policy: Policy, data: Dataset, env: CaptionVectorEnv, learners: Learners
) -> None:
    """Train `policy` in an ordinary run of its own, inside `run`, and keep its best weights."""
    reward = usual_reward(data)  # A user's, for brevity say, could prefer the untrained model.
    if job.reward != reward:
        env = CaptionVectorEnv(1, data, reward, "train", env.vocabulary, env.max_length, env.device)
    job = replace(job, warm_start=None, reward=reward, ray=replace(job.ray, reward_actors={}))
    # An untrained decoder's gradients would spoil the encoder, so this reads the stored features.
    job, encoder, policy.image_encoder = replace(job, tune_encoder=0), policy.image_encoder, None
    folder = run.folder / "warm_start"
    warm = Run(folder) if folder.exists() else Run.create(folder, job, data, env.vocabulary)
    with warm.writing():
        Loop(warm, job, learners(job, policy, env)).train()
    warm.load_weights(policy, "best")
    policy.image_encoder = encoder
