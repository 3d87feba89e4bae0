"""`rlcap train`: start a run, or continue one."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from rlcap.allocator import collection_paused, keep_freed_memory
from rlcap.commands.request import AUTO, Request, Rewards, join_rewards
from rlcap.commands.stages import Training, resumable
from rlcap.commands.train_captions import CaptionTraining
from rlcap.commands.train_graphs import GraphTraining
from rlcap.data.store import DataLike, open_data
from rlcap.errors import RlcapError
from rlcap.folders import PathLike
from rlcap.rewards.specs import TermSpec
from rlcap.training.graph_run import open_run
from rlcap.training.interrupts import prompt_interrupts
from rlcap.training.job import (
    Job,
    PolicyLike,
    TrainerLike,
    build_ray_settings,
    build_trainer,
    is_imp,
)
from rlcap.training.locking import require_unclaimed
from rlcap.training.outcome import Outcome
from rlcap.training.run import Run
from rlcap.training.run_files import CONFIG, damaged
from rlcap.training.trust import allow, require_allowed


def train(
    data: DataLike = None,
    *,
    out: PathLike | None = None,
    init: PathLike | None = None,
    policy: PolicyLike | None = None,
    policy_settings: Mapping[str, Any] | None = None,
    trainer: TrainerLike = "scst",
    warm_start: TrainerLike | None = "xe",
    reward: Rewards | None = None,
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
    max_length: int | None = None,
    min_count: int | None = None,
    new_words: bool = False,
    tune_encoder: int | None = None,
    encoder_rate: float | None = None,
    validate_every: int | None = None,
    checkpoint_every: int | None = None,
    workers: int = 1,
    ray: Mapping[str, Any] | None = None,
) -> Outcome:
    """Train in the new folder `out`. The arguments are the keys of `rlcap train`.

    With `init`, the policy, its vocabulary and its best weights come from that run, and by
    default the data too. Without it, a reinforcement-learning trainer runs `warm_start` first.
    The reward is by default `auto`: `cider`, or `vqa` for answers. A list of rewards is their sum.
    Everything is checked, and the reward is tried, before anything is written.
    """
    folder = Path(out or f"runs/{datetime.now():%Y-%m-%d_%H-%M-%S}").expanduser()
    require_unclaimed(folder)
    keep_freed_memory()
    request = Request(
        data=data,
        parent=None if init is None else Run(init, policy),
        policy=policy,
        policy_settings=policy_settings or {},
        trainer=build_trainer(trainer, "trainer"),
        warm_start=None if warm_start is None else build_trainer(warm_start, "warm_start"),
        reward=AUTO if reward is None else reward,
        seed=seed,
        device=device,
        precision=precision,
        max_length=max_length,
        min_count=min_count,
        new_words=new_words,
        tune_encoder=tune_encoder,
        encoder_rate=encoder_rate,
        validate_every=validate_every,
        checkpoint_every=checkpoint_every,
        workers=workers,
        ray=build_ray_settings(ray),
    )
    with collection_paused():
        training = _training_of(policy, request.parent).new(request)
    with training.computing():
        run = Run.create(folder, training.job, training.data, training.vocabulary)
        with resumable(run), run.writing():
            return training.carry_out(run)


def resume(
    run: PathLike,
    *,
    data: DataLike = None,
    init: PathLike | None = None,
    reward: Rewards | None = None,
    device: str | None = None,
    precision: str | None = None,
    workers: int | None = None,
    ray: Mapping[str, Any] | None = None,
    trust: bool = False,
) -> Outcome:
    """Continue a run exactly where it stopped.

    Give `data` or `init` if it has moved, and `reward` if it was an object in Python. Neither
    `workers` nor `ray` changes what is learned, except with RLlib. A config that names code or a
    server needs `trust`, unless this user started the run or has trusted it before.
    """
    if trust not in (True, False):
        raise RlcapError(f"trust must be true or false, not {trust!r}")
    opened = open_run(run)
    keep_freed_memory()
    changes: dict[str, Any] = {"device": device, "precision": precision, "workers": workers}
    changes["reward"] = _same_terms(opened, reward)
    changes["ray"] = {**(opened.config.get("ray") or {}), **(ray or {})}
    if not trust:
        replaced = ["reward"] * (reward is not None) + ["ray"] * ("address" in (ray or {}))
        require_allowed(opened.folder, opened.identity, opened.config, replaced)
    with opened.writing(), resumable(opened):
        if trust:
            allow(opened.folder, opened.identity, opened.config)
        opened.named_policy = opened.policy_target
        dataset = opened.find_data() if data is None else open_data(data)
        if not opened.was_trained_on(dataset):
            raise RlcapError(
                f"the data {dataset.source} is not what {run} was trained on; "
                f"to train on it, start a new run with init={run}"
            )
        job = _job(opened, changes | {"data": dataset.source, "init": _init(opened, init)})
        opened.record_places(job)
        training = _training_of(None, opened).resumed(opened, job, opened.examples_of(dataset))
        with training.computing(), prompt_interrupts():  # Ray, as it starts, takes SIGTERM over.
            return training.carry_out(opened)


def _training_of(policy: PolicyLike | None, run: Run | None) -> type[Training]:
    predicts_graphs = is_imp(policy) if policy else run and run.predicts_graphs
    return GraphTraining if predicts_graphs else CaptionTraining


def _same_terms(run: Run, reward: Rewards | None) -> dict[str, TermSpec] | None:
    if reward is None:
        if run.has_reward_from_python:
            raise RlcapError(
                f"{run.folder} got its reward in Python; call rlcap.resume(run, reward=...)"
            )
        return None
    if (terms := join_rewards(reward, run.answers_questions)).keys() != run.config["reward"].keys():
        raise RlcapError(f"the terms of {run.folder} are: {', '.join(run.config['reward'])}")
    return terms


def _init(run: Run, given: PathLike | None) -> str | None:
    if run.config.get("init") and not run.has_saved:
        return run.find_init(given)
    if given:
        raise RlcapError(
            f"{run.folder} needs no other run now, and init cannot change; leave it out"
        )
    return None


def _job(run: Run, changes: Mapping[str, Any]) -> Job:
    """The run's job, with those of `changes` that are not None."""
    try:
        return Job.from_config(run.config | {k: v for k, v in changes.items() if v is not None})
    except (KeyError, TypeError) as error:
        raise damaged(run.folder / CONFIG, repr(error)) from error
