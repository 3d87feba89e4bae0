"""Marks of a broken caption that show in its words alone."""

from collections.abc import Sequence

BAD_ENDINGS = frozenset(
    "a an the and in for at of with before after on upon near to is are am".split()
)


def ends_badly(words: Sequence[str]) -> bool:
    # The tokenizer takes a final "a." for an initial, and keeps its full stop.
    return not words or words[-1].rstrip(".") in BAD_ENDINGS


def count_stutters(words: Sequence[str]) -> int:
    return sum(map(str.__eq__, words, words[1:]))
