"""`rlcap train`: start a run, or continue one."""

import logging
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from rlcap.commands import train_graphs
from rlcap.commands.stages import carry_out, open_learners, own_hardware, usual_reward
from rlcap.commands.starting import blocks_to_tune, choose_policy, first_policy
from rlcap.data.dataset import SIGNS, Dataset
from rlcap.data.store import DataLike, open_data
from rlcap.envs import CaptionVectorEnv
from rlcap.envs.batched import natural_length
from rlcap.errors import RlcapError, require_range
from rlcap.folders import PathLike, require_vacant
from rlcap.rewards.reward import examples_for
from rlcap.rewards.specs import RewardLike, parse_reward
from rlcap.training.graph_run import GraphRun, open_run
from rlcap.training.job import (
    Job,
    PolicyLike,
    TrainerLike,
    build_ray_settings,
    build_trainer,
    is_imp,
    target_of,
    uses_ray,
)
from rlcap.training.outcome import Outcome
from rlcap.training.run import UNSAVED, Run
from rlcap.training.spread import RaySettings
from rlcap.training.transfer import vocabulary_for
from rlcap.vision.images import try_images

logger = logging.getLogger(__name__)


def train(
    data: DataLike = None,
    *,
    out: PathLike | None = None,
    init: PathLike | None = None,
    policy: PolicyLike | None = None,
    policy_settings: Mapping[str, Any] | None = None,
    trainer: TrainerLike = "scst",
    warm_start: TrainerLike | None = "xe",
    reward: RewardLike | None = None,
    more_terms: Mapping[str, Any] | None = None,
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
    The reward is by default `cider`, or `vqa` for answers, and `more_terms` join it.
    Everything is checked, and the reward is tried, before anything is written.
    """
    folder = Path(out or f"runs/{datetime.now():%Y-%m-%d_%H-%M-%S}").expanduser()
    require_vacant(folder)
    require_range("seed", seed, 0, below=2**63, whole=True)
    trainer = build_trainer(trainer, "trainer")
    warm_start = None if warm_start is None else build_trainer(warm_start, "warm_start")
    terms, spread = None if reward is None else parse_reward(reward), build_ray_settings(ray)
    added = parse_reward(more_terms) if more_terms else {}
    hardware = own_hardware(device, precision, uses_ray(workers, spread, trainer))
    parent = None if init is None else Run(init, policy)
    if is_imp(policy) or (parent and parent.predicts_graphs and not policy):
        for_captions = {
            "reward": terms or added,
            "max_length": max_length,
            "min_count": min_count,
            "new_words": new_words,
            "tune_encoder": tune_encoder,
            "warm_start": warm_start and warm_start.given,
            "workers": workers != 1 or spread != RaySettings(),
        }
        if unused := [name for name, value in for_captions.items() if value]:
            raise RlcapError(f"IMP takes no {unused[0]}")
        rest = {"seed": seed, "device": device, "precision": precision}
        rest |= {"validate_every": validate_every, "checkpoint_every": checkpoint_every}
        return train_graphs.start(folder, data, init, policy_settings or {}, trainer, rest)
    kind, settings = choose_policy(policy, policy_settings or {}, parent)
    tune_encoder = blocks_to_tune(tune_encoder, kind, parent)
    if encoder_rate is None:
        encoder_rate = parent.config["encoder_rate"] if parent and parent.tuned_blocks else 1e-5
    elif not tune_encoder:
        raise RlcapError("encoder_rate goes with tune_encoder, the number of blocks to train")
    if new_words not in (True, False):
        raise RlcapError(f"new_words must be true or false, not {new_words!r}")
    is_wanted = warm_start and (warm_start.given or not kind.is_pretrained)
    if not is_wanted or parent or not trainer.needs_warm_start:
        warm_start = None
    defaults = kind.trainer_defaults(settings)
    trainer, warm_start = (
        trainer.with_defaults(defaults),
        warm_start and warm_start.with_defaults(defaults),
    )

    usual_data = SIGNS if kind.reads_text else None
    dataset = parent.open_data(data) if parent else open_data(usual_data if data is None else data)
    if dataset.features.graphs and not kind.needs_graphs:  # The run could not say so again.
        raise RlcapError(f"{kind.__name__} reads no graphs; give it the data without per_graph()")
    vocabulary = kind.own_vocabulary(settings)
    if vocabulary and (new_words or min_count is not None):
        raise RlcapError(
            f"{kind.__name__} brings its vocabulary; leave out min_count and new_words"
        )
    if parent:
        if not new_words and min_count not in (None, parent.config["min_count"]):
            raise RlcapError(f"init= keeps the vocabulary of {init}, so min_count cannot change")
        min_count = parent.config["min_count"] if min_count is None else min_count
    whole, dataset = dataset, kind.examples_of(dataset)
    vocabulary = vocabulary or vocabulary_for(
        dataset if kind.reads_text else whole,
        kind.reads_text,
        parent.vocabulary if parent else None,
        new_words,
        min_count,
    )
    if parent and max_length is None:
        max_length = parent.max_length
        if dataset.has_captions and dataset.fingerprint != parent.data_fingerprint:
            max_length = max(max_length, natural_length(dataset, vocabulary))
    if kind.is_pretrained or tune_encoder:
        _try_photographs(whole)
    for stage in filter(None, (warm_start, trainer)):
        if stage.needs_references:
            dataset.require_captions(type(stage).__name__, "use scst, grpo or ppo, with init=")
    terms = (terms or usual_reward(dataset)) | added
    if kind.reads_text and not dataset.has_questions and "question" in dataset.examples[0].columns:
        logger.warning("A record that has captions asks no question, so this trains a captioner.")
    if examples_for(terms, dataset).features.questions and not (
        kind.reads_text and dataset.features.questions
    ):
        raise RlcapError(f"{kind.__name__} reads no questions; policy=m4c does")
    env = CaptionVectorEnv(1, dataset, terms, "train", vocabulary, max_length, hardware.device)
    job = Job(
        data=dataset.source,
        init=str(parent.folder.resolve()) if parent else None,
        policy={"_target_": target_of(kind), **settings},
        trainer=trainer,
        warm_start=warm_start,
        reward=terms,
        seed=seed,
        device=device,
        precision=precision,
        max_length=env.max_length,
        min_count=min_count,
        new_words=new_words,
        tune_encoder=tune_encoder,
        encoder_rate=encoder_rate,
        validate_every=validate_every,
        checkpoint_every=checkpoint_every,
        workers=workers,
        ray=spread,
    )
    model = first_policy(job, kind, dataset, env)
    env.data.split("val")  # Data that has none is refused while nothing is written yet.
    with open_learners(job, hardware) as learners:
        run = Run.create(folder, job, dataset, vocabulary)
        run.record_policy(kind)
        return carry_out(run, job, model, dataset, env, learners)


def resume(
    run: PathLike,
    *,
    data: DataLike = None,
    reward: RewardLike | None = None,
    device: str | None = None,
    precision: str | None = None,
    workers: int | None = None,
    ray: Mapping[str, Any] | None = None,
) -> Outcome:
    """Continue a run exactly where it stopped. This runs any code that its config names.

    Give `data` if the data set has moved, and `reward` if it was an object in Python. Neither
    `workers` nor `ray` changes what is learned, except with RLlib.
    """
    opened = open_run(run)
    opened.named_policy = opened.policy_target
    config = dict(opened.config)
    config.update(device=device or config["device"], precision=precision or config["precision"])
    if workers is not None:
        config["workers"] = workers
    config["ray"] = {**config.get("ray", {}), **(ray or {})}
    if reward is not None:
        config["reward"] = parse_reward(reward)
        if config["reward"].keys() != opened.config["reward"].keys():
            raise RlcapError(f"the terms of {run} are: {', '.join(opened.config['reward'])}")
    elif any(t["fn"] is None or UNSAVED in str(t) for t in config["reward"].values()):
        raise RlcapError(f"{run} got its reward in Python; call rlcap.resume(run, reward=...)")
    dataset = open_data(opened.data if data is None else data)
    if not opened.was_trained_on(dataset):
        raise RlcapError(
            f"the data {dataset.source} is not what {run} was trained on; "
            f"to train on it, start a new run with init={run}"
        )
    if dataset.source != opened.data:
        opened.note_moved_data(dataset.source)
    dataset = opened.examples_of(dataset)
    job = Job.from_config(config | {"data": dataset.source})
    if isinstance(opened, GraphRun):
        return train_graphs.go_on(opened, job, dataset)
    hardware = own_hardware(job.device, job.precision, uses_ray(job.workers, job.ray, job.trainer))
    env = CaptionVectorEnv(
        1, dataset, job.reward, "train", opened.vocabulary, job.max_length, hardware.device
    )
    if opened.checkpoint_path("last").exists():
        model = opened.new_policy().to(hardware.device)
    else:
        model = first_policy(job, opened.policy_class(), dataset, env)
    with open_learners(job, hardware) as learners:
        return carry_out(opened, job, model, dataset, env, learners)


def _try_photographs(data: Dataset) -> None:
    """Those of prepared data have been read, but may have moved. A bare folder's have not."""
    if data.open_image:
        try_images(data.open_image, range(len(data.examples) if not data.is_stored else 1))
