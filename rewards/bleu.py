"""BLEU (Papineni et al. 2002)."""

from functools import partial
from typing import Any

import numpy as np

from rlcap.errors import require_range
from rlcap.rewards.corpus import Array, Candidates, Corpus
from rlcap.rewards.metric import Metric, Score
from rlcap.rewards.ngrams import ORDERS


class Bleu(Metric):
    """Clipped n-gram precision, with a penalty for falling short of the closest reference.

    One caption seldom holds a whole 4-gram of a reference, so a caption's own BLEU adds 1 to
    both sides of each precision above the first (Lin and Och 2004). A corpus is not smoothed.
    """

    def __init__(self, corpus: Corpus, order: int = ORDERS) -> None:
        require_range("BLEU's order", order, 1, below=ORDERS + 1, whole=True)
        self.name = f"Bleu_{order}"
        self.signature = f"BLEU-{order}|{corpus.signature}|ref:closest|smooth:add-1"
        self._corpus, self._order = corpus, order

    def __call__(self, candidates: Candidates) -> Array:
        return _bleu(candidates.measure(_count), self._order, 1, self._corpus.xp)

    def scores(self, candidates: Candidates) -> dict[str, Score]:
        counts = candidates.measure(_count).astype(np.float64)
        return {
            f"Bleu_{order}": Score(
                f"BLEU-{order}|{self._corpus.signature}|ref:closest",
                _bleu(counts, order, 1, np),
                counts,
                partial(_bleu, order=order, smoothing=0, xp=np),
            )
            for order in range(1, self._order + 1)
        }


def _count(candidates: Candidates) -> Array:
    """Rows: the clipped matches of each order, the n-grams of each, the closest length."""
    xp = candidates.corpus.xp
    own, most = candidates.own_counts, xp.max(candidates.reference_counts, axis=2)
    matched = xp.round((xp.minimum(own, most) / own.clip(min=1)).sum(1))
    # One key orders references by distance and, among equals, puts the shorter first.
    lengths = candidates.reference_lengths
    keys = (xp.abs(lengths - candidates.lengths) << 24) + lengths
    corpus = candidates.corpus
    real = corpus.array(candidates.reference_ids < len(corpus.lengths) - 1)
    closest = xp.min(xp.where(real, keys, 1 << 62), axis=0) & (1 << 24) - 1
    return xp.concat([matched, own.clip(max=1).sum(1), xp.astype(closest[None], xp.float32)])


def _bleu(counts: Array, order: int, smoothing: int, xp: Any) -> Array:
    matched, written, closest = counts[:ORDERS], counts[ORDERS:-1], counts[-1]
    length = written[0].clip(min=1)
    product = matched[0] / length
    for n in range(1, order):
        product = product * (matched[n] + smoothing) / (written[n] + smoothing).clip(min=1)
    return product ** (1 / order) * xp.exp((1 - closest / length).clip(max=0))
