"""From boxes to scene graphs, with IMP."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rlcap.data.features import Batch
from rlcap.graphs.scene import Prediction
from rlcap.policies.imp import IMP
from rlcap.policies.imp_inputs import HIDDEN, Scenes
from rlcap.rewards.object_names import coco_kinds
from rlcap.vision.detector import Detections

_OFFSET_SCALES = np.array([0.1, 0.1, 0.2, 0.2])


@torch.no_grad()
def relate(model: IMP, batch: Batch, images: Sequence[Detections]) -> list[Prediction]:
    """Predicates for boxes whose names are given."""
    classes = [model.labels.number_classes(one.names) for one in images]
    scenes = Scenes(batch, [one.boxes for one in images], classes)
    chances, best = map(_numpy, model.eval()(scenes).predicates.softmax(1)[:, 1:].max(1))
    pairs = _numpy(torch.stack([scenes.subjects, scenes.objects], 1))
    names, edges = np.array(model.labels.predicates, object), scenes.counts * (scenes.counts - 1)
    parts = (np.split(part, edges.cumsum()[:-1]) for part in (pairs, names[best], chances))
    starts = scenes.counts.cumsum() - scenes.counts
    return [
        Prediction(one.boxes, one.names, one.scores, ends - start, predicates.tolist(), own)
        for one, start, ends, predicates, own in zip(images, starts, *parts, strict=True)
    ]


@torch.no_grad()
def classify(
    model: IMP, batch: Batch, boxes: Sequence[np.ndarray], refine: bool
) -> list[Detections]:
    """Each box's likeliest class, which may be none. `refine` moves it by that class's offsets."""
    scenes = Scenes(batch, boxes, [np.full(len(own), HIDDEN) for own in boxes])
    logits, corners = model.eval()(scenes), np.concatenate(boxes)
    scores, best = map(_numpy, logits.classes.softmax(1).max(1))
    if refine:
        offsets = _numpy(logits.offsets)[np.arange(len(best)), best] * (best > 0)[:, None]
        moved = move_boxes(corners, offsets).clip(0, 1)
        corners = np.where((moved[:, 2:] > moved[:, :2]).all(1, keepdims=True), moved, corners)
    names = np.array([None, *model.labels.classes], object)[best]
    parts = (np.split(part, scenes.counts.cumsum()[:-1]) for part in (corners, names, scores))
    return [Detections(own, name.tolist(), score) for own, name, score in zip(*parts, strict=True)]


def predict(model: IMP, batch: Batch, found: Sequence[Detections]) -> list[Prediction]:
    """From a detector's boxes. IMP names them if it sees the image; else the detector does."""
    if model.cells:
        seen = classify(model, batch, [one.boxes for one in found], refine=True)
        found = list(map(_combine, seen, found))
    return relate(model, batch, found)


def box_offsets(start: np.ndarray, goal: np.ndarray) -> np.ndarray:
    """Faster R-CNN's: the centre's shift in sizes, and the logarithm of the growth."""
    (centres, sizes), (goals, grown) = _centres_and_sizes(start), _centres_and_sizes(goal)
    return np.hstack([(goals - centres) / sizes, np.log(grown / sizes)]) / _OFFSET_SCALES


def move_boxes(boxes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    (centres, sizes), steps = _centres_and_sizes(boxes), offsets * _OFFSET_SCALES
    centres, halves = centres + steps[:, :2] * sizes, sizes * np.exp(steps[:, 2:]) / 2
    return np.hstack([centres - halves, centres + halves])


def _combine(ours: Detections, theirs: Detections) -> Detections:
    """A detector of COCO's classes sees far more than a coarse grid shows. So where it names one,
    its box stands, and IMP may only be more exact, as "girl" is than "person"."""
    boxes, names, scores = ours.boxes.copy(), list(ours.names), theirs.scores * ours.scores
    for n, (own, other) in enumerate(zip(ours.names, theirs.names, strict=True)):
        if kinds := coco_kinds(other or ""):
            boxes[n], scores[n] = theirs.boxes[n], theirs.scores[n]
            names[n] = own if own and coco_kinds(own) == kinds else other
        elif own is None:
            names[n], scores[n] = other, theirs.scores[n] * (1 - ours.scores[n])
    return Detections(boxes, names, scores)


def _centres_and_sizes(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]


def _numpy(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy()
