"""Graphs from each source, and the features of their boxes. Pictures and models are tiny."""

import json
import logging
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from conftest import CPU, SHARED, needs_shared, read_captions, write_lines
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from test_vision import noise, save_model

import rlcap
from rlcap import RlcapError
from rlcap.data.entities import add_entity_graphs
from rlcap.data.example import Example
from rlcap.data.graph_table import index_graphs
from rlcap.graphs.asg import Graph, GraphObject, GraphRelation
from rlcap.graphs.asg_json import read_graphs
from rlcap.vision.pixels import PixelEncoder
from rlcap.vision.pooling import pool_boxes

DOG = {
    "objects": [
        {"box": [0, 0, 20, 10], "name": "dog", "attributes": ["small", "brown"]},
        {"box": [10, 5, 40, 20], "attributes": 1},
    ],
    "relations": [[0, 1, "runs  on"], [1, 0]],
}
DOG_OBJECTS = (((0, 0, 20, 10), ("small", "brown"), "dog"), ((10, 5, 40, 20), (None,), None))
DOG_RELATIONS = ((0, 1, "runs on"), (1, 0, None))


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()


@pytest.fixture
def log(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("rlcap"), "propagate", True)
    caplog.set_level(logging.INFO, "rlcap")
    return caplog


def write_json(path, value):
    Path(path).write_text(json.dumps(value), encoding="utf-8")
    return Path(path)


def photos(*names):
    """Pictures of 40 x 20 pixels."""
    for seed, name in enumerate(names):
        Path("photos", name).parent.mkdir(exist_ok=True)
        noise(Path("photos", name), (20, 40), seed)


def from_photos(source, **options):
    return rlcap.prepare(source, "data", **{"images": "photos", "encoder": "pixels"} | options)


def lines(*records):
    return write_lines(Path("captions.jsonl"), [{"split": "train"} | one for one in records])


def record(*graphs, image="a.png"):
    return {"image": image, "captions": [f"text {n}" for n in range(len(graphs))], "graphs": graphs}


def boxed(*boxes, **more):
    return {"objects": [{"box": box} for box in boxes], **more}


def graphs_of(data):
    return [example.graphs[0] for example in data.per_graph().examples]


def node_features(data, index):
    return data.per_graph().batch(torch.tensor([index]), CPU).graphs.features.numpy()


def assert_refused(words, function, *arguments, **options):
    with pytest.raises(RlcapError) as caught:
        function(*arguments, **options)
    for word in words:
        assert word in str(caught.value)
    assert not list(Path().glob("*data*"))


# Graph files and JSON Lines


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (json.dumps(DOG), 1),
        ("\ufeff" + json.dumps(DOG, indent=2).replace("\n", "\r\n"), 1),
        (json.dumps([DOG, DOG], indent=1), 2),
        (f"{json.dumps(DOG)}\n\n" * 3, 3),
    ],
)
def test_a_graph_file_holds_one_graph_a_list_or_lines(text, count):
    Path("g.json").write_bytes(text.encode())
    assert read_graphs(Path("g.json")) == [Graph(DOG_OBJECTS, DOG_RELATIONS)] * count


