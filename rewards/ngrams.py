"""Counting n-grams by comparing words, with no hashing and no dictionaries."""

from typing import Any

ORDERS = 4


def count_ngrams(equal_words: Any, xp: Any) -> Any:
    """From [i, j, ...], whether word i of one text is word j of another, to [4, j, ...]:
    how often the first text holds the 1- to 4-gram that starts at word j of the second.

    An n-gram matches where n words in a row do, which is along a diagonal.
    """
    matches = equal = equal_words.view(xp.uint8)
    dtype = xp.uint8 if len(equal) < 256 else xp.int32
    counts = xp.zeros((ORDERS, *equal.shape[1:]), dtype=dtype, device=equal.device)
    for shift in range(ORDERS):
        if shift:
            matches = matches[:-1, :-1] & equal[shift:, shift:]
        counts[shift, : matches.shape[1]] = matches.sum(0, dtype=dtype)
    return counts
