"""Looking up many integer keys at once."""

import numpy as np

from rlcap.rewards.corpus import Array, Corpus

_GOLDEN_RATIO = 0x9E3779B97F4A7C15 - (1 << 64)  # Fibonacci hashing, as a signed integer.


class KeyTable:
    """A value for each of some distinct 64-bit keys, and `default` for any other.

    A binary search would miss the cache at most of its steps, and probing needs a loop. So this
    is a perfect hash (Belazzougui, Botelho and Dietzfelbinger 2009): keys fall into buckets, and
    each bucket has a multiplier that sends all of its keys to slots of their own.
    """

    def __init__(
        self, keys: np.ndarray, values: np.ndarray, default: float, corpus: Corpus
    ) -> None:
        self._xp, self._default = corpus.xp, default
        self._bucket_bits = max(len(keys), 1).bit_length()
        self._slot_bits = self._bucket_bits + 1
        multipliers, holders = self._place(keys)
        self._multipliers = corpus.array(multipliers)
        # A free slot has a key too, but gives the default, as a miss does.
        self._keys = corpus.array(np.append(keys, 0)[holders])
        self._values = corpus.array(np.append(values, default).astype(np.float32)[holders])

    def find(self, keys: Array) -> Array:
        multipliers = self._multipliers.take(_hash(keys, _GOLDEN_RATIO, self._bucket_bits))
        slots = self._slot(keys, multipliers)
        is_there = self._keys.take(slots) == keys
        return self._xp.where(is_there, self._values.take(slots), self._default)

    def _slot(self, keys: Array, multipliers: Array) -> Array:
        return _hash(keys + multipliers, multipliers, self._slot_bits)  # Or 0 could never move.

    def _place(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each bucket's multiplier, and which key each slot holds, or -1."""
        multipliers = np.ones(1 << self._bucket_bits, np.int64)
        holders = np.full(1 << self._slot_bits, -1, np.int32)
        waiting, rng = np.arange(len(keys)), np.random.default_rng(0)
        buckets = _hash(keys, _GOLDEN_RATIO, self._bucket_bits)
        while len(waiting):
            multipliers[buckets] = multiplier = rng.integers(-(2**63), 2**63) | 1
            slots = self._slot(keys[waiting], multiplier)
            free = holders[slots] < 0
            holders[slots[free]] = waiting[free]
            placed = holders[slots] == waiting
            failed = np.zeros(len(multipliers), bool)
            failed[buckets[~placed]] = True
            again = failed[buckets]
            holders[slots[placed & again]] = -1
            waiting, buckets = waiting[again], buckets[again]
        return multipliers, holders


def _hash(keys: Array, multipliers: Array, bits: int) -> Array:
    # Half of the results are negative, and count from the end of an array.
    return keys * multipliers >> 64 - bits
