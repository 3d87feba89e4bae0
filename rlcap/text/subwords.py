"""The actions of a pretrained model: its tokenizer's subwords."""

from collections.abc import Sequence
from typing import Any


class SubwordVocabulary:
    """No special token is ever written, apart from `end`."""

    def __init__(self, tokenizer: Any, size: int, end: int, before: str, gap: str) -> None:
        """A caption follows the text `before` after a `gap`, which decide how it is split."""
        self.start = self.end = end  # The prompt stands in place of a start token.
        added = tokenizer.added_tokens_decoder
        special = {*tokenizer.all_special_ids, *(n for n, token in added.items() if token.special)}
        unused = range(len(tokenizer), size)
        self.banned = tuple(sorted(n for n in {*special, *unused} if n != end and n < size))
        self._tokenizer, self._size, self._lead = tokenizer, size, before + gap
        self._skipped = len(self._split(before))

    def __len__(self) -> int:
        return self._size

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, SubwordVocabulary)
            and (len(self), self.end) == (len(other), other.end)
            and self._tokenizer.get_vocab() == other._tokenizer.get_vocab()
        )

    def encode(self, caption: str) -> list[int]:
        return self._split(self._lead + " ".join(caption.split()))[self._skipped :]

    def decode(self, actions: Sequence[int]) -> str:
        return " ".join(self._tokenizer.decode(actions, skip_special_tokens=True).split())

    def _split(self, text: str) -> list[int]:
        # A caption that holds "<image>" is only text.
        return self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
