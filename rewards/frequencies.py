"""CIDEr's n-gram weights, frozen from a set of documents."""

import numpy as np

from rlcap.rewards.corpus import Array, Corpus
from rlcap.rewards.key_table import KeyTable
from rlcap.rewards.ngrams import ORDERS


class DocumentFrequencies:
    """log(documents / documents that hold an n-gram), where a document is one example.

    Each order has a table. An n-gram's key joins its last word to the table place of
    its beginning, which is exact for any vocabulary. An n-gram seen once weighs the same as
    one never seen, so the tables leave it out.
    """

    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus
        self._tables: list[KeyTable] = []
        self._weights: list[Array] = []
        examples = np.repeat(np.arange(len(corpus.counts)), corpus.counts)
        owners = np.repeat(examples, corpus.lengths[:-1])
        ends = np.repeat(corpus.lengths.cumsum(), corpus.lengths)
        places = np.flatnonzero(np.isin(owners, corpus.documents))
        beginnings = np.zeros_like(places)
        for _ in range(ORDERS):
            keys, grams = np.unique(_key(beginnings, corpus.words[places]), return_inverse=True)
            pairs = np.sort(_key(grams, owners[places]))
            holders = np.bincount(pairs[np.diff(pairs, prepend=-1) != 0] >> 32)
            common = holders > 1
            weights = np.log(len(corpus.documents) / np.append(holders[common], 1))
            self._tables.append(KeyTable(keys[common], corpus))
            self._weights.append(corpus.array(weights.astype(np.float32)))
            longer = common[grams] & (places + 1 < ends[places])
            places, beginnings = places[longer] + 1, (common.cumsum() - 1)[grams[longer]]

    def weigh(self, words: Array) -> Array:
        """The weight of the n-gram at each place of `words`: [4, words, captions]."""
        xp = self._corpus.xp
        weights = xp.zeros((ORDERS, *words.shape), dtype=xp.float32, device=words.device)
        beginnings = xp.zeros(words.shape, dtype=xp.int64, device=words.device)
        for shift, table in enumerate(self._tables):
            found = table.find(_key(beginnings, words[shift:]))
            weights[shift, : len(found)] = self._weights[shift][found]
            beginnings = found[:-1]
        return weights


def _key(high: Array, low: Array) -> Array:
    return (high << 32) + low
