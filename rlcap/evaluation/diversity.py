"""How much the captions of one image differ from each other."""

from itertools import pairwise

import numpy as np

from rlcap.rewards.corpus import Candidates
from rlcap.rewards.frequencies import DocumentFrequencies
from rlcap.rewards.ngrams import ORDERS, count_ngrams

DIVERSITY = ("Div_1", "Div_2", "Self_CIDEr")


def diversity(
    candidates: Candidates, frequencies: DocumentFrequencies, rows: np.ndarray
) -> list[float]:
    """Div-1, Div-2 and Self-CIDEr of the captions in `rows`, or NaN for fewer than two."""
    if len(rows) < 2:
        return [np.nan] * len(DIVERSITY)
    captions = [candidates.tokens[row] for row in rows]
    words = max(sum(map(len, captions)), 1)
    unigrams = {word for caption in captions for word in caption}
    bigrams = {pair for caption in captions for pair in pairwise(caption)}
    depth = max(*map(len, captions), ORDERS)
    similarities = _cosines(candidates.words[:depth, rows], frequencies)
    return [len(unigrams) / words, len(bigrams) / words, _self_cider(similarities)]


def _cosines(words: np.ndarray, frequencies: DocumentFrequencies) -> np.ndarray:
    """Plain CIDEr between each two captions of `words`, [words, captions]."""
    equal = (words[:, None, :, None] == words[None, :, None]) & (words >= 0)[:, None, :, None]
    squares = frequencies.weigh(words).astype(np.float64) ** 2
    products = (count_ngrams(equal, np) * squares[:, :, None]).sum(1)
    norms = np.sqrt(products.diagonal(axis1=1, axis2=2)).clip(min=1e-10)
    return (products / norms[:, :, None] / norms[:, None]).mean(0)


def _self_cider(similarities: np.ndarray) -> float:
    """0 where one direction explains all captions, and 1 where each needs its own."""
    roots = np.sqrt(np.linalg.eigvalsh(similarities).clip(min=0))
    return float(np.log(roots.sum() / roots[-1]) / np.log(len(roots))) if roots[-1] else 0.0
