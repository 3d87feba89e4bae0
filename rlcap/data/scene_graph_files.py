"""Scene graphs of whole images, from Visual Genome and from VRD."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import ijson

from rlcap.data.example import Example
from rlcap.data.fields import require, require_id
from rlcap.data.visual_genome import RegionReader
from rlcap.errors import RlcapError
from rlcap.graphs.asg import Graph, GraphRelation, Size, reach_of
from rlcap.graphs.asg_json import is_number, is_whole, placed_items, placed_parts
from rlcap.text.files import read_json
from rlcap.text.json_stream import stream_items

_HEAD = 1 << 16
_VRD = re.compile(rb'\W*\{\s*"[^"]++"\s*:\s*\[.*?"predicate"\s*:\s*"?\d', re.S)
_ENDS = ("subject", "object")


def read_scene_graphs(path: Path, reader: RegionReader) -> list[Example] | None:
    """One example an image, unless the file is of another kind. `reader` counts what is broken."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        head = file.read(_HEAD)
    if _VRD.match(head) and b'"captions"' not in head:
        records = _vrd_records(path)
    elif re.match(rb"\W*\[", head) and _starts_with_scene(path, head):
        records = _genome_records(path)
    else:
        return None
    examples: dict[str, Example] = {}
    for place, example, record in records:
        example.scene = reader.read_graph(record, place)
        if example.scene is None:
            reader.dropped["images with no objects"] += 1
        elif examples.setdefault(example.image, example) is not example:
            raise RlcapError(f"{place}: {example.image} came earlier")
    if not examples:
        raise RlcapError(f"{path} holds no objects")
    return list(examples.values())


def fit_scene(graph: Graph, photograph: Size | None, dropped: Counter[str]) -> Graph | None:
    """Cut to the photograph. With none, the frame is as large as the boxes reach."""
    size = photograph or reach_of([graph])
    kept = {}
    for place, one in enumerate(graph.objects):
        left, top, right, bottom = one.box
        if max(left, 0) < min(right, size[0]) and max(top, 0) < min(bottom, size[1]) and one.name:
            kept[place] = one
    numbers = {place: number for number, place in enumerate(kept)}
    relations = tuple(
        GraphRelation(numbers[a], numbers[b], name)
        for a, b, name in graph.relations
        if a in kept and b in kept and name
    )
    dropped["objects outside the photograph, or with no name"] += len(graph.objects) - len(kept)
    dropped["relationships of those, or with no name"] += len(graph.relations) - len(relations)
    if not kept:
        return None
    return replace(graph, objects=tuple(kept.values()), relations=relations).inside(size)


def _starts_with_scene(path: Path, head: bytes) -> bool:
    try:
        with closing(stream_items(path)) as items:
            first = next(items, None)
    except (ijson.JSONError, UnicodeDecodeError):
        # Whichever reader takes it says what is wrong.
        return b'"relationships"' in head and not re.search(rb'"(captions|regions)"', head)
    return isinstance(first, dict) and "relationships" in first and "captions" not in first


def _genome_records(path: Path) -> Iterator[tuple[str, Example, dict[str, Any]]]:
    """`scene_graphs.json` lists the objects, and `relationships.json` embeds them.

    They are streamed, since they take many gigabytes when read whole.
    """
    number = 0
    try:
        for number, record in enumerate(stream_items(path), 1):
            place = f"{path}, item {number}"
            image_id = require_id(record, "image_id", place)
            if "objects" not in record:
                record = _unembed(placed_parts(record, "relationships", place))
            yield place, Example(f"{image_id}.jpg", image_id, []), record
    except (ijson.JSONError, UnicodeDecodeError) as error:
        cause = str(error).splitlines()[0].rpartition("error: ")[2]
        raise RlcapError(f"{path}, item {number + 1}: not valid UTF-8 JSON ({cause})") from error


def _vrd_records(path: Path) -> Iterator[tuple[str, Example, dict[str, Any]]]:
    """Its training file brings the test file that lies beside it."""
    labels = {
        kind: _vrd_names(path.with_name(f"{kind}.json")) for kind in ("objects", "predicates")
    }

    def label(kind: str, record: Any, key: str, place: str) -> str:
        number = require(record, key, place, int, float)
        if not (is_whole(number) and 0 <= number < len(labels[kind])):
            raise RlcapError(f"{place}: {kind}.json has no number {number}")
        return labels[kind][int(number)]

    def as_object(record: Any, place: str) -> dict[str, Any]:
        edges = require(record, "bbox", place, list)
        if len(edges) != 4 or not all(map(is_number, edges)):
            raise RlcapError(f'{place}: "bbox" must be [ymin, ymax, xmin, xmax], not {edges!r:.60}')
        top, bottom, left, right = edges  # The last row and column are inside.
        name = label("objects", record, "category", place)
        box = {"x": left, "y": top, "w": right + 1 - left, "h": bottom + 1 - top}
        return {"object_id": f"{name} {[*map(float, edges)]}", "name": name, **box}

    test = path.with_name(path.name.replace("train", "test"))
    files = {path: "train", test: "test"} if test != path and test.is_file() else {path: None}
    for file, split in files.items():
        if not isinstance(document := read_json(file), dict):
            raise RlcapError(f"{file}: expected a map from file names to lists of relationships")
        for image in document:
            relationships = [
                (
                    {end: as_object(require(one, end, at, dict), at) for end in _ENDS}
                    | {"predicate": label("predicates", one, "predicate", at)},
                    at,
                )
                for one, at in placed_items(document, image, str(file))
            ]
            yield f"{file}, {image}", Example(image, image, [], split), _unembed(relationships)


def _vrd_names(path: Path) -> list[str]:
    if not isinstance(names := read_json(path), list):
        raise RlcapError(f'{path}: expected a list of names, such as ["person", "sky"]')
    return names


def _unembed(relationships: list[tuple[Any, str]]) -> dict[str, Any]:
    objects: dict[str, Any] = {}
    linked = []
    for record, place in relationships:
        ids = {}
        for end in _ENDS:
            one = require(record, end, place, dict)
            ids[f"{end}_id"] = str(require_id(one, "object_id", place))
            objects.setdefault(ids[f"{end}_id"], one)
        linked.append({"predicate": record.get("predicate"), **ids})
    return {"objects": list(objects.values()), "relationships": linked}
