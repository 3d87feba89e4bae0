"""Graphs as users write them: in a file of their own, or in a JSON Lines record."""

from numbers import Real
from pathlib import Path
from typing import Any
from unicodedata import normalize

from rlcap.errors import RlcapError
from rlcap.graphs.asg import Graph, GraphObject, GraphRelation, require_few
from rlcap.limits import GRAPH_NODES, GRAPH_OBJECTS
from rlcap.text.files import parse_json_values, placed_records, read_text

_MOST_ATTRIBUTES = 100


def read_graphs(path: Path) -> list[Graph]:
    """One graph, a JSON list of graphs, or one graph a line."""
    values = parse_json_values(read_text(path), path)
    if len(values) == 1 and not isinstance(values[0][1], list):
        return [parse_graph(values[0][1], str(path))]
    if not (records := placed_records(values, path)):
        raise RlcapError(f"{path} holds no graph")
    return [parse_graph(value, place) for place, value in records]


def parse_graph(value: Any, place: str) -> Graph:
    _check_keys(value, place, "objects", "relations", "size")
    size = None if value.get("size") is None else _numbers(value, "size", place, "width, height")
    if size and min(size) <= 0:
        raise RlcapError(f'{place}: "size" must be above 0, not {value["size"]}')
    objects = tuple(_object(*item) for item in placed_parts(value, "objects", place))
    relations = tuple(_relation(*item) for item in placed_parts(value, "relations", place))
    return Graph(objects, relations, size, place).for_caption()


def graph_to_json(graph: Graph) -> dict[str, Any]:
    """What `parse_graph` reads."""
    objects = [
        {"box": list(o.box), "name": o.name, "attributes": [*o.attributes]} for o in graph.objects
    ]
    size = graph.size and list(graph.size)
    return {"objects": objects, "relations": list(map(list, graph.relations)), "size": size}


def _object(value: Any, place: str) -> GraphObject:
    _check_keys(value, place, "box", "attributes", "name")
    attributes = value.get("attributes") or 0
    if is_whole(attributes) and 0 <= attributes <= _MOST_ATTRIBUTES:
        attributes = [None] * int(attributes)
    if not isinstance(attributes, list | tuple):
        raise RlcapError(
            f'{place}: "attributes" must be a count from 0 to {_MOST_ATTRIBUTES} or a list of '
            f"words, not {attributes!r:.60}"
        )
    labels = tuple(parse_label(attribute, place) for attribute in attributes)
    box = _numbers(value, "box", place, "x1, y1, x2, y2")
    return GraphObject(box, labels, parse_label(value.get("name"), place))


def _relation(value: Any, place: str) -> GraphRelation:
    if not (
        isinstance(value, list | tuple) and len(value) in (2, 3) and all(map(is_whole, value[:2]))
    ):
        raise RlcapError(
            f'{place}: expected [subject, object] or [subject, object, "label"], where both are '
            f"the numbers of objects, not {value!r:.60}"
        )
    if value[0] == value[1]:
        raise RlcapError(f"{place}: this relates the object {value[0]} to itself")
    label = parse_label(value[2], place) if len(value) == 3 else None
    return GraphRelation(int(value[0]), int(value[1]), label)


def _check_keys(value: Any, place: str, required: str, *optional: str) -> None:
    """A misspelt key would otherwise drop part of the graph unseen."""
    if not isinstance(value, dict):
        raise RlcapError(f'{place}: expected an object with "{required}", found {value!r:.60}')
    if unknown := value.keys() - {required, *optional}:
        known = ", ".join([required, *optional])
        raise RlcapError(f'{place}: "{min(unknown)}" is not a key here (there are: {known})')
    if required not in value:
        raise RlcapError(f'{place}: "{required}" is missing')


def placed_parts(value: dict[str, Any], key: str, place: str) -> list[tuple[Any, str]]:
    """A graph's objects or the like. A list that no graph could hold is refused unread."""
    if isinstance(parts := value.get(key), list | tuple):
        require_few(len(parts), GRAPH_OBJECTS if key == "objects" else GRAPH_NODES, key, place)
    return placed_items(value, key, place)


def placed_items(value: dict[str, Any], key: str, place: str) -> list[tuple[Any, str]]:
    """The items of an optional list, each with its place."""
    items = [] if value.get(key) is None else value[key]
    if not isinstance(items, list | tuple):
        raise RlcapError(f'{place}: "{key}" must be a list, not {items!r:.60}')
    return [(item, f"{place}, {key}[{index}]") for index, item in enumerate(items)]


def _numbers(value: dict[str, Any], key: str, place: str, names: str) -> Any:
    numbers = value[key]
    fits = isinstance(numbers, list | tuple) and len(numbers) == len(names.split())
    if not fits or not all(map(is_number, numbers)):
        raise RlcapError(f'{place}: "{key}" must be the numbers [{names}], not {numbers!r:.60}')
    return tuple(numbers)


def parse_label(value: Any, place: str) -> str | None:
    if not isinstance(value, str | None):
        raise RlcapError(f"{place}: a label must be text, not {value!r:.60}")
    return " ".join(normalize("NFC", value or "").split()) or None


def is_number(value: Any) -> bool:
    """Not NaN, and not so large that a float32 could not hold it."""
    return (
        isinstance(value, Real)
        and not isinstance(value, bool)
        and value < 1e30
        and not value < -1e30
    )


def is_whole(value: Any) -> bool:
    return is_number(value) and value == int(value)