ONE, TWO = [0, 0, 4, 4], [4, 4, 8, 8]
BAD_GRAPHS = [
    ({"objects": []}, ": a graph needs at least one object"),
    ({}, ': "objects" is missing'),
    ("dog", ': expected an object with "objects"'),
    ({"objects": {"box": ONE}}, ': "objects" must be a list'),
    (boxed(ONE, relation=[]), ': "relation" is not a key here'),
    (boxed(ONE, size=[0, 4]), ': "size" must be above 0'),
    (boxed(ONE, size=4), ': "size" must be the numbers [width, height]'),
    (boxed(ONE, [4, 4, 4, 8]), ", objects[1]: [4, 4, 4, 8] is no box"),
    (boxed([0, 0, 4]), ', objects[0]: "box" must be the numbers'),
    (boxed([0, 0, "4", 4]), ', objects[0]: "box" must be the numbers'),
    (boxed([0, 0, float("nan"), 4]), ', objects[0]: "box" must be the numbers'),
    ({"objects": [{"name": "dog"}]}, ', objects[0]: "box" is missing'),
    ({"objects": [{"box": ONE, "name": 3}]}, ", objects[0]: a label must be text"),
    ({"objects": [{"box": ONE, "attributes": -1}]}, ', objects[0]: "attributes" must be a count'),
    ({"objects": [{"box": ONE, "attributes": "red"}]}, ', objects[0]: "attributes" must be'),
    (boxed(ONE, TWO, relations=[[0, 1], [0, 2]]), ", relations[1]: there is no object 2"),
    (boxed(ONE, TWO, relations=[[-1, 0]]), ", relations[0]: there is no object -1"),
    (boxed(ONE, TWO, relations=[[1, 1]]), ", relations[0]: this relates the object 1 to itself"),
    (boxed(ONE, TWO, relations=[[0, "on", 1]]), ", relations[0]: expected [subject, object]"),
]


@pytest.mark.parametrize(("graph", "message"), BAD_GRAPHS)
def test_a_bad_graph_is_refused_with_its_place(graph, message):
    assert_refused([f"g.json, item 2{message}"], read_graphs, write_json("g.json", [DOG, graph]))
    file = lines(record(DOG), record(None, graph, image="b.png"))
    assert_refused([f"captions.jsonl, line 2, graphs[1]{message}"], read_captions, file)


def test_graphs_must_be_there_and_one_a_caption():
    assert_refused(["g.json holds no graph"], read_graphs, write_json("g.json", []))
    file = lines(record(DOG) | {"captions": ["one", "two"]})
    assert_refused(['line 1: there are 2 captions and 1 "graphs"'], read_captions, file)


def test_graphs_stay_with_their_captions_through_merging_and_the_disk():
    photos("a.png", "b.png", "c.png")
    data = from_photos(
        lines(
            {"image": "c.png", "captions": ["no graph"], "mood": 0},
            {"image": "a.png", "captions": ["first"], "mood": 1},
            {"image": "b.png", "captions": "other", "graphs": [boxed(ONE)], "mood": 2},
            {"image": "a.png", "captions": ["second", "third"], "graphs": [None, DOG], "mood": 1},
            {"image": "a.png", "captions": ["fourth"], "graphs": None, "mood": 1},
        )
    )
    assert data.examples[1].captions == ["first", "second", "third", "fourth"]
    each = data.per_graph()
    assert [(e.image, e.captions, e.columns, e.split) for e in each.examples] == [
        ("a.png", ["third"], {"mood": 1}, data.examples[1].split),
        ("b.png", ["other"], {"mood": 2}, data.examples[2].split),
    ]
    assert graphs_of(data)[0] == Graph(DOG_OBJECTS, DOG_RELATIONS, (40, 20))
    pooled = each.batch(torch.tensor([1, 0]), CPU).pooled
    np.testing.assert_array_equal(pooled, data.features.pooled[[2, 1]])
    assert each.open_image(1).tobytes() == Image.open("photos/b.png").tobytes()
    assert each.per_graph() is each
    assert each.fingerprint == data.fingerprint


def test_a_size_puts_boxes_in_another_frame():
    photos("a.png")
    larger = boxed([100, 200, 300, 800], size=[400, 800])
    data = from_photos(lines(record(boxed([10, 5, 30, 20]), larger, boxed([0, 0, 41, 20]))))
    quarters = [(0.25, 0.25, 0.75, 1)]
    assert [graph.regions() for graph in graphs_of(data)] == [quarters, quarters, [(0, 0, 1, 1)]]
    assert len(np.load("data/boxes.npy")) == 2


@pytest.mark.parametrize("box", [[0, 0, 42, 20], [-2, 0, 4, 4], [40, 0, 41, 4], [0, 0, 20, 40]])
def test_a_box_outside_the_photograph_is_refused(box):
    photos("a.png")
    words = [f"line 1, graphs[1], objects[1]: the box {box}", "40 x 20 pixels"]
    assert_refused(words, from_photos, lines(record(None, boxed(ONE, box))))


