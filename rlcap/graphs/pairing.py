"""The best one-to-one pairing of a caption's objects with a graph's."""

from collections.abc import Callable, Iterator, Sequence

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
        best, tries = 0, 0
        # A stack, since a long caption has more objects than Python allows nested calls.
        stack: list[Iterator[tuple[int, list[int]]]] = [iter([(0, [])])]
        while stack and tries < _MOST_TRIES:
            if (branch := next(stack[-1], None)) is None:
                stack.pop()
                continue
            matched, partners = branch
            best, tries = max(best, matched), tries + 1
            if best < min(matched + self._at_most[len(partners)], ceiling):
                stack.append(self._branches(partners, matched))
        return best

    def _branches(self, partners: list[int], matched: int) -> Iterator[tuple[int, list[int]]]:
        """The ways to place the next object, best first. The last gives it no partner."""
        place, taken, gains = len(partners), set(partners), []
        for gain, partner in self._options[place]:
            if partner not in taken:
                for (subject, target), predicates in self._due[place].items():
                    other = partners[min(subject, target)]
                    ends = (partner, other) if subject == place else (other, partner)
                    if wanted := self._wanted.get(ends):
                        gain += self._count_matches(predicates, wanted)
                gains.append((gain, partner))
        gains.sort(key=lambda option: -option[0])
        for gain, partner in [*gains, (0, -1)]:
            yield matched + gain, [*partners, partner]
