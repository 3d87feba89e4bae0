"""References and candidate captions as arrays of word ids.

The metrics use the array API standard, so the same code runs on torch tensors on a GPU and on
NumPy arrays on a CPU, where small operations are quicker and scoring need not import torch.
Captions run along the last axis, which keeps the innermost loops long.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from rlcap.rewards.ngrams import ORDERS, count_ngrams
from rlcap.text.tokenizer import TOKENIZER, tokenize

Array = Any  # A NumPy array or a torch tensor, as the corpus's `xp` says.

END = 0
UNKNOWN = 1  # No reference holds this id, so it matches nothing.
NO_WORD = -1
NO_REFERENCE_WORD = -2

_MOST_COMPARISONS = 1 << 22


class Lexicon(dict[str, int]):
    """The rewards' own word ids. A new word gets the next one, so none is ever unknown."""

    def __init__(self) -> None:
        super().__init__()
        self.spellings = ["<end>", "<unk>"]

    def __missing__(self, word: str) -> int:
        self[word] = len(self.spellings)
        self.spellings.append(word)
        return self[word]

    def encode(self, captions: Iterable[Sequence[str]]) -> tuple[np.ndarray, np.ndarray]:
        """The ids of all captions in one flat array, and each caption's length."""
        ids: list[int] = []
        ends = [0]
        for words in captions:
            ids += map(self.__getitem__, words)
            ends.append(len(ids))
        return np.array(ids, np.int32), np.diff(ends)


class Corpus:
    """The whole, unclipped references of some examples.

    With `end_token`, the end of a caption counts as a word, as it does in a reward. Document
    frequencies come from the examples in `documents`, or from all of them.
    """

    def __init__(
        self,
        references: Sequence[Sequence[str]],
        *,
        end_token: bool = False,
        documents: Sequence[int] | None = None,
        documents_name: str = "references",
        device: Any = None,
    ) -> None:
        self.texts = references
        self.end_token = end_token
        self.documents = np.arange(len(references)) if documents is None else np.array(documents)
        self.documents_name = documents_name
        self.signature = f"tok:{TOKENIZER}|end:{'yes' if end_token else 'no'}"
        self.device = device
        self.xp: Any = np
        if device is not None:
            import array_api_compat.torch

            self.xp = array_api_compat.torch

        self.lexicon = Lexicon()
        words, lengths = self.lexicon.encode(map(tokenize, chain.from_iterable(references)))
        if end_token:
            words, lengths = np.insert(words, lengths.cumsum(), END), lengths + 1
        # One more, empty, reference pads the examples that have fewer than their batch-mates.
        self.words = np.append(words, np.int32(NO_REFERENCE_WORD))
        self.lengths = np.append(lengths, 0)
        self.counts = np.array([len(texts) for texts in references])
        self._starts = self.lengths.cumsum() - self.lengths
        self._firsts = self.counts.cumsum() - self.counts
        self.longest = np.maximum.reduceat(lengths, self._firsts)
        self._device_words = self.array(self.words)

    def array(self, values: Any, dtype: Any = None) -> Array:
        """`values` on the corpus's device."""
        return self.xp.asarray(values, dtype=dtype, device=self.device)

    def reference_ids(self, examples: np.ndarray) -> np.ndarray:
        """[references, examples]"""
        counts = self.counts[examples]
        place = np.arange(counts.max())[:, None]
        return np.where(place < counts, self._firsts[examples] + place, len(self.lengths) - 1)

    def gather(self, reference_ids: np.ndarray) -> Array:
        """The padded words of some references, [words, *reference_ids.shape]."""
        lengths = self.lengths[reference_ids]
        place = self.xp.arange(max(int(lengths.max()), ORDERS), device=self.device)
        place = place.reshape(-1, *[1] * reference_ids.ndim)
        flat = place + self.array(self._starts[reference_ids])
        return self._device_words[self.xp.where(place < self.array(lengths), flat, -1)]

    def candidates(
        self, captions: Sequence[str], examples: Any = None, ended: Any = True
    ) -> "Candidates":
        """Captions given as text, by default one for each example."""
        ids, lengths = self.lexicon.encode(map(tokenize, captions))
        words = np.full((len(captions), max(lengths.max() + self.end_token, ORDERS)), NO_WORD)
        words[np.arange(words.shape[1]) < lengths[:, None]] = ids
        if self.end_token:
            rows = np.flatnonzero(ended & (lengths > 0))
            words[rows, lengths[rows]] = END
        examples = np.arange(len(captions)) if examples is None else np.asarray(examples)
        return Candidates(self, self.array(words.T, self.xp.int32), examples, lengths + 1)


