"""Abstract scene graphs: which boxes a caption should mention, how fully, and in what relations."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from rlcap.errors import RlcapError
from rlcap.limits import CAPTION_GRAPH_NODES, GRAPH_NODES, GRAPH_OBJECTS

Box = tuple[float, float, float, float]
"""x1, y1, x2, y2"""
Size = tuple[float, float]
"""Width and height."""

OBJECT, ATTRIBUTE, RELATION = ROLES = range(3)

_NODES = "objects, attributes and relations"

_ROUNDING = 1.0  # Pixels. Some tools count them from 1.


class GraphObject(NamedTuple):
    box: Box
    attributes: tuple[str | None, ...] = ()
    """A label for each attribute, or None where it has none."""
    name: str | None = None


class GraphRelation(NamedTuple):
    subject: int  # Both ends are places in Graph.objects.
    object: int
    name: str | None = None


class Node(NamedTuple):
    role: int
    region: int
    """Its place in `Graph.regions()`. An attribute has that of its object."""
    order: int
    """An object's attributes are numbered from 1. Other nodes have 0."""


@dataclass(frozen=True, slots=True)
class Graph:
    """Boxes and their relations. Labels are optional: rewards use them, and policies never do."""

    objects: tuple[GraphObject, ...]
    relations: tuple[GraphRelation, ...] = ()
    size: Size | None = None
    """That of the frame in whose pixels the boxes are given."""
    place: str = field(default="the graph", compare=False, repr=False)
    """Where it was read, for error messages."""
    overhangs: bool = field(default=False, compare=False, repr=False)
    """Whether its source, such as Visual Genome, lets boxes reach beyond the frame."""

    def __post_init__(self) -> None:
        if not self.objects:
            raise RlcapError(f"{self.place}: a graph needs at least one object")
        require_few(len(self.objects), GRAPH_OBJECTS, "objects", self.place)
        require_few(self._count_nodes(), GRAPH_NODES, _NODES, self.place)
        for index, ((left, top, right, bottom), _, _) in enumerate(self.objects):
            if not (left < right and top < bottom):
                raise RlcapError(
                    f"{self.place}, objects[{index}]: {_spell(self.objects[index].box)} is no box; "
                    "give its corners [x1, y1, x2, y2], with x1 < x2 and y1 < y2"
                )
        for index, (*ends, _) in enumerate(self.relations):
            for end in ends:
                if not 0 <= end < len(self.objects):
                    raise RlcapError(
                        f"{self.place}, relations[{index}]: there is no object {end}; "
                        f"they are numbered from 0 to {len(self.objects) - 1}"
                    )

    def for_caption(self) -> "Graph":
        """This graph, if it is small enough for ASG2Caption, which pads a batch to its largest."""
        require_few(self._count_nodes(), CAPTION_GRAPH_NODES, _NODES, self.place)
        return self

    def inside(self, photograph: Size) -> "Graph":
        """This graph on a photograph, in whose pixels it is unless it has a `size` of its own."""
        width, height = size = self.size or photograph
        objects = []
        for index, one in enumerate(self.objects):
            left, top, right, bottom = one.box
            box = max(left, 0), max(top, 0), min(right, width), min(bottom, height)
            beyond = max(-left, -top, right - width, bottom - height)
            if box[0] >= box[2] or box[1] >= box[3] or (beyond > _ROUNDING and not self.overhangs):
                raise RlcapError(
                    f"{self.place}, objects[{index}]: the box {_spell(one.box)} does not lie "
                    f"inside the photograph, which is {width:g} x {height:g} pixels"
                )
            objects.append(one._replace(box=box))
        return replace(self, objects=tuple(objects), size=size)

    def regions(self) -> list[Box]:
        """Each object's box, then the box around each relation, as fractions of the frame."""
        width, height = self.size or (1, 1)
        corners = (one.box for one in self.objects)
        boxes = [(x1 / width, y1 / height, x2 / width, y2 / height) for x1, y1, x2, y2 in corners]
        return boxes + [enclose(boxes[one.subject], boxes[one.object]) for one in self.relations]

    def nodes(self) -> list[Node]:
        """Each object followed by its attributes, and then the relations."""
        nodes = [
            Node(ATTRIBUTE if order else OBJECT, place, order)
            for place, one in enumerate(self.objects)
            for order in range(len(one.attributes) + 1)
        ]
        first = len(self.objects)
        return nodes + [Node(RELATION, first + place, 0) for place in range(len(self.relations))]

    def without_labels(self) -> "Graph":
        objects = (GraphObject(one.box, (None,) * len(one.attributes)) for one in self.objects)
        relations = (GraphRelation(one.subject, one.object) for one in self.relations)
        return replace(self, objects=tuple(objects), relations=tuple(relations))

    def _count_nodes(self) -> int:
        return sum(1 + len(labels) for _, labels, _ in self.objects) + len(self.relations)


def require_few(count: int, most: int, parts: str, place: str) -> None:
    if count > most:
        raise RlcapError(
            f"{place}: this graph has {count:,} {parts}, and the limit is {most:,}; "
            "leave some out, or split it"
        )


def reach_of(graphs: Iterable[Graph]) -> Size:
    """The frame that boxes imply where nothing gives its size."""
    return enclose(*(one.box for graph in graphs for one in graph.objects))[2:]


def enclose(*boxes: Box) -> Box:
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)


def _spell(box: Box) -> str:
    return f"[{', '.join(f'{edge:g}' for edge in box)}]"
