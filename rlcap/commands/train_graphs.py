"""`rlcap train policy=imp`: a run that predicts scene graphs."""

import logging
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any, Self

import torch

from rlcap.commands.request import AUTO, Request
from rlcap.commands.stages import Training
from rlcap.data.dataset import Dataset
from rlcap.data.store import open_data
from rlcap.errors import RlcapError, require_sizes
from rlcap.hardware import Hardware
from rlcap.policies.imp import IMP
from rlcap.policies.imp_inputs import Labels
from rlcap.training.graph_learner import GraphLearner, report_coverage
from rlcap.training.graph_run import GraphRun
from rlcap.training.job import Job, target_of, uses_ray, with_defaults
from rlcap.training.loop import Loop
from rlcap.training.outcome import Outcome
from rlcap.training.run import Run
from rlcap.training.scst import SCST
from rlcap.training.spread import RaySettings
from rlcap.training.trainer import Trainer
from rlcap.training.xe import CrossEntropy

logger = logging.getLogger(__name__)


class GraphTraining(Training):
    def __init__(self, job: Job, data: Dataset, model: IMP) -> None:
        self.job, self.data, self.vocabulary, self._model = job, data, model.labels, model
        self._hardware = Hardware.choose(job.device, job.precision)

    @classmethod
    def new(cls, request: Request) -> Self:
        _refuse_what_is_for_captions(request)
        parent = GraphRun(request.parent.folder) if request.parent else None
        kept = parent.policy_settings if parent else {}
        settings = with_defaults(IMP, {**kept, **request.policy_settings}, "policy")
        require_sizes(classes=settings["classes"], predicates=settings["predicates"])
        trainer = _supervised(request.trainer)
        data = parent.open_data(request.data) if parent else open_data(request.data).per_scene()
        policy = {"_target_": target_of(IMP), **settings}
        job = Job(data=data.source, policy=policy, trainer=trainer, **request.job_fields())
        labels = _choose_labels(data, settings, parent)
        if parent and not parent.reads_grid:
            data = replace(data, features=replace(data.features, grid=None))
        if data.features.grid is None:
            logger.info("With no grid of features, IMP has only boxes and labels.")
        data.split("val")  # Data that has none is refused.
        torch.manual_seed(job.seed)
        return cls(job, data, _prepared(IMP(labels, data.features.sizes, **settings), job, data))

    @classmethod
    def resumed(cls, run: GraphRun, job: Job, data: Dataset) -> Self:
        if uses_ray(job.workers, job.ray, job.trainer):
            raise RlcapError("IMP takes no workers")
        torch.manual_seed(job.seed)
        model = run.new_model()
        return cls(job, data, model if run.has_saved else _prepared(model, job, data))

    def carry_out(self, run: Run) -> Outcome:
        job, hardware, labels = self.job, self._hardware, self._model.labels
        logger.info(
            f"Training IMP by cross-entropy in {run.folder}: {self.data.training_images:,} images, "
            f"{len(labels.classes)} classes, {len(labels.predicates)} predicates."
        )
        model = self._model.to(hardware.device)
        learner = GraphLearner(model, self.data, job.trainer, hardware, job.seed)
        return Loop(run, job, learner).train()


def _refuse_what_is_for_captions(request: Request) -> None:
    given = {
        "reward": request.reward != AUTO,
        "max_length": request.max_length,
        "min_count": request.min_count,
        "new_words": request.new_words,
        "tune_encoder": request.tune_encoder,
        "warm_start": request.warm_start and request.warm_start.given,
        "workers": request.workers != 1 or request.ray != RaySettings(),
    }
    if unused := [name for name, value in given.items() if value]:
        raise RlcapError(f"IMP takes no {unused[0]}")


def _choose_labels(data: Dataset, settings: Mapping[str, Any], parent: GraphRun | None) -> Labels:
    if parent and any(settings[k] != parent.policy_settings[k] for k in ("classes", "predicates")):
        raise RlcapError(
            f"init= keeps the labels of {parent.folder}, so their number cannot change"
        )
    graphs = data.scenes_of(data.split("train"))
    counts = settings["classes"], settings["predicates"]
    labels = parent.labels if parent else Labels.commonest(graphs, *counts)
    if not report_coverage(labels, graphs):
        raise RlcapError(
            f"the training graphs of {data.source} have no relation that IMP can learn"
        )
    return labels


def _supervised(trainer: Trainer) -> Trainer:
    """IMP has no episodes. What was set of the default trainer goes to cross-entropy."""
    usable = {field.name for field in fields(Trainer)} - {"samples", "fixed_shapes"}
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
