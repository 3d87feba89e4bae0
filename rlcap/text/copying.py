"""Actions that copy a word from the photograph."""

from collections import Counter
from collections.abc import Iterable, Sequence
from copy import copy
from typing import Self
from unicodedata import normalize

from rlcap.errors import require_range
from rlcap.text.vocabulary import WordVocabulary

COPY_SLOTS = 50
_USUAL_MIN_COUNT = 3
_AROUND_WORDS = ".,?!;:\"'()\u2018\u2019\u201c\u201d"


def plain_words(text: str) -> list[str]:
    """Split at spaces alone, so that "10-lb" and "joe's" can equal an OCR token."""
    stripped = (word.strip(_AROUND_WORDS) for word in normalize("NFC", text).lower().split())
    return [word for word in stripped if word]


class CopyVocabulary(WordVocabulary):
    """Action `first_slot + n` copies the example's OCR token n. Fixed words follow those.

    `beside` gives the vocabulary of one example, in which each word has just one action: that of
    the first token that spells it, or else its own.
    """

    first_slot = WordVocabulary.first_word
    first_word = first_slot + COPY_SLOTS
    _seen: Sequence[str] = ()

    @classmethod
    def of_images(cls, texts: Iterable[Iterable[str]], min_count: int | None) -> Self:
        """A word counts once an image, so that one which only a sign supplies is left to copy."""
        counts = Counter(w for own in texts for w in dict.fromkeys(plain_words(" ".join(own))))
        most = max(counts.values(), default=0)
        min_count = min(_USUAL_MIN_COUNT, most) if min_count is None else min_count
        require_range("min_count", min_count, 1, below=most + 1, whole=True)
        return cls(word for word, count in counts.most_common() if count >= min_count)

    def beside(self, tokens: Sequence[str]) -> Self:
        own = copy(self)
        own._seen = tokens[:COPY_SLOTS]
        return own

    @property
    def idle(self) -> range:
        """The slots with no token."""
        return range(self.first_slot + len(self._seen), self.first_word)

    def action(self, word: str) -> int:
        if word in self._seen:
            return self.first_slot + self._seen.index(word)
        return self._actions.get(word, self.unknown)

    def encode(self, caption: str) -> list[int]:
        return list(map(self.action, plain_words(caption)))

    def decode(self, actions: Sequence[int]) -> str:
        copies = dict(enumerate(self._seen, self.first_slot))
        return " ".join(copies.get(action) or self._spellings[action] for action in actions)
