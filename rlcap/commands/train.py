"""`rlcap train`: start a run, or continue one."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import torch

from rlcap.data.dataset import Dataset
from rlcap.data.store import DataLike, open_data
from rlcap.envs import CaptionVectorEnv
from rlcap.errors import RlcapError, require_range
from rlcap.folders import PathLike, require_vacant
from rlcap.hardware import Hardware
from rlcap.modeling.policy import Policy
from rlcap.rewards.specs import RewardLike, parse_reward
from rlcap.text.vocabulary import WordVocabulary
from rlcap.training.job import (
    Job,
    TrainerLike,
    build_trainer,
    find_policy,
    target_of,
    with_defaults,
)
from rlcap.training.loop import Loop
from rlcap.training.outcome import Outcome
from rlcap.training.run import UNSAVED, Run

logger = logging.getLogger(__name__)


def train(
    data: DataLike = None,
    *,
    out: PathLike | None = None,
    init: PathLike | None = None,
    policy: str | type[Policy] | None = None,
    policy_settings: Mapping[str, Any] | None = None,
    trainer: TrainerLike = "scst",
    warm_start: TrainerLike | None = "xe",
    reward: RewardLike = "cider",
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
    max_length: int | None = None,
    min_count: int | None = None,
    validate_every: int | None = None,
    checkpoint_every: int | None = None,
) -> Outcome:
    """Train in the new folder `out`. The arguments are the keys of `rlcap train`.

    With `init`, the policy, its vocabulary and its best weights come from that run, and by
    default the data too. Without it, a reinforcement-learning trainer runs `warm_start` first.
    Everything is checked, and the reward is tried, before anything is written.
    """
    folder = Path(out or f"runs/{datetime.now():%Y-%m-%d_%H-%M-%S}").expanduser()
    require_vacant(folder)
    require_range("seed", seed, 0, below=2**63, whole=True)
    trainer = build_trainer(trainer, "trainer")
    warm_start = None if warm_start is None else build_trainer(warm_start, "warm_start")
    hardware, terms = Hardware.choose(device, precision), parse_reward(reward)
    parent = None if init is None else Run(init)
    dataset = parent.open_data(data) if parent else open_data(data)

    if parent:
        if min_count not in (None, parent.config["min_count"]):
            raise RlcapError(f"init= keeps the vocabulary of {init}, so min_count cannot change")
        kind = find_policy(policy) if policy else parent.policy_class()
        if target_of(kind) != parent.policy_target:
            raise RlcapError(f"{init} holds a {parent.policy_target}, not a {target_of(kind)}")
        vocabulary, min_count = parent.vocabulary, parent.config["min_count"]
        policy_settings = {**parent.policy_settings, **(policy_settings or {})}
        max_length = parent.max_length if max_length is None else max_length
    else:
        kind = find_policy(policy or "nic")
        vocabulary = WordVocabulary.build(dataset.training_captions, min_count)
    dataset = kind.examples_of(dataset)
    settings = with_defaults(kind, policy_settings or {}, "policy")
    env = CaptionVectorEnv(1, dataset, terms, "train", vocabulary, max_length, hardware.device)
    job = Job(
        data=dataset.source,
        init=str(parent.folder.resolve()) if parent else None,
        policy={"_target_": target_of(kind), **settings},
        trainer=trainer,
        warm_start=warm_start if trainer.needs_warm_start and not parent else None,
        reward=terms,
        seed=seed,
        device=device,
        precision=precision,
        max_length=env.max_length,
        min_count=min_count,
        validate_every=validate_every,
        checkpoint_every=checkpoint_every,
    )
    model = _first_policy(job, kind, dataset, env)
    dataset.split("val")  # Data that has none is refused while nothing is written yet.
    return _carry_out(
        Run.create(folder, job, dataset, vocabulary), job, model, dataset, env, hardware
    )


def resume(
    run: PathLike,
    *,
    data: DataLike = None,
    reward: RewardLike | None = None,
    device: str | None = None,
    precision: str | None = None,
) -> Outcome:
    """Continue a run exactly where it stopped. This runs the reward code that its config names.

    Give `data` if the data set has moved, and `reward` if it was an object in Python.
    """
    opened = Run(run)
    config = dict(opened.config)
    config.update(device=device or config["device"], precision=precision or config["precision"])
    if reward is not None:
        config["reward"] = parse_reward(reward)
        if config["reward"].keys() != opened.config["reward"].keys():
            raise RlcapError(f"the terms of {run} are: {', '.join(opened.config['reward'])}")
    elif any(t["fn"] is None or UNSAVED in str(t) for t in config["reward"].values()):
        raise RlcapError(f"{run} got its reward in Python; call rlcap.resume(run, reward=...)")
    dataset = open_data(opened.data if data is None else data)
    if dataset.fingerprint != opened.data_fingerprint:
        raise RlcapError(
            f"the data {dataset.source} is not what {run} was trained on; "
            f"to train on it, start a new run with init={run}"
        )
    if dataset.source != opened.data:
        opened.note_moved_data(dataset.source)
    dataset = opened.policy_class().examples_of(dataset)
    job = Job.from_config(config | {"data": dataset.source})
    hardware = Hardware.choose(job.device, job.precision)
    env = CaptionVectorEnv(
        1, dataset, job.reward, "train", opened.vocabulary, job.max_length, hardware.device
    )
    if opened.checkpoint_path("last").exists():
        model = opened.new_policy().to(hardware.device)
    else:
        model = _first_policy(job, opened.policy_class(), dataset, env)
    return _carry_out(opened, job, model, dataset, env, hardware)


def _first_policy(job: Job, kind: type[Policy], data: Dataset, env: CaptionVectorEnv) -> Policy:
    torch.manual_seed(job.seed)
    settings = {name: value for name, value in job.policy.items() if name != "_target_"}
    policy = kind(env.vocabulary, data.features.sizes, **settings)
    if job.init:
        Run(job.init).load_weights(policy, "best")
    else:
        policy.calibrate(data)
    return policy.to(env.device)


def _carry_out(
    run: Run, job: Job, policy: Policy, data: Dataset, env: CaptionVectorEnv, hardware: Hardware
) -> Outcome:
    logger.info(
        f"Training in {run.folder} on {hardware.device} in {hardware.precision}: "
        f"{env.data.training_images:,} images, {len(run.vocabulary.words):,} words."
    )
    for term in env.reward.terms:
        logger.info(f"Reward {term.name}: {term.weight:g} x {term.signature}")
    try:
        with run.writing():
            run.record_rewards(job)
            if job.warm_start and not run.checkpoint_path("last").exists():
                _warm_up(run, replace(job, trainer=job.warm_start), policy, data, env, hardware)
            return Loop(run, job, policy, env, hardware).train()
    except KeyboardInterrupt:
        logger.warning(f"Interrupted. Continue with: rlcap train resume={run.folder}")
        raise


def _warm_up(
    run: Run, job: Job, policy: Policy, data: Dataset, env: CaptionVectorEnv, hardware: Hardware
) -> None:
    """Train `policy` in an ordinary run of its own, inside `run`, and keep its best weights."""
    # CIDEr judges it. A user's reward, for brevity say, could prefer the untrained model.
    reward = parse_reward("cider")
    if job.reward != reward:
        env = CaptionVectorEnv(1, data, reward, "train", env.vocabulary, env.max_length, env.device)
    job, folder = replace(job, warm_start=None, reward=reward), run.folder / "warm_start"
    warm = Run(folder) if folder.exists() else Run.create(folder, job, data, run.vocabulary)
    with warm.writing():
        Loop(warm, job, policy, env, hardware).train()
    warm.load_weights(policy, "best")