def test_with_ready_features_a_graph_is_checked_against_its_own_size():
    np.save("photos/a.npy", np.ones(3))
    file = lines(record(boxed(TWO, size=[6, 6])))
    assert_refused(["objects[0]", "6 x 6"], rlcap.prepare, file, "data", features="photos")
    data = rlcap.prepare(lines(record(DOG)), "data", features="photos")
    assert graphs_of(data) == [Graph(DOG_OBJECTS, DOG_RELATIONS)]
    assert data.per_graph().features.sizes == {"pooled": 3}


def test_boxes_are_in_the_upright_photograph():
    upright, turned = Image.open(noise("photos/a.png", (40, 20))), Image.Exif()
    turned[0x0112] = 6
    upright.rotate(90, expand=True).save("photos/b.png", exif=turned)
    assert_refused(["20 x 40"], from_photos, lines(record(boxed([0, 0, 40, 20]), image="b.png")))
    graph = boxed([0, 25, 10, 40])
    data = from_photos(lines(record(graph), record(graph, image="b.png")))
    np.testing.assert_allclose(node_features(data, 0), node_features(data, 1), atol=1e-6)


def test_data_without_graphs_says_how_to_get_them_and_format_1_opens():
    photos("a.png")
    data = from_photos(lines(record(None)), grid=0)
    assert sorted(p.name for p in Path("data").iterdir()) == [
        "examples.jsonl",
        "manifest.json",
        "pooled.npy",
    ]
    manifest = json.loads(Path("data/manifest.json").read_text())
    del manifest["graphs"]
    write_json("data/manifest.json", manifest | {"format_version": 1})
    old = rlcap.open_data("data")
    assert old.fingerprint == data.fingerprint
    with pytest.raises(
        RlcapError, match=r"the policy needs graphs, and .*data has none.*--entities"
    ):
        old.per_graph("the policy")


def test_changed_graphs_are_noticed():
    photos("a.png")
    before = from_photos(lines(record(DOG))).fingerprint
    stored = Path("data/graphs.jsonl")
    stored.write_text(stored.read_text().replace("dog", "cat"))
    with pytest.raises(RlcapError, match=r"graphs of the data .* are damaged"):
        rlcap.open_data("data").per_graph()
    shutil.rmtree("data")
    assert from_photos(lines(record(boxed(ONE)))).fingerprint != before


# Box features

spans = st.lists(st.integers(0, 12), min_size=2, max_size=2, unique=True).map(sorted)


@given(st.integers(1, 5), st.integers(1, 5), st.lists(st.tuples(spans, spans), max_size=4))
def test_pooling_equals_the_mean_of_an_enlarged_map(rows, columns, twelfths):
    grid = np.random.default_rng(0).normal(size=(3, rows, columns))
    fine = grid.repeat(12, 1).repeat(12, 2)
    expected = [
        fine[:, y1 * rows : y2 * rows, x1 * columns : x2 * columns].mean((1, 2))
        for (x1, x2), (y1, y2) in twelfths
    ]
    boxes = [(x1 / 12, y1 / 12, x2 / 12, y2 / 12) for (x1, x2), (y1, y2) in twelfths]
    pooled = pool_boxes(torch.tensor(grid), boxes)
    np.testing.assert_allclose(pooled, np.reshape(expected, (-1, 3)), atol=1e-9)


