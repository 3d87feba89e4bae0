"""CIDEr-D (Vedantam et al. 2015)."""

import numpy as np

from rlcap.errors import RlcapError
from rlcap.rewards.corpus import Array, Candidates, Corpus, by_cost, in_parallel
from rlcap.rewards.frequencies import DocumentFrequencies
from rlcap.rewards.metric import Metric
from rlcap.rewards.ngrams import ORDERS, count_ngrams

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
        self._shares = corpus.array(np.zeros((ORDERS, len(corpus.lengths)), np.float32))
        """Each reference's share of its example's score, over its norm."""
        in_parallel(self._note_norms, by_cost(4 * corpus.lengths**2))
        self._shares[:, :-1] *= corpus.array(10 / ORDERS / corpus.counts.repeat(corpus.counts))

    def __call__(self, candidates: Candidates) -> Array:
        return candidates.measure(self._measure)

    def _measure(self, candidates: Candidates) -> Array:
        corpus, xp = self._corpus, self._corpus.xp
        own, theirs = candidates.own_counts, candidates.reference_counts
        squares = self._frequencies.weigh(candidates.words) ** 2

        per_place = (squares / (own + (own == 0)))[:, :, None]
        products = (xp.minimum(own[:, :, None], theirs) * theirs * per_place).sum(1)
        products *= self._shares[:, corpus.array(candidates.reference_ids)]
        cosines = (products * self._inverse_norm(squares, own)[:, None]).sum(0)
        gaps = xp.astype(candidates.lengths - candidates.reference_lengths, xp.float32)
        return (cosines * xp.exp(gaps * gaps / (-2 * _SIGMA**2))).sum(0)

    def _note_norms(self, references: np.ndarray) -> None:
        corpus = self._corpus
        words = corpus.gather(references)
        counts = count_ngrams((words[:, None] == words[None]) & (words >= 0), corpus.xp)
        squares = self._frequencies.weigh(words) ** 2
        self._shares[:, corpus.array(references)] = self._inverse_norm(squares, counts)

    def _inverse_norm(self, squared_weights: Array, counts: Array) -> Array:
        # Where a norm is 0 the product is too, so any finite factor gives the 0 that is due.
        return ((squared_weights * counts).sum(1) + 1e-20) ** -0.5
