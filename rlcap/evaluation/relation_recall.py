"""Recall@K over a set of images, overall and for each predicate."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from rlcap.graphs.asg import Graph
from rlcap.graphs.recall import match_ranks
from rlcap.graphs.scene import Prediction
from rlcap.rewards.metric import Score

CUTS = (20, 50, 100)


def relation_recall(
    task: str, truths: Sequence[Graph], predictions: Sequence[Prediction]
) -> tuple[dict[str, Score], dict[str, dict[str, float]]]:
    """The mean of the images' recalls, and the share of each predicate's triples that is recalled.

    An image with no true relation does not count.
    """
    ranks = list(map(match_ranks, truths, predictions))
    by_predicate = defaultdict(list)
    for truth, own in zip(truths, ranks, strict=True):
        for relation, rank in zip(truth.relations, own, strict=True):
            by_predicate[str(relation.name)].append(rank)
    scores, details = {}, {}
    for cut in CUTS:
        recalls = np.array([np.mean(own < cut) if len(own) else np.nan for own in ranks])
        name = f"{task}_R@{cut}"
        scores[name] = Score.mean(f"{task}|one predicate a pair|iou:0.5", recalls)
        details[name] = {p: float(np.mean(np.less(own, cut))) for p, own in by_predicate.items()}
    return scores, details
