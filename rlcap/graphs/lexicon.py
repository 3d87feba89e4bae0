"""What is known of a word before its context is seen: its classes and its lemmas."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from sys import intern

from rlcap.graphs.word_lists import lemmas, usual_tag

# The kinds of word. Only an OPEN word (noun, verb, adjective, adverb) needs the tagger.
OPEN = "open"
DETERMINER = "det"
NUMBER = "num"
PREPOSITION = "prep"
AND = "and"
BE = "be"
RELATIVE = "rel"
PRONOUN = "pron"
POSSESSIVE = "poss"
APOSTROPHE = "'s"
CLAUSE = "clause"
THERE = "there"
FILLER = "filler"
EDGE = "edge"

_FUNCTION_WORDS = {
    DETERMINER: "a an the some this these those another each every any all both no",
    NUMBER: """two three four five six seven eight nine ten eleven twelve thirteen fourteen
        fifteen sixteen seventeen eighteen nineteen twenty thirty forty fifty hundred""",
    PREPOSITION: """aboard about above across after against along alongside amid amidst among
        amongst around as at atop away before behind below beneath beside besides between beyond
        by down during for from in including inside into like near of off on onto out outside
        over past through throughout thru to toward towards under underneath up upon via with
        within without""",
    AND: "and or but & nor",
    BE: "is are was were be been being am 're 'm",
    RELATIVE: "that which who whom whose what",
    PRONOUN: "it he she him they them itself himself herself themselves i we you me us",
    POSSESSIVE: "his her its their my our your",
    APOSTROPHE: "'s '",
    CLAUSE: "while whilst where when because if although though so how since until than",
    THERE: "there here",
    FILLER: """not n't very too also just then can could will would may might must should 'll 'd
        've -lrb- -rrb- -lsb- -rsb- -lcb- -rcb-""",
}
_KINDS = {word: kind for kind, words in _FUNCTION_WORDS.items() for word in words.split()}

_LONG_PREPOSITIONS = {
    tuple(phrase.split("_"))
    for phrase in """in_front_of on_top_of next_to close_to out_of outside_of inside_of away_from
    across_from ahead_of along_with off_of because_of instead_of such_as""".split()
}
_LONG_PREPOSITION_STARTS = {phrase[:2] for phrase in _LONG_PREPOSITIONS}

# Plurals that SPICE's lemmatiser leaves as they are.
_UNCHANGED_PLURALS = frozenset(
    """people cattle police clothes scissors shorts fries jeans trousers pliers goggles
    binoculars electronics furnishings""".split()
)
_NOUN_LEMMAS = {"leaves": "leaf", "graffiti": "graffiti"}


@dataclass(frozen=True, slots=True)
class Word:
    text: str
    kind: str
    tag: str  # The commonest Penn Treebank tag of an open word, otherwise its kind.
    shape: str  # The classes that an open word can have and its inflection, otherwise its text.
    noun: str  # The lemma if it is read as a noun or an adjective.
    verb: str = ""  # The lemma if it is read as a verb. Empty where it cannot be one.
    plural: bool = False
    inflection: str = ""  # "s", "ing", "ed" (any past form) or none.


BOUNDARY = Word("", EDGE, EDGE, EDGE, "")


def read_words(texts: Sequence[str]) -> tuple[list[Word], list[int]]:
    """The words of a caption, with "in front of" and its like as one, and where each starts."""
    if _LONG_PREPOSITION_STARTS.isdisjoint(pairwise(texts)):
        return list(map(look_up, texts)), list(range(len(texts)))
    words, positions, position = [], [], 0
    while position < len(texts):
        ahead = tuple(texts[position : position + 3])
        length = 3 if ahead in _LONG_PREPOSITIONS else 2 if ahead[:2] in _LONG_PREPOSITIONS else 1
        words.append(look_up(" ".join(ahead[:length])))
        positions.append(position)
        position += length
    return words, positions


@lru_cache(maxsize=1 << 16)
def look_up(text: str) -> Word:
    """The entry for a lower-case word, guessed from its ending where the lexicon has none."""
    if kind := _function_kind(text):
        return Word(text, kind, kind, text, text)
    if known := lemmas(text):
        tag, classes = usual_tag(text), "".join(known)
        noun, verb = _NOUN_LEMMAS.get(text) or known.get("n", text), known.get("v", "")
    else:
        tag, classes = "", "-" if "-" in text else "?"
        noun, verb = _guess_noun(text), _guess_verb(text)
    plural = noun != text or text in _UNCHANGED_PLURALS
    if text in _UNCHANGED_PLURALS:
        noun = text
    ending = _inflection(text, noun, verb)
    tag, shape = intern(tag or f"rare{ending}"), intern(f"{classes}+{ending}")
    return Word(text, OPEN, tag, shape, noun, verb, plural, ending)


def _function_kind(text: str) -> str | None:
    if text.isdigit():
        return NUMBER
    return PREPOSITION if tuple(text.split(" ")) in _LONG_PREPOSITIONS else _KINDS.get(text)


def _inflection(text: str, noun: str, verb: str) -> str:
    if verb and verb != text:
        return "ing" if text.endswith("ing") else "s" if text.endswith("s") else "ed"
    return "s" if noun != text else ""


def _guess_noun(text: str) -> str:
    if len(text) < 4 or not text.endswith("s") or text.endswith(("ss", "us", "is")):
        return text
    if text.endswith(("ches", "shes", "xes", "sses")):
        return text[:-2]
    return text[:-3] + "y" if text.endswith("ies") else text[:-1]


def _guess_verb(text: str) -> str:
    if len(text) < 6 or "-" in text or not text.endswith(("ing", "ed")):
        return ""
    return text.removesuffix("ing") if text.endswith("ing") else text.removesuffix("ed")
