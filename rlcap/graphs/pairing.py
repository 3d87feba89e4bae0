"""The best one-to-one pairing of a caption's objects with a graph's."""

from collections.abc import Callable, Sequence

from rlcap.graphs.asg import Graph
from rlcap.graphs.parser import Relation

# Bounds the search on very large graphs, which then get the best pairing found so far.
_MOST_TRIES = 3000

Options = Sequence[Sequence[tuple[int, int]]]
"""For each of the caption's objects: what it earns with each possible partner, and that partner."""
CountMatches = Callable[[Sequence[str], Sequence[str | None]], int]


class Pairing:
    """Branch and bound, placing the caption's objects in their order."""

    def __init__(
        self, options: Options, said: Sequence[Relation], graph: Graph, count_matches: CountMatches
    ) -> None:
        self._options, self._count_matches = options, count_matches
        self._wanted: dict[tuple[int, int], list[str | None]] = {}
        for subject, target, name in graph.relations:
            self._wanted.setdefault((subject, target), []).append(name)
        # A relation is judged when the later of its ends is placed.
        self._due: list[dict[tuple[int, int], list[str]]] = [{} for _ in options]
        for subject, predicate, target in said:
            self._due[max(subject, target)].setdefault((subject, target), []).append(predicate)
        self._at_most = [0]
        """What the objects from each place on could add."""
        for own, due in zip(options[::-1], self._due[::-1], strict=True):
            most = max(own)[0] + sum(map(len, due.values())) if own else 0
            self._at_most.insert(0, self._at_most[0] + most)

    def most_matches(self, ceiling: int) -> int:
        """The search ends early if it reaches `ceiling`."""
        self._best, self._tries, self._ceiling = 0, 0, ceiling
        self._extend([], 0)
        return self._best

    def _extend(self, partners: list[int], matched: int) -> None:
        place = len(partners)
        self._best, self._tries = max(self._best, matched), self._tries + 1
        if self._best >= min(matched + self._at_most[place], self._ceiling):
            return
        branches = []
        for gain, partner in self._options[place]:
            if partner not in partners:
                longer = [*partners, partner]
                for (subject, target), predicates in self._due[place].items():
                    if wanted := self._wanted.get((longer[subject], longer[target])):
                        gain += self._count_matches(predicates, wanted)
                branches.append((gain, longer))
        branches.sort(key=lambda branch: -branch[0])
        for gain, longer in [*branches, (0, [*partners, -1])]:
            if self._tries < _MOST_TRIES:
                self._extend(longer, matched + gain)
