"""The SPICE score of two sets of tuples (Anderson et al., 2016), exactly as SPICE 1.0 gives it."""

import copy
import math
import re
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache

from rlcap.graphs.wordnet import read_from_jar, synsets

# Strings pooled with their synset numbers. Two concepts match when they share a member.
Concept = frozenset[str | int]

_NUMBERS = frozenset("one two three four five six seven eight nine ten".split())
_COLORS = frozenset(
    """beige black blue brown cream dark gray green grey light maroon orange pink purple red
    violet white yellow""".split()
)


class ConceptGraph:
    """Tuples merged into one graph, in which synonyms share a node, an attribute or an edge.

    A tuple is (object), (object, attribute) or (subject, relation, object). Chain the tuples
    of all an image's references into one graph, and keep it: scoring does not change it.
    """

    __slots__ = ("_known", "_node_named", "attributes", "nodes", "relations")

    def __init__(self, tuples: Iterable[Sequence[str]]) -> None:
        self.nodes: list[Concept] = []
        self.attributes: dict[int, list[Concept]] = {}
        self.relations: dict[tuple[int, int], list[Concept]] = {}
        self._node_named: dict[str, int] = {}
        self._known: set[str | int] = set()  # Every node's members, to rule out a match at once.
        for parts in tuples:
            subject = self._node(parts[0])
            if len(parts) == 2:
                _merge(self.attributes.setdefault(subject, []), parts[1])
            elif len(parts) == 3:
                ends = (subject, self._node(parts[2]))
                _merge(self.relations.setdefault(ends, []), parts[1].removeprefix("be "))

    def __len__(self) -> int:
        """The number of tuples after merging."""
        return len(self.nodes) + _count(self.attributes.values()) + _count(self.relations.values())

    def nodes_matching(self, concept: Concept) -> list[int]:
        """The places in `nodes` of those that share a string or a synset with `concept`."""
        if self._known.isdisjoint(concept):
            return []
        return [place for place, node in enumerate(self.nodes) if not node.isdisjoint(concept)]

    def _node(self, name: str) -> int:
        """Join `name` to the most similar node, or found a new one."""
        if name in self._node_named:
            return self._node_named[name]
        concept = concept_of(name)
        if similar := self.nodes_matching(concept):
            place = max(similar, key=lambda other: _synset_overlap(concept, self.nodes[other]))
            self.nodes[place] |= concept
        else:
            place = len(self.nodes)
            self.nodes.append(concept)
        self._known |= concept
        self._node_named[name] = place
        return place


def spice(candidate: ConceptGraph, reference: ConceptGraph) -> float:
    """The F1 of the candidate's tuples against the reference's, or 0 when none match."""
    objects, attributes, relations = _matches(candidate, reference)
    matched = objects + attributes + relations
    return 2 * matched / (len(candidate) + len(reference)) if matched else 0.0


def category_scores(candidate: ConceptGraph, reference: ConceptGraph) -> dict[str, float]:
    """The F1 within each of SPICE's six categories, NaN where the reference has no such tuple."""
    objects, attributes, relations = _matches(candidate, reference)
    graphs = (candidate, reference)
    scores = {
        "Object": _f1(objects, *(len(graph.nodes) for graph in graphs)),
        "Attribute": _f1(attributes, *(_count(graph.attributes.values()) for graph in graphs)),
        "Relation": _f1(relations, *(_count(graph.relations.values()) for graph in graphs)),
    }
    for name, words in {"Cardinality": _NUMBERS, "Color": _COLORS, "Size": _sizes()}.items():
        narrowed = [_keep_attributes(graph, words) for graph in graphs]
        matched = _matches(*narrowed)[1]
        scores[name] = _f1(matched, *(_count(graph.attributes.values()) for graph in narrowed))
    return scores


def _matches(candidate: ConceptGraph, reference: ConceptGraph) -> tuple[int, int, int]:
    """How many of the candidate's objects, attributes and relations the reference has."""
    partners = [reference.nodes_matching(node) for node in candidate.nodes]
    attributes = relations = 0
    for node, said in candidate.attributes.items():
        wanted = [one for other in partners[node] for one in reference.attributes.get(other, ())]
        if wanted:
            attributes += _count_matching(said, wanted)
    for (subject, target), said in candidate.relations.items():
        wanted = [
            one
            for start in partners[subject]
            for end in partners[target]
            for one in reference.relations.get((start, end), ())
        ]
        if wanted:
            relations += _count_matching(said, wanted)
    return sum(map(bool, partners)), attributes, relations


def _count_matching(said: list[Concept], wanted: list[Concept]) -> int:
    return sum(not all(map(concept.isdisjoint, wanted)) for concept in said)


def _count(groups: Iterable[list[Concept]]) -> int:
    return sum(map(len, groups))


def _f1(matched: int, said: int, wanted: int) -> float:
    return 2 * matched / (said + wanted) if wanted else math.nan


@lru_cache(maxsize=1 << 16)
def concept_of(phrase: str) -> Concept:
    return frozenset({phrase, *synsets(phrase)})


def _merge(concepts: list[Concept], phrase: str) -> None:
    """Pool `phrase` into the first concept that it matches, or add it."""
    concept = concept_of(phrase)
    for place, other in enumerate(concepts):
        if not concept.isdisjoint(other):
            concepts[place] = other | concept
            return
    concepts.append(concept)


def _synset_overlap(first: Concept, second: Concept) -> float:
    """The Jaccard index of two concepts that share synsets but no string."""
    return len(first & second) / sum(isinstance(member, int) for member in first | second)


def _keep_attributes(graph: ConceptGraph, words: frozenset[str]) -> ConceptGraph:
    """A view of `graph` with only those attributes that are one of `words`, unmerged."""

    def is_listed(concept: Concept) -> bool:
        strings = [member for member in concept if isinstance(member, str)]
        return len(strings) == 1 and strings[0] in words

    view = copy.copy(graph)
    view.attributes = {
        node: list(filter(is_listed, said)) for node, said in graph.attributes.items()
    }
    return view


@cache
def _sizes() -> frozenset[str]:
    """SPICE defines this category by a list in its source, which pycocoevalcap installs."""
    source = read_from_jar("spice/spice-1.0.jar", "edu/anu/spice/TupleFilter.java")
    listing = source.partition("sizeAdjectives")[2].partition(";")[0]
    return frozenset(re.findall(r'"([^"]+)"', listing))
