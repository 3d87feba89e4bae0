"""Visual Genome's regions: a phrase each, with the objects and relationships that it names."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from rlcap.data.example import Example
from rlcap.data.fields import require, require_id
from rlcap.errors import RlcapError
from rlcap.graphs.asg import Graph, GraphObject, GraphRelation
from rlcap.graphs.asg_json import is_number, parse_label, placed_items, placed_parts

logger = logging.getLogger(__name__)

Node = TypeVar("Node")


def is_visual_genome(record: Any) -> bool:
    # In our own JSON Lines, "regions" is a free column.
    return isinstance(record, dict) and "regions" in record and "captions" not in record


def read_visual_genome(
    records: Iterable[tuple[str, Any]], path: Path
) -> Iterator[tuple[str, Example]]:
    """The images of `region_graphs.json`, each with its place."""
    reader = RegionReader(tidies=True)
    for place, record in records:
        image_id = require_id(record, "image_id", place)
        require(record, "regions", place, list)
        regions, seen = [], set()
        for region, position in placed_items(record, "regions", place):
            region_id = require_id(region, "region_id", position)
            key = str(region_id), require(region, "phrase", position, str)
            if key in seen:
                reader.dropped["repeated regions"] += 1
            else:
                regions.append((region, f"{path}, image {image_id}, region {region_id}"))
            seen.add(key)
        if example := reader.read_image(f"{image_id}.jpg", image_id, regions):
            yield place, example
    reader.report(path)


class RegionReader:
    """Reads regions as Visual Genome and asg2cap spell them, and counts what it leaves out.

    One that `tidies` also leaves out repeats, and relationships that do not join two objects.
    """

    def __init__(self, *, tidies: bool) -> None:
        self._tidies = tidies
        self.dropped: Counter[str] = Counter()

    def read_image(
        self, image: str, image_id: int | str, regions: Iterable[tuple[Any, str]]
    ) -> Example | None:
        example = Example(image, image_id, [])
        for region, place in regions:
            if (phrase := require(region, "phrase", place, str)).strip():
                example.captions.append(phrase)
                graph = self.read_graph(region, place)
                example.graphs.append(graph and graph.for_caption())
            else:
                self.dropped["blank phrases"] += 1
        if not example.captions:
            self.dropped["images with no phrase"] += 1
            return None
        return example

    def report(self, source: Path) -> None:
        if counts := [f"{what}: {count:,}" for what, count in self.dropped.items() if count]:
            logger.warning(f"Left out of {source}: {'; '.join(counts)}.")

    def read_graph(self, region: dict[str, Any], place: str) -> Graph | None:
        require(region, "objects", place, list)
        objects: list[GraphObject] = []
        numbers: dict[str, int | None] = {}  # None stands for an object that is left out.
        for record, position in placed_parts(region, "objects", place):
            object_id, one = _id(record, "object_id", position), self._object(record, position)
            left, top, right, bottom = one.box
            if left >= right or top >= bottom:
                self.dropped["objects with an empty box"] += 1
                numbers.setdefault(object_id, None)
            elif self._tidies and numbers.get(object_id) is not None:
                self.dropped["repeated objects"] += 1
            else:
                numbers[object_id] = len(objects)
                objects.append(one)
        listed = placed_parts(region, "relationships", place)
        relations = filter(None, (self._relation(*item, numbers) for item in listed))
        distinct = self._distinct(list(relations), "relationships")
        if len(objects) < len(region["objects"]):
            place += ", of what is kept"  # Errors number the graph's objects, not the file's.
        return Graph(tuple(objects), distinct, place=place, overhangs=True) if objects else None

    def _object(self, record: dict[str, Any], place: str) -> GraphObject:
        x, y, width, height = (require(record, key, place, int, float) for key in "xywh")
        if not all(map(is_number, (x, y, width, height))):
            raise RlcapError(f'{place}: "x", "y", "w" and "h" must be numbers of pixels')
        names = [(record.get("name"), place), *placed_items(record, "names", place)]
        name = next(filter(None, (_label(*item) for item in names)), None)
        labels = [_label(*item) for item in placed_parts(record, "attributes", place)]
        return GraphObject(
            (x, y, x + width, y + height), self._distinct(labels, "attributes"), name
        )

    def _relation(
        self, record: Any, place: str, numbers: Mapping[str, int | None]
    ) -> GraphRelation | None:
        ids = [_id(record, key, place) for key in ("subject_id", "object_id")]
        if not self._tidies and (unknown := [end for end in ids if end not in numbers]):
            raise RlcapError(f"{place}: no object of this region has the id {unknown[0]}")
        subject, target = map(numbers.get, ids)
        if subject is None or target is None:
            self.dropped["relationships with a missing end"] += 1
        elif self._tidies and subject == target:
            self.dropped["relationships of an object with itself"] += 1
        else:
            label = _label(record.get("predicate", record.get("name")), place)
            return GraphRelation(subject, target, label)
        return None

    def _distinct(self, nodes: list[Node], what: str) -> tuple[Node, ...]:
        kept = tuple(dict.fromkeys(nodes) if self._tidies else nodes)
        self.dropped[f"repeated {what}"] += len(nodes) - len(kept)
        return kept


def _id(record: Any, key: str, place: str) -> str:
    return str(require_id(record, key, place))


def _label(value: Any, place: str) -> str | None:
    label = parse_label(value, place)
    return label and label.lower()
