"""Many captions as one array of word ids."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from rlcap.text.tokenizer import tokenize

END = 0
UNKNOWN = 1  # No caption holds this id, so it matches nothing.


class Lexicon(dict[str, int]):
    """Word ids, which are not action ids. A new word gets the next, so none is ever unknown."""

    def __init__(self) -> None:
        super().__init__()
        self.spellings = ["<end>", "<unk>"]

    def __missing__(self, word: str) -> int:
        self[word] = len(self.spellings)
        self.spellings.append(word)
        return self[word]

    def read(self, captions: Iterable[str]) -> "WordIds":
        packed_ids = _PackedChunks(self).__getitem__
        packed = [b"".join(map(packed_ids, caption.split())) for caption in captions]
        lengths = np.fromiter(map(len, packed), np.int64, len(packed)) // 4
        return WordIds(self, np.frombuffer(b"".join(packed), np.int32), lengths)


class _PackedChunks(dict[str, bytes]):
    """The ids of the words in text that has no spaces. Joining bytes is Python's quickest loop."""

    def __init__(self, lexicon: Lexicon) -> None:
        super().__init__()
        self._lexicon = lexicon

    def __missing__(self, chunk: str) -> bytes:
        self[chunk] = _pack(map(self._lexicon.__getitem__, tokenize(chunk)))
        return self[chunk]


@dataclass(frozen=True, eq=False)
class WordIds:
    lexicon: Lexicon
    ids: np.ndarray
    """Caption after caption."""
    lengths: np.ndarray

    def only(self, captions: np.ndarray) -> Self:
        """Those for which `captions` is true."""
        return type(self)(
            self.lexicon, self.ids[captions.repeat(self.lengths)], self.lengths[captions]
        )

    def counts(self) -> dict[str, int]:
        """How often each word comes, in the order in which they first do."""
        counts = np.bincount(self.ids)
        firsts = np.full(len(counts), len(self.ids))
        np.minimum.at(firsts, self.ids, np.arange(len(self.ids)))
        order = firsts.argsort()[: np.count_nonzero(counts)].tolist()
        return {self.lexicon.spellings[word]: int(counts[word]) for word in order}

    def __len__(self) -> int:
        return len(self.lengths)

    def __contains__(self, words: Iterable[str]) -> bool:
        """Whether one of the captions has just these words."""
        return _pack(self.lexicon.get(word, UNKNOWN) for word in words) in self._packed

    @cached_property
    def _packed(self) -> frozenset[bytes]:
        packed, ends = self.ids.tobytes(), (4 * self.lengths.cumsum()).tolist()
        return frozenset([packed[start:end] for start, end in pairwise([0, *ends])])


def _pack(ids: Iterable[int]) -> bytes:
    return array("i", ids).tobytes()
