"""A policy's actions, and how they spell captions."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Protocol

from rlcap.errors import require_range
from rlcap.text.tokenizer import detokenize, tokenize
from rlcap.text.word_ids import Lexicon, WordIds

UNKNOWN_WORD = "<unk>"


class Vocabulary(Protocol):
    """What environments, decoders and trainers know of actions. They need not be words."""

    start: int
    """The token that a policy reads before it writes anything."""
    end: int
    """The action that ends a caption."""
    banned: tuple[int, ...]
    """Tokens that a policy may read but never writes."""

    def __len__(self) -> int: ...

    def encode(self, caption: str) -> list[int]:
        """The actions that spell `caption`, without `start` or `end`."""

    def decode(self, actions: Sequence[int]) -> str:
        """The text that `actions` spell. They hold no `end`."""


class WordVocabulary:
    """One action a word."""

    end = 0
    start = 1
    unknown = 2
    banned: tuple[int, ...] = (start, unknown)
    first_word = 3

    def __init__(self, words: Iterable[str]) -> None:
        self.words = list(words)
        self._spellings = [UNKNOWN_WORD] * self.first_word + self.words
        self._actions = {word: action for action, word in enumerate(self.words, self.first_word)}

    @classmethod
    def build(
        cls, captions: Iterable[str] | WordIds, min_count: int | None = None
    ) -> "WordVocabulary":
        """Keep the words seen at least `min_count` times, commonest first.

        The default is 5, lowered on small data until at most 5% of the text is unknown.
        """
        read = captions if isinstance(captions, WordIds) else Lexicon().read(captions)
        counts = Counter(read.counts())
        del counts[UNKNOWN_WORD]
        if min_count is None:
            min_count = 5
            while sum(n for n in counts.values() if n < min_count) > 0.05 * counts.total():
                min_count -= 1
        require_range(
            "min_count", min_count, 1, below=max(counts.values(), default=0) + 1, whole=True
        )
        return cls(word for word, count in counts.most_common() if count >= min_count)

    def __len__(self) -> int:
        return len(self._spellings)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, WordVocabulary) and self._spellings == other._spellings

    def encode(self, caption: str) -> list[int]:
        return [self._actions.get(word, self.unknown) for word in tokenize(caption)]

    def decode(self, actions: Sequence[int]) -> str:
        return detokenize(self._spellings[action] for action in actions)
