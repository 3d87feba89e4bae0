"""Link each phrase to an earlier one: a verb to its subject, a noun to what it depends on."""

import math
from collections.abc import Iterator, Mapping

from rlcap.graphs.lexicon import EDGE
from rlcap.graphs.phrases import NOUN, Phrase
from rlcap.graphs.tagger import VERB, Feature

# The governor, the subject and predicate of the tuple that the link gives, and its features.
Option = tuple[Phrase | None, Phrase | None, str, list[Feature]]

_DISTANCES = "12345"  # How far back a link may reach, unless it goes to the first phrase.
_END = Phrase(kind=EDGE)


def link(phrases: list[Phrase], weights: Mapping[Feature, int]) -> None:
    """Set each phrase's governor, subject and predicate to its best option, from left to right."""
    for place in range(1, len(phrases)):
        phrase, best = phrases[place], -math.inf
        for governor, subject, predicate, features in options(phrases, place):
            score = sum(filter(None, map(weights.get, features)))
            if score > best:
                best = score
                phrase.governor, phrase.subject, phrase.predicate = governor, subject, predicate


def options(phrases: list[Phrase], place: int) -> Iterator[Option]:
    """The ways to link a phrase, nearest governor first. The last is to leave it unlinked."""
    reach = max(place - len(_DISTANCES), 0)
    earlier = list(zip(_DISTANCES, reversed(phrases[reach:place]), strict=False))
    if reach:
        earlier.append(("far", phrases[0]))
    after = phrases[place + 1] if place + 1 < len(phrases) else _END
    find = _noun_options if phrases[place].kind == NOUN else _subject_options
    return find(phrases[place], earlier, after)


def _noun_options(
    noun: Phrase, earlier: list[tuple[str, Phrase]], after: Phrase
) -> Iterator[Option]:
    """A noun is a verb's object, hangs on a noun by a preposition, or continues a list."""
    previous = earlier[0][1]
    joint, lead, last_lead, last_link = noun.joint, noun.lead, previous.lead, _linked_to(previous)
    coming = after.joint + after.kind
    for distance, governor in earlier:
        if governor.kind == VERB:
            how, subject, predicate = "verb", governor.subject, _predicate(governor, noun)
        elif governor.kind != NOUN:
            continue
        elif noun.preposition:
            how, subject, predicate = "noun", governor, noun.preposition
        else:
            how, subject, predicate = "list", governor.subject, governor.predicate
        if subject:
            its_link = _linked_to(governor)
            is_open = "open" if previous.governor is governor else "closed"
            features: list[Feature] = [
                ("joint", how, distance, joint),
                ("lead", how, distance, lead),
                ("last lead", how, distance, last_lead),
                ("leads", how, distance, lead, last_lead),
                ("links", how, distance, its_link, is_open, last_link),
                ("coming", how, distance, coming, its_link),
                ("lead, link", how, lead, its_link),
            ]
            yield governor, subject, predicate, features
    features = [
        ("alone",),
        ("alone: joint", joint, previous.kind, last_link),
        ("alone: lead", lead, previous.kind),
        ("alone: leads", lead, last_lead, last_link),
        ("alone: determiner", joint, noun.determiner),
    ]
    yield None, None, "", features


def _subject_options(
    phrase: Phrase, earlier: list[tuple[str, Phrase]], after: Phrase
) -> Iterator[Option]:
    """A verb or an adjective is said of an earlier noun."""
    depth, previous = earlier[-1][0], earlier[0][1]
    form = phrase.word.inflection if phrase.kind == VERB else phrase.kind
    lead, coming = phrase.lead, after.joint + after.kind
    for distance, noun in earlier:
        if noun.kind == NOUN:
            its_link = _linked_to(noun)
            features: list[Feature] = [
                ("subject: distance", lead, form, distance),
                ("subject: link", lead, form, its_link),
                ("subject: lead", lead, form, noun.lead),
                ("subject: last lead", distance, its_link, previous.lead),
                ("subject: coming", distance, its_link, coming),
            ]
            yield noun, noun, "", features
    features = [
        ("no subject",),
        ("no subject: form", lead, form),
        ("no subject: word", phrase.word.text),
        ("no subject: coming", lead, form, coming),
        ("no subject: next lead", lead, form, depth, after.lead),
        ("no subject: previous", lead, form, depth, previous.word.tag, previous.determiner),
        ("no subject: modifiers", lead, form, depth, str(len(previous.attributes))),
    ]
    yield None, None, "", features


def _linked_to(phrase: Phrase) -> str:
    if phrase.governor:
        return phrase.governor.kind
    return "none" if phrase.joint else "nothing before"


def _predicate(verb: Phrase, noun: Phrase) -> str:
    """The verb, then any particle, then any preposition: "step up to"."""
    if not noun.preposition or noun.is_agent_of(verb):
        return verb.lemma
    if noun.particle:
        return f"{verb.lemma} {noun.particle} {noun.preposition}"
    return f"{verb.lemma} {noun.preposition}"
