"""Signs that a policy has gamed its reward. They need no references."""

from collections.abc import Iterable, Sequence

from rlcap.text.flaws import count_stutters, ends_badly
from rlcap.text.tokenizer import tokenize


def normal_forms(captions: Iterable[str]) -> frozenset[str]:
    """Captions in the form in which `diagnose` compares them."""
    return frozenset(" ".join(tokenize(caption)) for caption in captions)


def diagnose(captions: Sequence[str], training: frozenset[str] | None = None) -> dict[str, float]:
    """`length` and `vocabulary` count words. The others are shares of the captions."""
    words = [tokenize(caption) for caption in captions]
    texts = [" ".join(caption) for caption in words]
    totals = {
        "bad_endings": sum(map(ends_badly, words)),
        "repetition": sum(map(_repeats, words)),
        "length": sum(map(len, words)),
        "distinct": len(set(texts)),
    }
    if training is not None:
        totals["copied"] = sum(text in training for text in texts)
    signs = {name: total / len(captions) for name, total in totals.items()}
    return signs | {"vocabulary": len({word for caption in words for word in caption})}


def _repeats(words: list[str]) -> bool:
    """Whether a word comes twice in a row, or three words in a row come twice."""
    triples = list(zip(words, words[1:], words[2:], strict=False))
    return len(set(triples)) < len(triples) or count_stutters(words) > 0
