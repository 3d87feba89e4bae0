"""Teaching IMP."""

import logging
from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from rlcap.decoding.scene_graphs import box_offsets, move_boxes
from rlcap.graphs.asg import Graph
from rlcap.graphs.scene import object_boxes, overlaps
from rlcap.policies.imp import IMP
from rlcap.policies.imp_inputs import BACKGROUND, HIDDEN, UNLISTED, Labels, Scenes
from rlcap.training.base_learner import BaseLearner, Validated
from rlcap.training.graph_validation import measure_recalls
from rlcap.training.record import Record

logger = logging.getLogger(__name__)

_STRAY_BOXES = 2


class GraphLearner(BaseLearner):
    policy: IMP

    def take(self, number: int) -> Record:
        self.optimizer.forget_gradients()
        rng, record = np.random.default_rng([self.seed, number]), Record()
        torch.manual_seed(int(rng.integers(1 << 32)))
        for examples in self.batch_examples(number).tensor_split(self.trainer.accumulate):
            with self.hardware.autocast():
                losses = self._losses(examples, rng)
            total = torch.stack(list(losses.values())).sum()
            total.backward()
            record.total += total.detach()
            record.tokens += len(examples)
            for name, loss in losses.items():
                record.curves[f"train/{name}_loss"] += loss.detach() / self.trainer.batch_size
        return self.descend(record, number)

    def validator(self, most: int | None = None) -> Callable[[], Validated]:
        examples = self.data.split("val")[:most]

        def validate() -> Validated:
            scores, _, texts = measure_recalls(self.policy, self.data, examples, self.hardware)
            figures = {name: float(np.nan_to_num(one.value)) for name, one in scores.items()}
            at_50 = [value for name, value in figures.items() if name.endswith("@50")]
            return Validated({"reward": sum(at_50) / len(at_50)} | figures, texts, [])

        return validate

    def _losses(self, examples: Tensor, rng: np.random.Generator) -> dict[str, Tensor]:
        """Each is a mean within an image, summed over the images."""
        model, graphs = self.policy.train(), self.data.scenes_of(examples)
        boxes, given, classes, offsets = zip(*(self._propose(g, rng) for g in graphs), strict=True)
        scenes = Scenes(self.data.batch(examples, model.device), boxes, given)
        relations = list(map(model.labels.number_relations, graphs))
        tally = scenes.tally(relations, model.predicate_head.out_features)
        logits = model(scenes, tally)

        def by_image(values: Tensor, counts: Tensor, owners: Tensor) -> Tensor:
            totals = values.new_zeros(len(graphs)).index_add_(0, owners, counts.to(values))
            return (values / totals.clamp(min=1)[owners]).sum()

        errors = -(tally * logits.predicates.log_softmax(1)).sum(1)
        losses = {"predicate": by_image(errors, tally.sum(1), scenes.owners[scenes.subjects])}
        if model.cells:
            true, goals = (
                torch.from_numpy(np.concatenate(p)).to(model.device) for p in (classes, offsets)
            )
            errors = F.cross_entropy(logits.classes, true, ignore_index=UNLISTED, reduction="none")
            losses["class"] = by_image(errors, true != UNLISTED, scenes.owners)
            misses = (logits.offsets[torch.arange(len(true)), true] - goals.float()).abs().sum(1)
            losses["box"] = by_image(misses * (true > BACKGROUND), true != UNLISTED, scenes.owners)
        return losses

    def _propose(self, graph: Graph, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """An image's boxes, the classes that are given, and the classes and offsets to learn.

        Half of the images come with their labels. The others come as a detector would give them:
        with no labels, boxes that are a little off, and some that show nothing.
        """
        boxes = object_boxes(graph)
        classes = self.policy.labels.number_classes(one.name for one in graph.objects)
        if not self.policy.cells or rng.random() < 0.5:
            return boxes, classes, np.full_like(classes, UNLISTED), np.zeros_like(boxes)
        moved = move_boxes(boxes, rng.uniform(-1, 1, boxes.shape)).clip(0, 1)
        strays = 0.99 * np.sort(rng.random((_STRAY_BOXES, 2, 2)), 1).reshape(-1, 4)
        strays[:, 2:] += 0.01  # So that none is empty.
        strays = strays[overlaps(strays, boxes).max(1) < 0.5]
        classes = np.r_[classes, np.full(len(strays), BACKGROUND)]
        offsets = np.r_[box_offsets(moved, boxes), np.zeros_like(strays)]
        return np.r_[moved, strays], np.full_like(classes, HIDDEN), classes, offsets


def report_coverage(labels: Labels, graphs: Sequence[Graph]) -> bool:
    """Say how much of the graphs `labels` can name. Returns whether any relation is among that."""
    objects = labels.number_classes(one.name for graph in graphs for one in graph.objects) > 0
    relations = np.concatenate(list(map(labels.number_relations, graphs)))[:, 2] > 0
    share = relations.sum() / max(len(relations), 1)
    logger.info(
        f"IMP's labels cover {objects.mean():.0%} of the objects and {share:.0%} of the relations."
    )
    return bool(share)
