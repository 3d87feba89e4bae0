"""The readers of graphs, OCR tokens and labels, given files with one value changed."""

import json
from functools import reduce
from operator import getitem

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlcap import RlcapError
from rlcap.data.example import Example
from rlcap.data.object_labels import read_object_labels, read_synonyms
from rlcap.data.ocr import read_ocr
from rlcap.data.scene_graph_files import read_scene_graphs
from rlcap.data.sources import Reading, Sources
from rlcap.data.visual_genome import RegionReader
from rlcap.graphs.asg_json import read_graphs

DOG, CAT = ({"object_id": n, "name": "dog", "x": n, "y": 0, "w": 2, "h": 2} for n in (1, 2))
GRAPH = {
    "objects": [DOG | {"attributes": ["red"]}, CAT],
    "relationships": [{"subject_id": 1, "object_id": 2, "predicate": "on"}],
}
VRD_ENDS = {
    end: {"category": 0, "bbox": [0, n, 0, 5]} for n, end in [(4, "subject"), (5, "object")]
}
ROSETTA_BOX = {"bounding_box": {"top_left_x": 0, "top_left_y": 0, "width": 0.5, "height": 0.5}}
ODD = [None, True, -1, 0.5, 10**400, float("nan"), "", "x", [], [[]], [1], {}, {"a": 1}]


def scenes(path):
    return read_scene_graphs(path, RegionReader(tidies=True))


def ocr(path):
    return read_ocr(path, [Example("a.jpg", 1, [])])


FILES = {
    "graph": (
        read_graphs,
        {"objects": [{"box": [0, 0, 1, 1], "attributes": 1}] * 2, "relations": [[0, 1, "on"]]},
    ),
    "regions": (
        lambda path: Sources(path, Reading()).examples(),
        [{"image_id": 1, "regions": [{"region_id": 1, "phrase": "a dog", **GRAPH}]}],
    ),
    "scenes": (scenes, [{"image_id": 1, **GRAPH}]),
    "relationships": (
        scenes,
        [{"image_id": 1, "relationships": [{"subject": DOG, "object": CAT, "predicate": "on"}]}],
    ),
    "vrd": (scenes, {"a.jpg": [{"predicate": 0, **VRD_ENDS}]}),
    "ocr": (ocr, {"a.jpg": ["stop", {"text": "go", "box": [0, 0, 1, 1]}]}),
    "rosetta": (ocr, {"data": [{"image_id": 1, "ocr_tokens": ["go"], "ocr_info": [ROSETTA_BOX]}]}),
    "instances": (
        lambda path: read_object_labels([path]),
        {
            "images": [{"id": 1, "file_name": "a.jpg"}],
            "categories": [{"id": 1, "name": "dog"}],
            "annotations": [{"image_id": 1, "category_id": 1}],
        },
    ),
    "synonyms": (read_synonyms, {"dog": ["pup"]}),
}
each_file = pytest.mark.parametrize(("read", "document"), FILES.values(), ids=FILES)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("odd")
    for name in ("objects", "predicates"):
        (folder / f"{name}.json").write_text('["thing"]')
    return folder / "given.json"


def places(value):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    return [(key, *rest) for key in keys for rest in [(), *places(value[key])]]


@each_file
@settings(max_examples=40)
@given(data=st.data())
def test_an_odd_value_is_read_or_refused_with_the_files_name(read, document, path, data):
    *way, key = data.draw(st.sampled_from(places(document)))
    changed = json.loads(json.dumps(document))
    reduce(getitem, way, changed)[key] = data.draw(st.sampled_from(ODD))
    path.write_text(json.dumps(changed))
    try:
        read(path)
    except RlcapError as error:
        assert path.name in str(error)  # noqa: PT017 - Reading it is right too.


@each_file
def test_whole_numbers_may_have_a_decimal_point(read, document, path):
    path.write_text(json.dumps(document))
    plain = read(path)
    path.write_text(json.dumps(json.loads(json.dumps(document), parse_int=float)))
    assert plain
    assert read(path) == plain


def test_a_missing_ocr_word_is_not_read_as_none(path):
    record = {"image_id": 1, "ocr_tokens": [None], "ocr_info": [ROSETTA_BOX]}
    path.write_text(json.dumps({"data": [record]}))
    with pytest.raises(RlcapError, match="must be text"):
        ocr(path)
