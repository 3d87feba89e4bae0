"""Recall@K of scene graphs (Lu et al. 2016), with one predicate a pair."""

import numpy as np

from rlcap.graphs.asg import Graph
from rlcap.graphs.scene import Prediction, object_boxes, overlaps

_LEAST_OVERLAP = 0.5


def match_ranks(truth: Graph, prediction: Prediction) -> np.ndarray:
    """For each true relation, the rank from 0 of the best triple that recalls it, or infinity.

    That triple has the same three labels, and each of its boxes overlaps the true one by half.
    """
    true_names = np.array([one.name for one in truth.objects], object)[:, None]
    is_same = overlaps(object_boxes(truth), prediction.boxes) >= _LEAST_OVERLAP
    is_same &= true_names == np.array(prediction.names, object)
    subjects, objects = prediction.pairs[prediction.ranking].T
    predicates = np.array(prediction.predicates, object)[prediction.ranking]
    ranks = []
    for subject, target, name in truth.relations:
        recalls = is_same[subject, subjects] & is_same[target, objects] & (predicates == name)
        ranks.append(recalls.argmax() if recalls.any() else np.inf)
    return np.array(ranks, float)
