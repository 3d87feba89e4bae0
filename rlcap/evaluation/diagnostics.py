"""Signs that a policy has gamed its reward."""

from collections.abc import Sequence

from rlcap.text.flaws import count_stutters, ends_badly
from rlcap.text.language import References, is_english
from rlcap.text.tokenizer import tokenize
from rlcap.text.word_ids import WordIds


def diagnose(
    captions: Sequence[str], training: WordIds | None = None, references: References = ()
) -> dict[str, float]:
    """`length` and `vocabulary` count words. The others are shares of the captions.

    `bad_endings` is left out unless the `references` are English.
    """
    words = [tokenize(caption) for caption in captions]
    totals = {
        "bad_endings": sum(map(ends_badly, words)),
        "repetition": sum(map(_repeats, words)),
        "length": sum(map(len, words)),
        "distinct": len(set(map(tuple, words))),
    }
    if not is_english(references):
        del totals["bad_endings"]
    if training:
        totals["copied"] = sum(caption in training for caption in words)
    signs = {name: total / len(captions) for name, total in totals.items()}
    return signs | {"vocabulary": len({word for caption in words for word in caption})}


def _repeats(words: list[str]) -> bool:
    """Whether a word comes twice in a row, or three words in a row come twice."""
    triples = list(zip(words, words[1:], words[2:], strict=False))
    return len(set(triples)) < len(triples) or count_stutters(words) > 0