@dataclass(frozen=True)
class Candidates:
    """Captions to score. Metrics share what one of them has worked out."""

    corpus: Corpus
    words: Array
    """[words, captions], at least four words deep and padded with `NO_WORD`."""
    examples: np.ndarray
    """Each caption's example in the corpus."""
    most_words: np.ndarray
    """A bound on each caption's length that can be read without waiting for a GPU."""

    def measure(self, metric: Callable[["Candidates"], Array]) -> Array:
        """`metric(self)`, whose last axis is captions, taken in pieces that fit the cache."""
        if not self._pieces:
            return metric(self)
        results = self.corpus.xp.concat([metric(piece) for _, piece in self._pieces], axis=-1)
        order = np.concatenate([rows for rows, _ in self._pieces])
        return results[..., self.corpus.array(order.argsort())]

    @cached_property
    def _pieces(self) -> list[tuple[np.ndarray, "Candidates"]]:
        longest = np.maximum(self.corpus.longest[self.examples], self.most_words)
        groups = list(by_cost(longest**2 * self.corpus.counts[self.examples]))
        if len(groups) == 1:
            return []
        pieces = []
        for rows in groups:
            depth = max(self.most_words[rows].max(), ORDERS)
            words = self.corpus.xp.take(self.words[:depth], self.corpus.array(rows), axis=1)
            piece = Candidates(self.corpus, words, self.examples[rows], self.most_words[rows])
            pieces.append((rows, piece))
        return pieces

    @cached_property
    def tokens(self) -> list[list[str]]:
        spellings = self.corpus.lexicon.spellings
        return [[spellings[word] for word in row if word > END] for row in self.words.T.tolist()]

    @cached_property
    def lengths(self) -> Array:
        return (self.words != NO_WORD).sum(0)

    @cached_property
    def reference_ids(self) -> np.ndarray:
        return self.corpus.reference_ids(self.examples)

    @cached_property
    def reference_lengths(self) -> Array:
        """[references, captions], and 0 where an example has fewer references."""
        return self.corpus.array(self.corpus.lengths[self.reference_ids])

    @cached_property
    def equal_words(self) -> Array:
        """[reference words, caption words, references, captions]"""
        return self.corpus.gather(self.reference_ids)[:, None] == self.words[None, :, None]

    @cached_property
    def reference_counts(self) -> Array:
        """How often the n-gram at each place is in each reference: [4, words, refs, captions]."""
        return count_ngrams(self.equal_words, self.corpus.xp)

    @cached_property
    def own_counts(self) -> Array:
        return count_own_ngrams(self.words, self.corpus.xp)


def count_own_ngrams(words: Array, xp: Any) -> Array:
    """How often the n-gram at each place is in its own caption: [4, words, captions]."""
    return count_ngrams((words[:, None] == words[None]) & (words >= 0), xp)


def by_cost(costs: np.ndarray) -> Iterator[np.ndarray]:
    """Group rows of like cost, so that one long caption does not pad all the others."""
    order = np.argsort(-costs, kind="stable")
    start = 0
    while start < len(order):
        size = max(_MOST_COMPARISONS // max(int(costs[order[start]]), 1), 1)
        yield order[start : start + size]
        start += size
