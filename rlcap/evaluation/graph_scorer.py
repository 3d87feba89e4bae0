"""Scores for captions that were each written for one graph of an image."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rlcap.evaluation.diversity import DIVERSITY, diversity
from rlcap.evaluation.scorer import Scorer
from rlcap.graphs.asg import Graph
from rlcap.graphs.coverage import count_parts
from rlcap.rewards.frequencies import DocumentFrequencies
from rlcap.rewards.graph import GraphCoverage, parse_once
from rlcap.rewards.metric import Score
from rlcap.text.language import is_english
from rlcap.text.tokenizer import TOKENIZER, tokenize

logger = logging.getLogger(__name__)

_COVERAGE = "graph_coverage"
_ERRORS = ("G_object", "G_attribute", "G_relation", "G_sum")
GRAPH_SCORES = [_COVERAGE, *_ERRORS, *DIVERSITY]


class GraphScorer:
    """Adds coverage, structure errors and diversity to a scorer's figures.

    One image's graphs are not independent, so the bootstrap gets their statistics together.
    """

    def __init__(self, scorer: Scorer, graphs: list[Graph], images: np.ndarray) -> None:
        self._scorer, self._graphs = scorer, graphs
        self._images = np.unique(images, return_inverse=True)[1]
        order = self._images.argsort(kind="stable")
        self._groups = np.split(order, np.bincount(self._images).cumsum()[:-1])
        self._frequencies = DocumentFrequencies(scorer.corpus)
        references, self._wanted = scorer.corpus.texts[: len(graphs)], None
        if is_english(references):
            self._wanted = _count([tokenize(texts[0]) for texts in references])
        else:
            logger.info("graph_coverage and the G scores are left out: they know only English.")

    def __call__(self, captions: Sequence[str]) -> dict[str, Score]:
        candidates = self._scorer.corpus.candidates(captions)
        scores = self._scorer.score(candidates) | self._structure(candidates.tokens)
        scores = {name: self._by_image(score) for name, score in scores.items()}

        by_image = np.array([diversity(candidates, self._frequencies, g) for g in self._groups])
        for name, values in zip(DIVERSITY, by_image.T, strict=True):
            score = Score.mean(f"{name}|tok:{TOKENIZER}|over an image's graphs", values)
            scores[name] = replace(score, per_caption=values[self._images])
        return scores

    def _structure(self, tokens: list[list[str]]) -> dict[str, Score]:
        if self._wanted is None:
            return {}
        coverage = GraphCoverage()
        covered = np.array(coverage(tokens, self._graphs))
        scores = {_COVERAGE: Score.mean(coverage.signature, covered)}
        errors = np.abs(_count(tokens) - self._wanted)
        signature = f"count error|tok:{TOKENIZER}|parser:rlcap-literal-1|lower is better"
        for name, values in zip(_ERRORS, [*errors.T, errors.sum(1)], strict=True):
            scores[name] = Score.mean(signature, values)
        return scores

    def _by_image(self, score: Score) -> Score:
        sums = [np.bincount(self._images, part) for part in score.statistics]
        return replace(score, statistics=np.stack(sums))


def _count(captions: Sequence[Sequence[str]]) -> np.ndarray:
    return np.array([count_parts(parse_once(tuple(words))) for words in captions], np.float64)
