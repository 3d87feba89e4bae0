"""Looking up many integer keys at once."""

import numpy as np

from rlcap.rewards.corpus import Array, Corpus

_GOLDEN_RATIO = 0x9E3779B97F4A7C15 - (1 << 64)  # Fibonacci hashing, as a signed integer.


class KeyTable:
    """Gives each key's place among some sorted keys, and their number for any other key.

    A binary search would miss the cache at most of its steps. So keys are hashed into slots,
    and only the few that lost their slot to another key are searched for.
    """

    def __init__(self, keys: np.ndarray, corpus: Corpus) -> None:
        self._xp, self._absent = corpus.xp, len(keys)
        self._bits = (4 * len(keys) + 1).bit_length()
        places = np.arange(len(keys))
        slots = np.full(1 << self._bits, self._absent, np.int32)
        slots[self._slot(keys)] = places
        displaced = places[slots[self._slot(keys)] != places]
        self._slots = corpus.array(slots)
        self._keys = corpus.array(np.append(keys, np.iinfo(np.int64).max))
        self._displaced = corpus.array(np.append(displaced, self._absent))
        self._displaced_keys = self._keys[self._displaced]

    def find(self, keys: Array) -> Array:
        xp = self._xp
        holders = self._slots[self._slot(keys)]
        contested = (self._keys[holders] != keys) & (holders != self._absent)
        # The others all search for 0, which stays in the cache.
        searched = self._displaced[xp.searchsorted(self._displaced_keys, keys * contested)]
        places = xp.where(contested, searched, holders)
        return xp.where(self._keys[places] == keys, places, self._absent)

    def _slot(self, keys: Array) -> Array:
        # Half of the results are negative, and count from the end of the slots.
        return keys * _GOLDEN_RATIO >> 64 - self._bits
