"""Turn a caption into a scene graph in well under a millisecond, without Java."""

import gzip
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from sys import intern
from typing import NamedTuple

from rlcap.graphs.lexicon import AND, BE, read_words
from rlcap.graphs.linker import link
from rlcap.graphs.phrases import ADJECTIVE, NOUN, Phrase, PhraseReader
from rlcap.graphs.tagger import VERB, Feature, Tagger


class SceneObject(NamedTuple):
    lemma: str
    position: int  # Of the head word, in the caption's words.
    attributes: tuple[str, ...]


class Relation(NamedTuple):
    subject: int  # Both ends are places in CaptionGraph.objects.
    predicate: str
    object: int


@dataclass(frozen=True, slots=True)
class CaptionGraph:
    """One object for each mention, in the caption's order, and the relations between them."""

    objects: tuple[SceneObject, ...]
    relations: tuple[Relation, ...]

    def distinct_relations(self) -> list[Relation]:
        """Each relation once, and none of an object to itself."""
        return [one for one in dict.fromkeys(self.relations) if one.subject != one.object]

    def tuples(self) -> list[tuple[str, ...]]:
        """SPICE's tuples: (subject, relation, object), (object, attribute) and (object)."""
        names = [one.lemma for one in self.objects]
        return [
            *[(names[start], predicate, names[end]) for start, predicate, end in self.relations],
            *[(one.lemma, attribute) for one in self.objects for attribute in one.attributes],
            *zip(names),
        ]


def parse(words: Sequence[str]) -> CaptionGraph:
    """The graph that SPICE's parser would most likely give, with its habitual mistakes.

    `words` are lower-case tokens, as `rlcap.text.tokenizer.tokenize` gives them.

    >>> parse("two dogs are chasing a ball".split()).tuples()
    [('dog', 'chase', 'ball'), ('dog', 'two'), ('dog',), ('ball',)]
    """
    return _trained_parser(literal=False).parse(words)


def parse_literally(words: Sequence[str]) -> CaptionGraph:
    """The graph of what the caption says, for uses other than agreeing with SPICE.

    SPICE's parser often drops a participle or takes it for a noun, so that "a man riding a
    horse" is about a "riding", and it finds a "top" in "on top of". This one does neither.
    """
    return _trained_parser(literal=True).parse(words)


@dataclass(frozen=True)
class Parser:
    """Tags the words, groups them into phrases and links the phrases."""

    tagger: Tagger
    link_weights: Mapping[Feature, int]
    literal: bool

    def parse(self, texts: Sequence[str]) -> CaptionGraph:
        words, positions = read_words(texts)
        reader = PhraseReader(words, self.tagger.tag(words), positions, self.literal)
        link(reader.phrases, self.link_weights)
        return _assemble(reader.phrases, reader.nouns)


def weights_file(literal: bool) -> Path:
    return Path(__file__).parent / "resources" / f"{'literal' if literal else 'spice'}.json.gz"


@cache
def _trained_parser(literal: bool) -> Parser:
    tables = json.loads(gzip.decompress(weights_file(literal).read_bytes()))
    # Interned strings compare by address, which speeds up every look-up of a feature.
    roles, links = ({tuple(map(intern, key)): value for key, value in table} for table in tables)
    return Parser(Tagger(roles), links, literal)


def _assemble(phrases: list[Phrase], nouns: list[Phrase]) -> CaptionGraph:
    """Turn linked phrases into relations and attributes of `nouns`."""
    places = {noun: place for place, noun in enumerate(nouns)}
    with_objects = {phrase.governor for phrase in phrases if phrase.kind == NOUN}
    joint_subjects = _joint_subjects(phrases)
    relations = []
    for phrase in phrases:
        if not (phrase.subject and phrase.governor):
            continue
        for subject in joint_subjects if phrase.subject in joint_subjects else [phrase.subject]:
            subject = subject.antecedent or subject
            if phrase.kind == NOUN:
                start, end = places[subject], places[phrase.antecedent or phrase]
                if phrase.is_agent_of(phrase.governor):
                    start, end = end, start
                relations.append(Relation(start, phrase.predicate, end))
            elif phrase.kind == ADJECTIVE:
                subject.attributes += phrase.attributes
            elif phrase not in with_objects:
                subject.attributes.append(phrase.lemma)
    for noun in nouns:
        if noun.owner:
            relations.append(Relation(places[noun.owner], "have", places[noun]))
    objects = [SceneObject(noun.lemma, noun.position, tuple(noun.attributes)) for noun in nouns]
    return CaptionGraph(tuple(objects), tuple(relations))


def _joint_subjects(phrases: list[Phrase]) -> list[Phrase]:
    """The two nouns of "a man and a boy are ...", which share whatever is said of either."""
    if len(phrases) < 3 or phrases[1].joint != AND:
        return []
    first, second, third = phrases[:3]
    is_finite = third.joint.startswith(BE) or (third.kind == VERB and not third.word.inflection)
    return [first, second] if is_finite and first.kind == second.kind == NOUN else []
