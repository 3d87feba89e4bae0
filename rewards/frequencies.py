"""CIDEr's n-gram weights, frozen from a set of documents."""

import math
from typing import Any

import numpy as np

from rlcap.rewards.corpus import Array, Corpus, by_cost, in_parallel
from rlcap.rewards.key_table import KeyTable
from rlcap.rewards.ngrams import ORDERS

_MIXER = 0x2545F4914F6CDD1D  # Odd, and with well-mixed bits.
_NO_KEY = np.iinfo(np.int64).max


class DocumentFrequencies:
    """log(documents / documents that hold an n-gram), where a document is one example.

    An n-gram is known by a 64-bit hash of its words, whatever the vocabulary's size. One seen once
    weighs the same as one never seen, so the table leaves it out.
    """

    def __init__(self, corpus: Corpus) -> None:
        self._xp = corpus.xp
        keys, holders = _count_holders(corpus)
        documents = len(corpus.documents)
        self._table = KeyTable(keys, np.log(documents / holders), math.log(documents), corpus)

    def weigh(self, words: Array) -> Array:
        """The weight of the n-gram at each place of `words`: [4, words, captions].

        Where no n-gram starts, it is of no meaning.
        """
        return self._table.find(_keys(words, self._xp))


def _keys(words: Array, xp: Any) -> Array:
    keys = xp.zeros((ORDERS, *words.shape), dtype=xp.int64, device=words.device)
    keys[0] = words
    keys[0] += _MIXER
    for shift in range(1, ORDERS):
        keys[shift, :-shift] = keys[shift - 1, :-shift] * _MIXER + words[shift:]
    return keys


def _count_holders(corpus: Corpus) -> tuple[np.ndarray, np.ndarray]:
    """The keys that several documents hold, and how many do."""
    ends = corpus.lengths.cumsum()
    is_last = np.zeros(len(corpus.words), bool)
    is_last[ends - 1] = True
    sizes = np.add.reduceat(corpus.lengths, corpus.firsts)[corpus.documents]
    starts = corpus.starts[corpus.firsts[corpus.documents]]

    def distinct_keys(documents: np.ndarray) -> list[np.ndarray]:
        """By order: each document's keys, once each."""
        along = np.arange(max(sizes[documents].max(), ORDERS))
        exists = along < sizes[documents, None]
        places = (starts[documents, None] + along) * exists
        goes_on, found = ~is_last[places], []
        for shift, keys in enumerate(_keys(corpus.words[places].T, np)):
            keys = np.sort(np.where(exists, keys.T, _NO_KEY).copy("C"))
            is_new = keys != _NO_KEY
            is_new[:, 1:] &= keys[:, 1:] != keys[:, :-1]
            found.append(keys[is_new])
            exists = exists & np.roll(goes_on, -shift, 1)
        return found

    def count(parts: tuple[np.ndarray, ...]) -> tuple[np.ndarray, np.ndarray]:
        keys = np.concatenate(parts)
        keys.sort()
        repeated, repeats = np.unique(keys[1:][keys[1:] == keys[:-1]], return_counts=True)
        return repeated, repeats + 1

    by_order = zip(*in_parallel(distinct_keys, by_cost(64 * sizes)), strict=True)
    keys, holders = zip(*in_parallel(count, by_order), strict=True)
    return np.concatenate(keys), np.concatenate(holders)
