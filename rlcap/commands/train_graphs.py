"""`rlcap train policy=imp`: a run that predicts scene graphs."""

import logging
from dataclasses import fields
from pathlib import Path

import torch

from rlcap.data.dataset import Dataset
from rlcap.errors import RlcapError, require_sizes
from rlcap.hardware import Hardware
from rlcap.policies.imp import IMP
from rlcap.policies.imp_inputs import Labels
from rlcap.training.graph_learner import GraphLearner
from rlcap.training.graph_run import GraphRun
from rlcap.training.job import Job
from rlcap.training.loop import Loop
from rlcap.training.outcome import Outcome
from rlcap.training.scst import SCST
from rlcap.training.trainer import Trainer
from rlcap.training.xe import CrossEntropy

logger = logging.getLogger(__name__)


def supervised(trainer: Trainer) -> Trainer:
    """IMP has no episodes. What was set of the default trainer goes to cross-entropy."""
    usable = {field.name for field in fields(Trainer)} - {"samples"}
    if type(trainer) not in (SCST, CrossEntropy) or trainer.given - usable:
        what = "".join(f".{name}" for name in sorted(trainer.given - usable)[:1])
        raise RlcapError(
            f"IMP learns by cross-entropy, and takes no {type(trainer).__name__}{what}"
        )
    given = {name: getattr(trainer, name) for name in trainer.given}
    return CrossEntropy(**given).with_defaults({"batch_size": 16})


def start(folder: Path, job: Job, data: Dataset) -> Outcome:
    settings = {name: value for name, value in job.policy.items() if name != "_target_"}
    require_sizes(classes=settings["classes"], predicates=settings["predicates"])
    if job.init:
        labels = GraphRun(job.init).labels
    else:
        graphs = data.scenes_of(data.split("train"))
        labels = Labels.commonest(graphs, settings["classes"], settings["predicates"])
    if not labels.predicates:
        raise RlcapError(f"the training graphs of {data.source} have no labelled relations")
    data.split("val")
    torch.manual_seed(job.seed)
    model = _prepared(IMP(labels, data.features.sizes, **settings), job, data)
    GraphRun.create(folder, job, data, labels)
    return _carry_out(GraphRun(folder), job, model, data)


def go_on(run: GraphRun, job: Job, data: Dataset) -> Outcome:
    torch.manual_seed(job.seed)
    model = run.new_model()
    if not run.checkpoint_path("last").exists():
        model = _prepared(model, job, data)
    return _carry_out(run, job, model, data)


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
