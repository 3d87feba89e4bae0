"""References and candidate captions as arrays of word ids.

The metrics use the array API standard, so the same code runs on torch tensors on a GPU and on
NumPy arrays on a CPU, where small operations are quicker and scoring need not import torch.
Captions run along the last axis, which keeps the innermost loops long.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from rlcap.rewards.ngrams import ORDERS, count_ngrams
from rlcap.text.tokenizer import TOKENIZER
from rlcap.text.word_ids import END, Lexicon, WordIds

Array = Any  # A NumPy array or a torch tensor, as the corpus's `xp` says.

NO_WORD = -1
NO_REFERENCE_WORD = -2

_MOST_COMPARISONS = 1 << 22
_MOST_THREADS = 8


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
        read: WordIds | None = None,
    ) -> None:
        """`read` has the words of all the references, if they have been read already."""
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

        read = read or Lexicon().read(chain.from_iterable(references))
        self.lexicon, words, lengths = read.lexicon, read.ids, read.lengths
        if end_token:
            words, lengths = np.insert(words, lengths.cumsum(), END), lengths + 1
        # One more, empty, reference pads the examples that have fewer than their batch-mates.
        self.words = np.append(words, np.int32(NO_REFERENCE_WORD))
        self.lengths = np.append(lengths, 0)
        self.counts = np.array([len(texts) for texts in references])
        self.starts = self.lengths.cumsum() - self.lengths
        """Where each reference begins in `words`."""
        self.firsts = self.counts.cumsum() - self.counts
        """Each example's first reference."""
        self.longest = np.maximum.reduceat(lengths, self.firsts)
        self._device_words = self.array(self.words)

    def array(self, values: Any, dtype: Any = None) -> Array:
        """`values` on the corpus's device."""
        return self.xp.asarray(values, dtype=dtype, device=self.device)

    def reference_ids(self, examples: np.ndarray) -> np.ndarray:
        """[1 + references, examples]. The first is the empty one, as room for a caption."""
        counts = self.counts[examples]
        place = np.arange(counts.max(), -1, -1)[:, None]
        return np.where(place < counts, self.firsts[examples] + place, len(self.lengths) - 1)

    def gather(self, reference_ids: np.ndarray, depth: int = ORDERS) -> Array:
        """The padded words of some references, [words, *reference_ids.shape]."""
        lengths = self.lengths[reference_ids]
        place = self.xp.arange(max(int(lengths.max()), depth), device=self.device)
        place = place.reshape(-1, *[1] * reference_ids.ndim)
        flat = place + self.array(self.starts[reference_ids])
        return self._device_words.take(self.xp.where(place < self.array(lengths), flat, -1))

    def candidates(
        self, captions: Sequence[str], examples: Any = None, ended: Any = True
    ) -> "Candidates":
        """Captions given as text, by default one for each example."""
        read = self.lexicon.read(captions)
        ids, lengths = read.ids, read.lengths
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
        costs = longest**2 * self.corpus.counts[self.examples]
        if len(costs) == 1 or costs.max() * len(costs) <= _MOST_COMPARISONS:
            return []
        pieces = []
        for rows in by_cost(costs):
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

    @property
    def reference_ids(self) -> np.ndarray:
        return self._text_ids[1:]

    @cached_property
    def _text_ids(self) -> np.ndarray:
        return self.corpus.reference_ids(self.examples)

    @cached_property
    def reference_lengths(self) -> Array:
        """[references, captions], and 0 where an example has fewer references."""
        return self.corpus.array(self.corpus.lengths[self.reference_ids])

    @property
    def equal_words(self) -> Array:
        """[reference words, caption words, references, captions]"""
        return self._equal_words[:, :, 1:]

    @property
    def reference_counts(self) -> Array:
        """How often the n-gram at each place is in each reference: [4, words, refs, captions]."""
        return self._counts[:, :, 1:]

    @property
    def own_counts(self) -> Array:
        """And in its own caption: [4, words, captions]."""
        return self._counts[:, :, 0]

    @cached_property
    def _equal_words(self) -> Array:
        """Each caption stands before its references, so that one comparison serves for both."""
        xp, words = self.corpus.xp, self.words
        texts = self.corpus.gather(self._text_ids, len(words))
        texts[: len(words), 0] = xp.where(words < 0, NO_REFERENCE_WORD, words)
        # With real copies in place of broadcasting, the innermost loop is several times as long.
        return texts[:, None] == xp.concat([words[:, None]] * texts.shape[1], axis=1)

    @cached_property
    def _counts(self) -> Array:
        xp = self.corpus.xp
        return xp.astype(count_ngrams(self._equal_words, xp), xp.float32)


def by_cost(costs: np.ndarray) -> Iterator[np.ndarray]:
    """Group rows of like cost, so that one long caption does not pad all the others."""
    order = np.argsort(-costs, kind="stable")
    start = 0
    while start < len(order):
        size = max(_MOST_COMPARISONS // max(int(costs[order[start]]), 1), 1)
        yield order[start : start + size]
        start += size


def in_parallel(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """For work on large arrays, during which NumPy lets other threads run."""
    allowed = os.environ.get("OMP_NUM_THREADS", "")
    threads = int(allowed) if allowed.isdigit() else os.cpu_count() or 1
    with ThreadPoolExecutor(min(max(threads, 1), _MOST_THREADS)) as pool:
        return list(pool.map(function, items))