@pytest.mark.parametrize("kind", ["resnet", "vit", "siglip"])
@torch.no_grad()
def test_box_features_are_the_models_own_under_the_box(kind):
    model = save_model(kind, Path("encoder"))
    photos("a.png")
    graph = boxed([20, 0, 40, 10], [20, 10, 40, 20], relations=[[0, 1]])
    data = from_photos(lines(record(graph)), encoder="encoder")

    squeezed = np.array(Image.open("photos/a.png").resize((32, 32), Image.Resampling.BICUBIC))
    pixels = torch.tensor((squeezed / 255 - [0.1, 0.2, 0.3]) / [0.5, 0.6, 0.7]).float()
    tower = getattr(model, "vision_model" if kind == "siglip" else kind)
    hidden = tower(pixels.permute(2, 0, 1)[None]).last_hidden_state[0]
    if kind == "resnet":
        upper, lower = hidden[:, :4, 4:].mean((1, 2)), hidden[:, 4:, 4:].mean((1, 2))
    else:
        _, upper, _, lower = hidden[-4:]
    expected = torch.stack([upper, lower, (upper + lower) / 2])
    np.testing.assert_allclose(node_features(data, 0), expected, atol=1e-4)


def test_each_photograph_is_encoded_once_however_many_graphs_it_has(monkeypatch):
    names, seen, encode = [f"{n}.png" for n in range(11)], [], PixelEncoder.encode
    photos(*names)
    monkeypatch.setattr(PixelEncoder, "encode", lambda s, p, *r: seen.extend(p) or encode(s, p, *r))
    graphs = [[DOG, DOG, boxed([n, 0, 30, 9])] if n % 3 else [None] for n in range(11)]
    data = from_photos(lines(*(record(*g, image=n) for g, n in zip(graphs, names, strict=True))))
    assert len(seen) == 11
    assert len(np.load("data/boxes.npy")) == 7 * 4  # Two objects, their union, and one more.
    _, alone, _ = encode(PixelEncoder(), seen[-1:], [[(0.25, 0, 0.75, 0.45)]])
    np.testing.assert_allclose(node_features(data, 20), alone[0], atol=1e-5)


# Flickr30k Entities

CAPTIONS = [
    "A man rides a grey horse on the beach .",
    "Two dogs chase a ball .",
    "A woman paints a fence .",
]
SENTENCES = """[/EN#3/animals Two dogs] chase [/EN#4/other a ball] .
[/EN#1/people A man] rides [/EN#2/animals a gray horse] on [/EN#5/scene the beach] .
"""
CHAINS = [
    ([1], (11, 1, 50, 60)),
    ([2], (1, 31, 100, 90)),
    ([3], (101, 11, 120, 30)),
    ([3, 4], (151, 41, 200, 100)),
]


def write_entities():
    edges = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    objects = "".join(
        f"<object>{''.join(f'<name>{n}</name>' for n in names)}"
        f"<bndbox>{edges.format(*box)}</bndbox></object>"
        for names, box in CHAINS
    )
    for folder in ("Annotations", "Sentences"):
        Path("entities", folder).mkdir(parents=True)
    Path("entities/Sentences/12.txt").write_text(SENTENCES)
    Path("entities/Annotations/12.xml").write_text(
        f"<annotation><size><width>200</width><height>100</height></size>{objects}"
        "<object><name>5</name><nobndbox>0</nobndbox><scene>1</scene></object></annotation>"
    )
    photos("12_ab.png", "13_cd.png")
    return lines(
        {"image": "12_ab.png", "captions": CAPTIONS},
        {"image": "13_cd.png", "captions": ["A cat ."]},
    )


@pytest.mark.parametrize("packing", [None, "zip", "gztar"])
def test_entities_give_the_parsers_objects_their_boxes(packing, log):
    file = write_entities()
    source = shutil.make_archive("packed", packing, ".", "entities") if packing else "entities"
    data = from_photos(file, entities=source)
    assert [e.captions for e in data.per_graph().examples] == [CAPTIONS[:1], CAPTIONS[1:2]]
    riding, chasing = graphs_of(data)
    assert {one.name: one.box for one in riding.objects} == {
        "man": (10, 0, 50, 60),
        "horse": (0, 30, 100, 90),
        "beach": (0, 0, 200, 100),
    }
    assert riding.objects[1].attributes == ("grey",)
    assert [one.box for one in chasing.objects] == [(100, 10, 200, 100), (150, 40, 200, 100)]
    assert (chasing.relations, chasing.size) == (((0, 1, "chase"),), (200, 100))
    assert "2 of 4 captions have a graph. 80.0% of their 5 objects found a box" in log.text
    assert "lacks 1 images: 13_cd.png" in log.text


