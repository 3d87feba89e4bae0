"""Signs that a policy has gamed its reward."""

import heapq
from collections.abc import Iterable, Sequence
from functools import lru_cache
from zlib import crc32

from rlcap.text.flaws import count_stutters, ends_badly
from rlcap.text.language import References, is_english
from rlcap.text.tokenizer import tokenize

_SAMPLE = 500


def normal_forms(captions: Iterable[str]) -> frozenset[str]:
    """Captions in the form in which `diagnose` compares them."""
    return frozenset(" ".join(tokenize(caption)) for caption in captions)


def diagnose(
    captions: Sequence[str], training: frozenset[str] | None = None, references: References = ()
) -> dict[str, float]:
    """`length` and `vocabulary` count words. The others are shares of the captions.

    `bad_endings` is left out unless the `references`, or else the `training` captions, are English.
    """
    words = [tokenize(caption) for caption in captions]
    texts = [" ".join(caption) for caption in words]
    totals = {
        "bad_endings": sum(map(ends_badly, words)),
        "repetition": sum(map(_repeats, words)),
        "length": sum(map(len, words)),
        "distinct": len(set(texts)),
    }
    if not is_english(references or _sample(training or frozenset())):
        del totals["bad_endings"]
    if training is not None:
        totals["copied"] = sum(text in training for text in texts)
    signs = {name: total / len(captions) for name, total in totals.items()}
    return signs | {"vocabulary": len({word for caption in words for word in caption})}


@lru_cache(maxsize=1)
def _sample(captions: frozenset[str]) -> References:
    """The same in every process, unlike a set's own order."""
    chosen = heapq.nsmallest(_SAMPLE, captions, key=lambda text: crc32(ascii(text).encode()))
    return [[caption] for caption in chosen]


def _repeats(words: list[str]) -> bool:
    """Whether a word comes twice in a row, or three words in a row come twice."""
    triples = list(zip(words, words[1:], words[2:], strict=False))
    return len(set(triples)) < len(triples) or count_stutters(words) > 0
