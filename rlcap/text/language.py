"""Whether references are English, which some metrics need. Any doubt counts for English."""

from collections.abc import Sequence

import regex

from rlcap.errors import RlcapError
from rlcap.text.tokenizer import UNSPACED

References = Sequence[Sequence[str]]
"""The captions of each image."""

_IMAGES_READ, _CAPTIONS_READ, _CHARACTERS_READ = 200, 3, 300

_ENGLISH = frozenset("the and with this that there from his its their".split())
# Common in captions, and no English word.
_FOREIGN = frozenset(
    word
    for words in {
        "French": "un une deux trois des dans sur avec sont est devant qui aux homme femme",
        "German": "ein eine einem einen einer zwei drei und auf mit im ist sind neben vor unter",
        "Spanish": "una unos unas tres sobre junto que por hombre mujer",
        "Portuguese": "um uma dois duas em na ao homem mulher",
        "Italian": "che sulla sul nella nel sono uomo",
        "Dutch": "een het twee op aan voor naast zijn",
        "Nordic": "och ett og som av ja kaksi kanssa",
        "Slavic": "se ve ze nad przy przez jest dwa dva koji",
        "Romanian and Hungarian": "pe cu unui unei egy",
        "Turkish": "bir iki ile",
        "Indonesian": "yang dengan seorang sebuah seekor sedang dua atas",
        "Tagalog and Swahili": "ang mga ng isang katika kwenye",
    }.values()
    for word in words.split()
)
# English has these too, in names and loans such as "eau de toilette" and "crème brûlée".
_BORROWED = frozenset(
    "de la le les el los las del du di da il en et y e con der die das dem den van von".split()
)
_BORROWED_LETTERS = frozenset("àâçéèêëîïñôû")
_LEAST_BORROWED = 3

_WORD = regex.compile(rf"{UNSPACED}|[[\p{{L}}\p{{M}}]--{UNSPACED}]+", regex.VERSION1)
_LATIN = regex.compile(r"\p{Latin}")


def is_english(references: References) -> bool:
    """False if most of an evenly spaced sample of the captions show another language."""
    images = references[:: len(references) // _IMAGES_READ + 1]
    sample = [text[:_CHARACTERS_READ] for own in images for text in own[:_CAPTIONS_READ]]
    return 2 * sum(map(_is_foreign, sample)) <= len(sample)


def require_english(what: str, references: References) -> None:
    if not is_english(references):
        raise RlcapError(
            f"{what} knows only English, and the references are in another language; "
            "leave it out (cider, bleu and rouge suit any language)"
        )


def _is_foreign(caption: str) -> bool:
    words = _WORD.findall(caption)
    if not _ENGLISH.isdisjoint(map(str.lower, words)):
        return False
    latin = list(filter(_LATIN.match, words))
    if 2 * len(latin) < len(words):
        return True
    # A capital marks a name, which tells nothing, unless a sentence starts with it.
    plain = {word.lower() for word in latin if word.islower() or caption.isupper()}
    if not _FOREIGN.isdisjoint({*plain, *(word.lower() for word in latin[:1] if word.istitle())}):
        return True
    accents = [{letter for letter in word if not letter.isascii()} for word in plain]
    borrowed = len(_BORROWED & {*plain, *map(str.lower, latin[:1])}) + sum(map(bool, accents))
    return borrowed >= _LEAST_BORROWED or not all(map(_BORROWED_LETTERS.issuperset, accents))