def test_bad_entities_are_refused():
    file = write_entities()
    assert_refused(["gone does not exist"], from_photos, file, entities="gone")
    assert_refused(["not a folder or a whole archive"], from_photos, file, entities=file)
    assert_refused(["none of these captions", "is 12"], from_photos, file, entities="photos")
    packed = Path(shutil.make_archive("packed", "gztar", ".", "entities"))
    packed.write_bytes(packed.read_bytes()[:150])
    assert_refused(["a whole archive"], from_photos, file, entities=packed)
    Path("entities/Annotations/12.xml").write_text("<annotation>")
    assert_refused(["cannot read 12.xml"], from_photos, file, entities="entities")
    file = lines(record(DOG, image="12_ab.png"))
    assert_refused(["leave out --entities"], from_photos, file, entities="entities")


def test_null_graphs_do_not_stand_in_the_way_of_entities():
    write_entities()
    example = Example("12.jpg", 12, CAPTIONS[1:], graphs=[None, None])
    add_entity_graphs([example], Path("entities"))
    assert [bool(graph) for graph in example.graphs] == [True, False]


# Visual Genome


def thing(object_id, x, y, w, h, **more):
    return {"object_id": object_id, "x": x, "y": y, "w": w, "h": h, **more}


def link(subject, target, **label):
    return {"relationship_id": 0, "subject_id": subject, "object_id": target, **label}


def region(region_id, phrase, objects=(), relationships=()):
    parts = {"objects": list(objects), "relationships": list(relationships)}
    return {"region_id": region_id, "phrase": phrase, **parts}


def genome(*images):
    records = [{"regions": regions, "image_id": n} for n, regions in enumerate(images, 1)]
    return write_json("region_graphs.json", records)


def test_visual_genome_is_tidied_and_the_losses_are_counted(log):
    man = thing(7, 2, 3, 10, 8, name="Man ", attributes=["Tall", "tall ", "old"])
    objects = [thing(9, 1, 1, 0, 5), man, man, thing(8, -5, 10, 60, 30, names=["road", "way"])]
    links = [link(7, 8, predicate=word) for word in ("ON", "on", "near")]
    links += [link(*ends, predicate="has") for ends in [(7, 7), (7, 9), (99, 8)]]
    sky, blank = region(1, "the  sky "), region(2, " ", [man])
    photos("1.jpg")
    data = from_photos(genome([sky, sky, blank, region(3, "man on road", objects, links)], [blank]))
    [example] = data.examples
    assert (example.image, example.image_id) == ("1.jpg", 1)
    assert example.captions == ["the sky", "man on road"]
    assert data.per_graph().examples[0].captions == ["man on road"]
    kept = GraphObject((2, 3, 12, 11), ("tall", "old"), "man"), ((0, 10, 40, 20), (), "road")
    assert graphs_of(data) == [Graph(kept, (GraphRelation(0, 1, "on"), (0, 1, "near")), (40, 20))]
    [line] = {message for message in log.messages if message.startswith("Left out")}
    assert set(line.removeprefix("Left out of region_graphs.json: ")[:-1].split("; ")) == {
        "repeated regions: 1",
        "blank phrases: 2",
        "images with no phrase: 1",
        "objects with an empty box: 1",
        "repeated objects: 1",
        "repeated attributes: 2",
        "repeated relationships: 1",
        "relationships with a missing end: 2",
        "relationships of an object with itself: 1",
    }


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (region(5, "x", [thing(1, 50, 0, 4, 4)]), "image 1, region 5, objects[0]: the box [50, 0,"),
        (region(5, "x", [thing(1, "0", 0, 4, 4)]), 'region 5, objects[0]: "x" must be'),
        (region(5, "x", [{"object_id": 1}]), 'region 5, objects[0]: "x" is missing'),
        (region(5, "x", [], [{"subject_id": 1}]), 'relationships[0]: "object_id" is missing'),
        ({"region_id": 5, "phrase": "x"}, 'region 5: "objects" is missing'),
        (region(5, None), 'item 1, regions[1]: "phrase" must be text'),
    ],
)
def test_bad_regions_are_refused_with_their_place(bad, message):
    photos("1.jpg")
    assert_refused(["region_graphs.json, ", message], from_photos, genome([region(4, "sky"), bad]))


