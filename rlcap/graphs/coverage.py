"""How fully a caption says what a graph asks for, and nothing else."""

from collections.abc import Sequence
from functools import lru_cache

from rlcap.graphs.asg import Graph
from rlcap.graphs.lexicon import BE, look_up
from rlcap.graphs.matching import concept_of
from rlcap.graphs.parser import CaptionGraph
from rlcap.text.tokenizer import tokenize

# Bounds the search on very large graphs, which then get the best pairing found so far.
_MOST_PAIRINGS = 3000


def count_parts(graph: Graph | CaptionGraph) -> tuple[int, int, int]:
    """Objects, attributes and relations."""
    attributes = sum(len(one.attributes) for one in graph.objects)
    return len(graph.objects), attributes, len(graph.relations)


def coverage(said: CaptionGraph, graph: Graph) -> float:
    """The F1 of a caption's objects, attributes and relations, under the best pairing of objects.

    A part with a label needs that word or a synonym, and one without takes any word.
    Whatever the caption repeats counts as said, and is matched once.
    """
    matched = _Pairing(said, graph).best()
    return 2 * matched / (sum(count_parts(said)) + sum(count_parts(graph)))


class _Pairing:
    """A branch-and-bound search for the graph's object that each of the caption's stands for."""

    def __init__(self, said: CaptionGraph, graph: Graph) -> None:
        self._options = _options(said, graph)
        self._wanted: dict[tuple[int, int], list[str | None]] = {}
        for subject, target, name in graph.relations:
            self._wanted.setdefault((subject, target), []).append(name)
        # A relation is judged when the later of its ends is placed.
        self._due: list[dict[tuple[int, int], list[str]]] = [{} for _ in said.objects]
        for subject, predicate, target in said.distinct_relations():
            self._due[max(subject, target)].setdefault((subject, target), []).append(predicate)
        self._at_most = [0]
        """What the objects from each place on could add."""
        for options, due in zip(self._options[::-1], self._due[::-1], strict=True):
            most = options[0][0] + sum(map(len, due.values())) if options else 0
            self._at_most.insert(0, self._at_most[0] + most)
        self._ceiling = sum(map(min, count_parts(said), count_parts(graph)))
        self._best = self._tried = 0

    def best(self) -> int:
        self._extend([], 0)
        return self._best

    def _extend(self, partners: list[int], matched: int) -> None:
        place = len(partners)
        self._best, self._tried = max(self._best, matched), self._tried + 1
        if self._best >= min(matched + self._at_most[place], self._ceiling):
            return
        branches = []
        for gain, partner in self._options[place]:
            if partner not in partners:
                longer = [*partners, partner]
                for (subject, target), predicates in self._due[place].items():
                    if wanted := self._wanted.get((longer[subject], longer[target])):
                        gain += _count_matches(predicates, wanted)
                branches.append((gain, longer))
        branches.sort(key=lambda branch: -branch[0])
        for gain, longer in [*branches, (0, [*partners, -1])]:
            if self._tried < _MOST_PAIRINGS:
                self._extend(longer, matched + gain)


def _options(said: CaptionGraph, graph: Graph) -> list[list[tuple[int, int]]]:
    """For each of the caption's objects: what each possible partner earns it, the best first."""
    linked = {end for one in said.distinct_relations() for end in (one.subject, one.object)}
    should_link = {end for one in graph.relations for end in (one.subject, one.object)}
    options, seen = [], set()
    for place, (lemma, _, attributes) in enumerate(said.objects):
        words = [word for word in dict.fromkeys(attributes) if word != lemma]
        is_repeat = (lemma, *sorted(words)) in seen
        seen.add((lemma, *sorted(words)))
        # A list of nouns earns for its first alone, unless the graph is such a list too.
        is_listed = place > 0 and place not in linked
        own = [
            (1 + _count_matches(words, one.attributes), partner)
            for partner, one in enumerate(graph.objects)
            if (_names(lemma, one.name) if one.name else not is_repeat)
            and not (is_listed and partner in should_link)
        ]
        options.append(sorted(own, key=lambda option: -option[0]))
    return options


def _count_matches(words: Sequence[str], labels: Sequence[str | None]) -> int:
    """Each label takes one word that fits it, and each blank any word that is left."""
    left = list(words)
    for label in filter(None, labels):
        if fitting := [word for word in left if _means(word, label)]:
            left.remove(label if label in fitting else fitting[0])
    return len(words) - len(left) + min(len(left), labels.count(None))


@lru_cache(maxsize=1 << 16)
def _names(lemma: str, label: str) -> bool:
    """The parser knows an object by its last word: a "Traffic Light" is a light."""
    return _means(lemma, (tokenize(label) or [label])[-1])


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
