"""CIDEr-D (Vedantam et al. 2015)."""

import numpy as np

from rlcap.errors import RlcapError
from rlcap.rewards.corpus import Array, Candidates, Corpus, by_cost, count_own_ngrams
from rlcap.rewards.frequencies import DocumentFrequencies
from rlcap.rewards.metric import Metric
from rlcap.rewards.ngrams import ORDERS

_SIGMA = 6.0


class CiderD(Metric):
    """The clipped cosine between tf-idf vectors of n-grams, lowered where lengths differ.

    A sum over distinct n-grams is taken as a sum over places in the caption, each divided
    by the number of places that hold the same n-gram.
    """

    name = "CIDEr"

    def __init__(self, corpus: Corpus) -> None:
        documents = len(corpus.documents)
        if documents < 2:
            raise RlcapError("CIDEr needs document frequencies from at least two images")
        self.signature = f"CIDEr-D|{corpus.signature}|df:{corpus.documents_name}({documents})"
        self._corpus = corpus
        self._frequencies = DocumentFrequencies(corpus)
        xp = corpus.xp
        self._inverse_norms = corpus.array(np.zeros((ORDERS, len(corpus.lengths)), np.float32))
        for references in by_cost(corpus.lengths**2):
            words = corpus.gather(references)
            squares = self._frequencies.weigh(words) ** 2
            inverse_norms = self._inverse_norm(squares, count_own_ngrams(words, xp))
            self._inverse_norms[:, corpus.array(references)] = inverse_norms

    def __call__(self, candidates: Candidates) -> Array:
        return candidates.measure(self._measure)

    def _measure(self, candidates: Candidates) -> Array:
        corpus, xp = self._corpus, self._corpus.xp
        own = xp.astype(candidates.own_counts, xp.float32)
        theirs = xp.astype(candidates.reference_counts, xp.float32)
        squares = self._frequencies.weigh(candidates.words) ** 2

        per_place = squares / own.clip(min=1)
        products = (xp.minimum(own[:, :, None], theirs) * theirs * per_place[:, :, None]).sum(1)
        cosines = (
            products
            * self._inverse_norm(squares, own)[:, None]
            * self._inverse_norms[:, corpus.array(candidates.reference_ids)]
        )
        gaps = candidates.lengths - candidates.reference_lengths
        total = (cosines.sum(0) * xp.exp(gaps**2 / (-2 * _SIGMA**2))).sum(0)
        return total * (10 / ORDERS) / corpus.array(corpus.counts[candidates.examples])

    def _inverse_norm(self, squared_weights: Array, counts: Array) -> Array:
        # Where a norm is 0 the product is too, so any finite factor gives the 0 that is due.
        return (squared_weights * counts).sum(1).clip(min=1e-20) ** -0.5