def test_regions_is_still_a_free_column():
    [example] = read_captions(lines({"image": "a.png", "captions": ["x"], "regions": [1]}))
    assert example.columns == {"regions": [1]}


def test_reading_graphs_needs_no_torch():
    file = genome([region(1, "a man", [thing(1, 0, 0, 4, 4)])])
    code = (
        "import sys; from rlcap.commands.score import Reading, Sources;"
        f"Sources('{file}', Reading()).examples(); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path.cwd())


@needs_shared
def test_the_real_visual_genome():
    file = SHARED / "visual_genome" / "region_graphs.json"
    regions = [one for image in json.loads(file.read_text()) for one in image["regions"]]
    examples = read_captions(file)
    assert [example.image for example in examples] == [f"{n}.jpg" for n in range(1, 16)]
    graphs = [graph for example in examples for graph in example.graphs]
    assert (len(graphs), graphs.count(None)) == (3028, 2048)
    for one, graph in zip(regions, graphs, strict=True):
        if graph:
            corners = {o["object_id"]: (o["x"], o["y"]) for o in one["objects"]}
            assert [o.box[:2] for o in graph.objects] == list(corners.values())
            assert [
                (graph.objects[a].box[:2], name, graph.objects[b].box[:2])
                for a, b, name in graph.relations
            ] == [
                (corners[r["subject_id"]], r["predicate"].lower().strip(), corners[r["object_id"]])
                for r in one["relationships"]
            ]


# The asg2cap layout

IDS = {"trn": ["train2014/b", "train2014/unused", "train2014/a"], "val": ["v/c"], "tst": ["v/d"]}
READY = {"features": "pooled", "box_features": "hdf5"}
A_JSON, A_HDF5 = "anno/regionfiles/train2014/a.json", "hdf5/train2014_a.jpg.hdf5"


def write_layout(inset=1, lists="anno/public_split"):
    """A box's features are its stored corners and its image's number, which is also pooled."""
    for folder in (lists, "anno/regionfiles/train2014", "anno/regionfiles/v", "pooled", "hdf5"):
        Path(folder).mkdir(parents=True)
    boy = thing(5, 2, 3, 10, 8, name="boy", attributes=["small"] * 11)
    yard = thing(4, 20, 0, 25, 20, name="yard", attributes=[])  # It overhangs.
    content = {
        "70": region(70, "a boy in a yard", [boy, yard], [link(5, 4, name="in"), link(4, 4)]),
        "71": region(71, "a yard", [yard]),
        "72": region(72, "never listed", [thing(1, 9, 9, 9, 9)]),
    }
    corners = np.array([[2, 0, 45, 20], [1, 1, 3, 3], [20, 0, 45, 20], [2, 3, 12, 11]])
    numbers = iter(range(5))
    for prefix, ids in IDS.items():
        own = {image_id: next(numbers) for image_id in ids}
        np.save(f"{lists}/{prefix}_names.npy", [f"{image_id}.jpg" for image_id in ids])
        np.save(f"pooled/{prefix}_ft.npy", [[number, 0.5] for number in own.values()])
        own.pop("train2014/unused", None)
        pairs = [(image_id, key) for key in ("71", "70") for image_id in sorted(own)]
        np.save(f"anno/regionfiles/{prefix}_names.npy", pairs)
        for image_id, number in own.items():
            write_json(f"anno/regionfiles/{image_id}.json", content)
            stored = corners - [0, 0, inset, inset]
            if number == 0:  # This file alone would fit either way of storing boxes.
                stored = np.concatenate([stored, corners - [0, 0, 1 - inset, 1 - inset]])
            key = image_id.replace("/", "_") + ".jpg"
            with h5py.File(f"hdf5/{key}.hdf5", "w") as file:
                file[key] = np.c_[stored, [number] * len(stored)].astype(float)
                file[key].attrs.update(boxes=stored.astype(np.int32), image_w=40, image_h=20)


@pytest.mark.parametrize(("inset", "lists"), [(1, "anno/public_split"), (0, "public_split")])
def test_the_asg2cap_layout_keeps_every_node_with_its_own_features(inset, lists, cli):
    write_layout(inset, lists)
    code, _, err = cli(*"prepare anno --features pooled --box-features hdf5 --out data".split())
    assert code == 0
    assert "Left out 1 images" in err
    data = rlcap.open_data("data")
    assert [(e.image, e.split) for e in data.examples] == [
        ("train2014/b.jpg", "train"),
        ("train2014/a.jpg", "train"),
        ("v/c.jpg", "val"),
        ("v/d.jpg", "test"),
    ]
    assert data.examples[1].captions == ["a yard", "a boy in a yard"]
    assert data.features.pooled.tolist() == [[n, 0.5] for n in (0, 2, 3, 4)]
    objects = ((2, 3, 12, 11), ("small",) * 11, "boy"), ((20, 0, 40, 20), (), "yard")
    assert graphs_of(data)[1] == Graph(objects, ((0, 1, "in"), (1, 1, None)), (40, 20))
    for index, number in enumerate((0, 2, 3, 4)):
        boy, yard, both = (
            [x1, y1, x2 - inset, y2 - inset, number]
            for x1, y1, x2, y2 in [(2, 3, 12, 11), (20, 0, 45, 20), (2, 0, 45, 20)]
        )
        assert node_features(data, 2 * index).tolist() == [yard]
        assert node_features(data, 2 * index + 1).tolist() == [*[boy] * 12, yard, both, yard]
    pairs = zip(graphs_of(data)[::2], graphs_of(data)[1::2], strict=True)
    assert len(np.load("data/boxes.npy")) == sum(map(len, index_graphs(pairs)[1])) == 12


def test_the_asg2cap_layout_with_photographs():
    write_layout()
    photos("train2014/a.jpg", "train2014/b.jpg", "c.jpg", "d.jpg")
    encoded = from_photos("anno")
    assert encoded.encoder == {"name": "pixels"}
    assert len(node_features(encoded, 1)) == 15
    noise("photos/c.jpg", (5, 5))  # Beside ready features, its size does not matter.
    ready = rlcap.prepare("anno", "ready", images="photos", **READY)
    assert graphs_of(ready) == graphs_of(encoded)
    assert (ready.encoder, ready.open_image(2).size) == (None, (5, 5))


def test_names_may_be_bytes_and_a_split_may_be_empty():
    write_layout()
    for file in Path("anno").rglob("*.npy"):
        np.save(file, [] if file.name.startswith("val") else np.load(file).astype(bytes))
    np.save("pooled/val_ft.npy", [])
    data = rlcap.prepare("anno", "data", **READY)
    assert sorted(example.split for example in data.examples) == ["test", "train", "val"]
    assert data.features.pooled[:, 0].tolist() == [0, 2, 4]


def test_missing_files_are_listed_together():
    write_layout()
    gone = [A_JSON, "hdf5/v_c.jpg.hdf5", "hdf5/v_d.jpg.hdf5", "pooled/tst_ft.npy"]
    for file in gone:
        Path(file).unlink()
    assert_refused([Path(file).name for file in gone], rlcap.prepare, "anno", "data", **READY)


def test_a_pickle_is_not_opened_and_the_advice_works():
    write_layout()
    path = "anno/regionfiles/val_names.npy"
    np.save(path, np.load(path).astype(object))
    advice = "np.save(path, np.load(path, allow_pickle=True).tolist())"
    assert_refused([path, advice], rlcap.prepare, "anno", "data", **READY)
    np.save(path, np.load(path, allow_pickle=True).tolist())
    rlcap.prepare("anno", "data", **READY)


def in_hdf5(change):
    with h5py.File(A_HDF5, "r+") as file:
        change(file["train2014_a.jpg"])


def set_attribute(name, value):
    return lambda: in_hdf5(lambda stored: stored.attrs.create(name, value))


def replace_in_json(old, new):
    return lambda: Path(A_JSON).write_text(Path(A_JSON).read_text().replace(old, new))


def save(path, value):
    return lambda: np.save(path, value)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (replace_in_json('"w": 10', '"w": 11'), f"70, objects[0]: {A_HDF5} has no features for"),
        (replace_in_json('"x": 20', '"x": 60'), "a.json, region 71, objects[0]: the box [60,"),
        (replace_in_json('"subject_id": 5', '"subject_id": 6'), "70, relationships[0]: no object"),
        (replace_in_json('"71"', '"17"'), 'a.json: "71" is missing'),
        (replace_in_json("}}", ""), "a.json, line 1"),
        (lambda: Path(A_HDF5).write_text("no"), "a.jpg.hdf5 is not a whole HDF5 file"),
        (lambda: shutil.copy("hdf5/v_c.jpg.hdf5", A_HDF5), 'no dataset "train2014_a.jpg"'),
        (lambda: in_hdf5(lambda stored: stored.attrs.pop("image_h")), 'no attribute "image_h"'),
        (lambda: in_hdf5(lambda s: s.write_direct(np.full((4, 5), np.nan))), "hdf5 holds NaN"),
        (set_attribute("image_w", 0), "image_w and image_h are 0 and 20"),
        (set_attribute("boxes", np.zeros((3, 4))), "boxes of shape (3, 4)"),
        (
            set_attribute("boxes", [[0, 0, 1, 1]] * 2 + [[20, 0, 44, 19], [2, 3, 11, 10]]),
            f"70, relationships[0]: {A_HDF5} has no features for the box [2, 0, 44, 19]",
        ),
        (save("pooled/trn_ft.npy", np.ones((2, 2))), "for each of the 3 names"),
        (save("pooled/trn_ft.npy", np.ones(3)), "trn_ft.npy holds float64 values of shape (3,)"),
        (save("pooled/val_ft.npy", np.ones((1, 7))), "val_ft.npy holds float64 values of shape"),
        (save("pooled/val_ft.npy", [[np.inf, 0]]), "val_ft.npy, row 0 holds NaN or infinite"),
        (lambda: Path("pooled/val_ft.npy").write_text(""), "val_ft.npy is not a whole .npy file"),
        (save("anno/regionfiles/val_names.npy", ["v/c"]), "(image id, region id) pairs"),
        (save("anno/regionfiles/val_names.npy", [["v/z", "70"]]), "val_names.npy lacks: v/z"),
        (
            lambda: [
                shutil.copy(f"anno/{d}/val_names.npy", f"anno/{d}/tst_names.npy")
                for d in ("regionfiles", "public_split")
            ],
            "images of another split: v/c",
        ),
        (lambda: shutil.rmtree("anno/public_split"), "anno/public_split lacks trn_names.npy"),
        (lambda: shutil.rmtree("anno/regionfiles"), "anno is a folder with no regionfiles/"),
    ],
)
def test_a_damaged_layout_is_refused_with_its_place(damage, message):
    write_layout()
    damage()
    assert_refused([message], rlcap.prepare, "anno", "data", **READY)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("anno --features pooled", "both --features and --box-features"),
        ("anno --images photos --box-features hdf5", "both --features and --box-features"),
        ("anno", "(--images) or of features"),
        ("anno --images photos --entities e.zip", "leave out --entities"),
        ("anno --features pooled --box-features hdf5 --encoder pixels", "leave it out"),
        ("a.jsonl --features pooled --box-features hdf5", "a.jsonl is not a folder"),
    ],
)
def test_senseless_options_are_refused(arguments, message, refused):
    Path("anno/regionfiles").mkdir(parents=True)
    assert message in refused("prepare", *arguments.split(), "--out", "data")
