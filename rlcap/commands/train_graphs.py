"""`rlcap train policy=imp`: a run that predicts scene graphs."""

import logging
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import torch

from rlcap.data.dataset import Dataset
from rlcap.data.store import DataLike, open_data
from rlcap.errors import RlcapError, require_sizes
from rlcap.folders import PathLike
from rlcap.hardware import Hardware
from rlcap.policies.imp import IMP
from rlcap.policies.imp_inputs import Labels
from rlcap.training.graph_learner import GraphLearner, report_coverage
from rlcap.training.graph_run import GraphRun
from rlcap.training.job import Job, target_of, uses_ray, with_defaults
from rlcap.training.loop import Loop
from rlcap.training.outcome import Outcome
from rlcap.training.scst import SCST
from rlcap.training.trainer import Trainer
from rlcap.training.xe import CrossEntropy

logger = logging.getLogger(__name__)


def start(
    folder: Path,
    given_data: DataLike,
    init: PathLike | None,
    given: Mapping[str, Any],
    trainer: Trainer,
    rest: Mapping[str, Any],
) -> Outcome:
    """`rest` has the other fields of the job."""
    parent = None if init is None else GraphRun(init)
    settings = with_defaults(IMP, {**(parent.policy_settings if parent else {}), **given}, "policy")
    require_sizes(classes=settings["classes"], predicates=settings["predicates"])
    trainer = _supervised(trainer)
    data = parent.open_data(given_data) if parent else open_data(given_data).per_scene()
    job = Job(
        data=data.source,
        init=str(parent.folder.resolve()) if parent else None,
        policy={"_target_": target_of(IMP), **settings},
        trainer=trainer,
        **rest,
    )
    graphs = data.scenes_of(data.split("train"))
    counts = settings["classes"], settings["predicates"]
    labels = parent.labels if parent else Labels.commonest(graphs, *counts)
    if parent and any(settings[k] != parent.policy_settings[k] for k in ("classes", "predicates")):
        raise RlcapError(f"init= keeps the labels of {init}, so their number cannot change")
    if not report_coverage(labels, graphs):
        raise RlcapError(
            f"the training graphs of {data.source} have no relation that IMP can learn"
        )
    if parent and not parent.reads_grid:
        data = replace(data, features=replace(data.features, grid=None))
    if data.features.grid is None:
        logger.info("With no grid of features, IMP has only boxes and labels.")
    data.split("val")  # What is wrong is refused while nothing is written yet.
    Hardware.choose(job.device, job.precision)
    torch.manual_seed(job.seed)
    model = _prepared(IMP(labels, data.features.sizes, **settings), job, data)
    return _carry_out(GraphRun.create(folder, job, data, labels), job, model, data)


def go_on(run: GraphRun, job: Job, data: Dataset) -> Outcome:
    if uses_ray(job.workers, job.ray, job.trainer):
        raise RlcapError("IMP takes no workers")
    torch.manual_seed(job.seed)
    model = run.new_model()
    if not run.checkpoint_path("last").exists():
        model = _prepared(model, job, data)
    return _carry_out(run, job, model, data)


def _supervised(trainer: Trainer) -> Trainer:
    """IMP has no episodes. What was set of the default trainer goes to cross-entropy."""
    usable = {field.name for field in fields(Trainer)} - {"samples"}
    if type(trainer) not in (SCST, CrossEntropy) or trainer.given - usable:
        what = "".join(f".{name}" for name in sorted(trainer.given - usable)[:1])
        raise RlcapError(
            f"IMP learns by cross-entropy, and takes no {type(trainer).__name__}{what}"
        )
    given = {name: getattr(trainer, name) for name in trainer.given}
    return CrossEntropy(**given).with_defaults({"batch_size": 16})


def _prepared(model: IMP, job: Job, data: Dataset) -> IMP:
    if job.init:
        GraphRun(job.init).load_weights(model, "best")
        model.transfer_to(data)
    else:
        model.calibrate(data)
    return model


def _carry_out(run: GraphRun, job: Job, model: IMP, data: Dataset) -> Outcome:
    hardware, labels = Hardware.choose(job.device, job.precision), model.labels
    logger.info(
        f"Training IMP by cross-entropy in {run.folder}: {data.training_images:,} images, "
        f"{len(labels.classes)} classes, {len(labels.predicates)} predicates."
    )
    with run.writing():
        learner = GraphLearner(model.to(hardware.device), data, job.trainer, hardware, job.seed)
        return Loop(run, job, learner).train()
