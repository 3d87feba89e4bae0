"""How fully a caption says what a graph asks for, and nothing else."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from rlcap.graphs.asg import Graph
from rlcap.graphs.lexicon import BE, DETERMINER, look_up
from rlcap.graphs.matching import concept_of
from rlcap.graphs.pairing import Options, Pairing
from rlcap.graphs.parser import CaptionGraph
from rlcap.text.flaws import count_stutters, ends_badly
from rlcap.text.tokenizer import tokenize


def count_parts(graph: Graph | CaptionGraph) -> tuple[int, int, int]:
    """Objects, attributes and relations."""
    attributes = sum(len(one.attributes) for one in graph.objects)
    return len(graph.objects), attributes, len(graph.relations)


def coverage(words: Sequence[str], said: CaptionGraph, graph: Graph, labels: bool = True) -> float:
    """The F1 of a caption's objects, attributes and relations, under the best pairing of objects.

    `said` is the parse of `words`. A part with a label needs that word or a synonym, and one
    without takes any word. Repeats and stray words count as said, and match nothing.
    """
    graph = _one_word_a_part(graph)
    repeats = _repeats(words, said, graph)
    graph = graph if labels else graph.without_labels()
    pairing = Pairing(_options(said, repeats, graph), said.distinct_relations(), graph, _matches)
    matched = pairing.most_matches(sum(map(min, count_parts(said), count_parts(graph))))
    strays = count_stutters(words) + ends_badly(words)
    return 2 * matched / (sum(count_parts(said)) + strays + sum(count_parts(graph)))


@lru_cache(maxsize=1024)
def _one_word_a_part(graph: Graph) -> Graph:
    """As the parser sees it, a "tennis racket" is a racket with the attribute "tennis"."""

    def split(label: str | None) -> Sequence[str | None]:
        words = [word for word in tokenize(label or "") if look_up(word).kind != DETERMINER]
        return words or [label]

    objects = []
    for one in graph.objects:
        *modifiers, name = split(one.name)
        attributes = [word for label in one.attributes for word in split(label)]
        attributes += [word for word in modifiers if word not in attributes]
        objects.append(one._replace(attributes=tuple(attributes), name=name))
    return replace(graph, objects=tuple(objects))


def _repeats(words: Sequence[str], said: CaptionGraph, graph: Graph) -> set[int]:
    """The caption's objects whose noun has had its turns.

    A noun has as many as the graph's commonest name. Where names are missing it has a second,
    if the caption tells the two apart.
    """
    names = Counter(one.name for one in graph.objects)
    has_blanks, turns = names.pop(None, 0), max(names.values(), default=1)
    earlier: dict[str, list[set[str]]] = {}
    repeats, start = set(), 0
    for place, (lemma, position, attributes) in enumerate(said.objects):
        uses = earlier.setdefault(lemma, [])
        differs = set(attributes) not in uses or "another" in words[start:position]
        if len(uses) >= (max(turns, 2) if has_blanks and differs else turns):
            repeats.add(place)
        uses.append(set(attributes))
        start = position
    return repeats


def _options(said: CaptionGraph, repeats: set[int], graph: Graph) -> Options:
    linked = {end for one in said.distinct_relations() for end in (one.subject, one.object)}
    should_link = {end for one in graph.relations for end in (one.subject, one.object)}
    options = []
    for place, (lemma, _, attributes) in enumerate(said.objects):
        words = [word for word in dict.fromkeys(attributes) if word != lemma]
        # A list of nouns earns for its first alone, unless the graph is such a list too.
        is_listed = place > 0 and place not in linked
        own = [
            (1 + _matches(words, one.attributes, most_nouns=1), partner)
            for partner, one in enumerate(graph.objects)
            if (_means(lemma, one.name) if one.name else place not in repeats)
            and not (is_listed and partner in should_link)
        ]
        options.append(own)
    return options


def _matches(
    words: Sequence[str], labels: Sequence[str | None], most_nouns: int | None = None
) -> int:
    """Each label takes one word that fits it, and each blank any word that is left.

    The parser takes a row of nouns for one object's attributes, so only `most_nouns` fill blanks.
    """
    left = list(words)
    for label in filter(None, labels):
        if fitting := [word for word in left if _means(word, label)]:
            left.remove(label if label in fitting else fitting[0])
    surplus = 0 if most_nouns is None else max(sum(map(_is_noun, left)) - most_nouns, 0)
    return len(words) - len(left) + min(len(left) - surplus, labels.count(None))


def _is_noun(word: str) -> bool:
    entry = look_up(word)
    return entry.tag.startswith("NN") and "a" not in entry.shape


@lru_cache(maxsize=1 << 16)
def _means(phrase: str, label: str) -> bool:
    return any(not concept_of(phrase).isdisjoint(concept_of(form)) for form in _forms(label))


def _forms(label: str) -> set[str]:
    """The parser's words are lemmas, so "is Sitting on" must also be tried as "sit on"."""
    words = [look_up(word) for word in tokenize(label)]
    words = [word for word in words if word.kind != BE] or words
    nouns = [word.noun for word in words]
    verbs = [word.verb or word.text for word in words]
    return {label, " ".join(nouns), " ".join(verbs)}
