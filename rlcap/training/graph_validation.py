"""Measuring IMP, for validation and for `evaluate`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from rlcap.data.dataset import Dataset
from rlcap.decoding.scene_graphs import classify, predict, relate
from rlcap.evaluation.relation_recall import relation_recall
from rlcap.graphs.asg import Graph
from rlcap.graphs.scene import Prediction, object_boxes
from rlcap.hardware import Hardware
from rlcap.policies.imp import IMP
from rlcap.rewards.metric import Score
from rlcap.vision.detector import Detections, Detector

_IMAGES_AT_ONCE = 32


class Recalls(NamedTuple):
    scores: dict[str, Score]
    per_predicate: dict[str, dict[str, float]]
    texts: list[str]
    """Each image's likeliest triples, given its true objects."""


def measure_recalls(
    model: IMP,
    data: Dataset,
    examples: Tensor,
    hardware: Hardware,
    detector: Detector | None = None,
) -> Recalls:
    """Of PredCls; of SGCls if the model sees images; of SGGen if there is a detector."""
    tasks: dict[str, list[Prediction]] = defaultdict(list)
    for part in examples.split(_IMAGES_AT_ONCE):
        batch, true = data.batch(part, hardware.device), _as_found(data.scenes_of(part))
        found = list(map(detector, batch.photographs)) if detector else None
        with hardware.autocast():
            tasks["PredCls"] += relate(model, batch, true)
            if model.cells:
                named = classify(model, batch, [one.boxes for one in true], refine=False)
                tasks["SGCls"] += relate(model, batch, named)
            if found:
                tasks["SGGen"] += predict(model, batch, found)

    recalls, truths = Recalls({}, {}, list(map(str, tasks["PredCls"]))), data.scenes_of(examples)
    for task, predictions in tasks.items():
        scores, per_predicate = relation_recall(task, truths, predictions)
        recalls.scores.update(scores)
        recalls.per_predicate.update(per_predicate)
    return recalls


def _as_found(graphs: Sequence[Graph]) -> list[Detections]:
    return [
        Detections(object_boxes(g), [one.name for one in g.objects], np.ones(len(g.objects)))
        for g in graphs
    ]
