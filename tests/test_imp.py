"""Scene graphs: their files, Recall@K, IMP's equations, and going from pixels to captions."""

import json
import os
import random
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from conftest import CPU, SHARED, dataset_of, needs_shared, write_lines
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import rlcap
from rlcap.data.scenes import make_scenes
from rlcap.decoding.scene_graphs import box_offsets, classify, move_boxes
from rlcap.evaluation.relation_recall import relation_recall
from rlcap.graphs.asg import Graph, GraphObject, GraphRelation
from rlcap.graphs.automatic import ground_caption, sample_graphs
from rlcap.graphs.recall import match_ranks
from rlcap.graphs.scene import FRAME, Prediction, merge_graphs, object_boxes, overlaps
from rlcap.hardware import Hardware
from rlcap.policies.imp import IMP
from rlcap.policies.imp_inputs import FrequencyPrior, Labels, Scenes
from rlcap.rewards.object_names import coco_kinds
from rlcap.training.graph_learner import GraphLearner
from rlcap.training.graph_run import GraphRun
from rlcap.vision.detector import Detector

BOXES = np.array([[0, 0, 0.4, 0.5], [0, 0.5, 0.4, 1], [0.6, 0, 1, 0.5]])
NAMES = ["man", "horse", "hat"]
BATCH = dataset_of([["a"], ["a"]]).batch(torch.arange(2), CPU)
# Stands in for a detector on the built-in scenes, which have at most one shape in each quarter.
DETECTOR = """
import numpy as np

def find(image):
    ink = np.asarray(image).min(2) < 128
    for top, left in ((0, 0), (0, 64), (64, 0), (64, 64)):
        rows, columns = ink[top : top + 64, left : left + 64].nonzero()
        if len(rows):
            x, y = left + columns, top + rows
            yield {"box": [x.min() - 2, y.min() - 2, x.max() + 2, y.max() + 2], "name": "Shape"}
"""


def graph_of(*relations, boxes=BOXES, names=NAMES):
    objects = tuple(GraphObject(tuple(b), (), n) for b, n in zip(boxes, names, strict=True))
    return Graph(objects, tuple(GraphRelation(*one) for one in relations), (1, 1))


def predicted(*triples, boxes=BOXES, names=NAMES, scores=(1, 1, 1)):
    a, b, predicates, chances = zip(*triples, strict=True)
    return Prediction(boxes, names, np.array(scores), np.c_[a, b], predicates, np.array(chances))


def test_ranks_of_worked_cases():
    truth = graph_of((0, 1, "ride"), (0, 2, "wear"), (0, 1, "on"))
    triples = (0, 2, "wear", 0.9), (1, 0, "ride", 0.8), (0, 1, "ride", 0.5)

    def ranks(**changes):
        return match_ranks(truth, predicted(*triples, **changes)).tolist()

    assert ranks() == [2, 0, np.inf]  # A pair has one predicate, and its direction counts.
    assert ranks(scores=(1, 1, 0.5)) == [1, 2, np.inf]
    assert ranks(names=["man", None, "hat"]) == [np.inf, 0, np.inf]
    for width, rank in {0.201: 0, 0.199: np.inf}.items():  # The man's box overlaps by about half.
        assert ranks(boxes=np.r_[[[0, 0, width, 0.5]], BOXES[1:]])[1] == rank


def test_recall_is_a_mean_over_the_images_that_have_relations():
    truths = [graph_of((0, 1, "ride")), graph_of((0, 1, "ride"), (0, 2, "wear"), (2, 0, "on"))]
    filler = [(1, 2, "near", 0.9)] * 20
    predictions = predicted((0, 1, "ride", 1)), predicted(*filler, (0, 1, "ride", 0.5))
    scores, by_predicate = relation_recall(
        "T", [*truths, graph_of()], [*predictions, predictions[0]]
    )
    assert [scores[f"T_R@{k}"].value for k in (20, 50)] == pytest.approx([1 / 2, (1 + 1 / 3) / 2])
    assert by_predicate["T_R@20"] == {"ride": 0.5, "wear": 0, "on": 0}


@pytest.mark.parametrize("pooling", ["gated", "mean", "max"])
def test_messages_follow_the_equations(pooling):
    torch.manual_seed(0)
    model = IMP(Labels(NAMES, ["on"]), {}, width=6, pooling=pooling, prior=False)
    torch.nn.init.normal_(model.predicate_head.weight)
    scenes = Scenes(BATCH, [BOXES[:1], BOXES], [np.array([1]), np.array([1, 2, 0])])
    pairs = list(zip(scenes.subjects.tolist(), scenes.objects.tolist(), strict=True))
    assert pairs == [(i, j) for i in (1, 2, 3) for j in (1, 2, 3) if i != j]
    nodes, edges = model._embed(scenes)
    h, e = list(model.node_gru(nodes)), dict(zip(pairs, model.edge_gru(edges), strict=True))

    def gate(number, node, edge):
        return (model.node_gates(node) + model.edge_gates(edge))[number].sigmoid()

    def pool(messages):
        if not messages:
            return torch.zeros(6)
        gates, states = map(torch.stack, zip(*messages, strict=True))
        return {"gated": gates @ states, "mean": states.mean(0), "max": states.amax(0)}[pooling]

    for _ in range(2):
        for (i, j), own in e.items():
            e[i, j] = model.edge_gru(
                pool([(gate(0, h[i], own), h[i]), (gate(1, h[j], own), h[j])]), own
            )
        for n, node in enumerate(h):
            sent = [
                (gate(2 + pair.index(n), node, own), own) for pair, own in e.items() if n in pair
            ]
            h[n] = model.node_gru(pool(sent), node)
    logits = model(scenes)
    torch.testing.assert_close(logits.classes, model.class_head(torch.stack(h)))
    torch.testing.assert_close(logits.predicates, model.predicate_head(torch.stack([*e.values()])))


@pytest.mark.parametrize(
    ("settings", "differ"), [({}, True), ({"iterations": 0}, False), ({"use_labels": False}, False)]
)
def test_labels_reach_the_predicates_only_as_messages(settings, differ):
    model = IMP(Labels(NAMES, ["on"]), {}, width=16, prior=False, **settings)
    torch.nn.init.normal_(model.predicate_head.weight)
    first, second = (model(Scenes(BATCH, [BOXES], [np.array([n, 2, 3])])) for n in (1, 2))
    assert first.predicates.equal(second.predicates) != differ


def test_the_prior_counts_unrelated_pairs_and_forgets_a_training_image():
    scenes = Scenes(BATCH, [BOXES[:2]] * 2, [np.array([1, 2])] * 2)
    relations = [np.array([[0, 1, 1], [0, 1, 2]]), np.array([[0, 1, 1], [1, 0, -1]])]
    tally, prior = scenes.tally(relations, 3), FrequencyPrior(4, 3)
    assert tally.tolist() == [[0, 1, 1], [1, 0, 0], [0, 1, 0], [0, 0, 0]]
    prior.count(scenes, tally * 1e5)
    assert prior(scenes)[0].exp().tolist() == pytest.approx([0, 2 / 3, 1 / 3], abs=1e-3)
    assert prior(scenes, tally * 1e5)[0].exp().tolist() == pytest.approx([0, 1, 0], abs=1e-3)


@given(st.lists(st.floats(-3, 3), min_size=4, max_size=4))
def test_box_offsets_undo_a_move(offsets):
    moved = move_boxes(BOXES, np.array([offsets] * 3))
    assert box_offsets(BOXES, moved) == pytest.approx(np.array([offsets] * 3), abs=1e-9)


def test_captions_graphs_merge_by_their_boxes():
    framed = graph_of(
        (0, 1, "on"), (0, 2, "in"), boxes=[*BOXES[:2], FRAME], names=["guy", "horse", "park"]
    )
    merged = merge_graphs([framed, graph_of((0, 1, "on"), (0, 2, "wear")), graph_of()])
    assert merged == graph_of((0, 1, "on"), (0, 2, "wear"))


def test_automatic_graphs_use_the_predicted_boxes_and_pairs():
    scene = predicted((0, 1, "ride", 0.9), (0, 2, "wear", 0), names=["person", "horse", "hat"])
    graphs = sample_graphs(scene, 40, random.Random(0))
    assert len(set(graphs)) == 40
    man, horse, hat = map(tuple, BOXES)
    related = {(g.objects[a].box, g.objects[b].box) for g in graphs for a, b, _ in g.relations}
    assert related == {(man, horse), (man, FRAME), (horse, FRAME), (hat, FRAME)}


def test_a_captions_objects_find_their_own_boxes_before_those_of_their_kind():
    scene = predicted(
        (0, 1, "near", 1), names=["man", "woman", "tennis racket"], scores=(1, 0.5, 1)
    )
    man, woman, racket = map(tuple, BOXES)

    def boxes(caption):
        graph = ground_caption(caption.split(), scene, coco_kinds)
        return [one.box for one in graph.objects]

    assert boxes("a woman looks at a man with a racket") == [woman, man, racket]
    assert boxes("a surfer and a man on a beach") == [woman, man, FRAME]


def test_visual_genome_counts_what_is_broken(cli, refused):
    def box(number, x, width):
        return {"object_id": number, "names": ["Dog"], "x": x, "y": 0, "w": width, "h": 9}

    def link(a, b):
        return {"predicate": "NEAR", "subject_id": a, "object_id": b}

    objects = [box(1, 0, 5), box(2, 5, 30), box(3, 0, 0), box(4, 50, 5)]
    records = [
        {"image_id": n, "objects": objects, "relationships": [link(1, b) for b in (2, 3, 4, 9)]}
        for n in range(4)
    ]
    Path("photos").mkdir()
    for n in range(3):
        Image.new("RGB", (20, 10)).save(f"photos/{n}.jpg")
    Path("photos/3.jpg").touch()
    Path("graphs.json").write_text(json.dumps(records), encoding="utf-8-sig")
    command = "prepare graphs.json --images photos --encoder pixels --skip-broken --out data"
    log = cli(*command.split())[2]
    for count in (
        "empty box: 4",
        "missing end: 8",
        "cannot be read: 1",
        "outside the photograph, or with no name: 3",
    ):
        assert count in log
    kept = GraphObject((0, 0, 5, 9), (), "dog"), GraphObject((5, 0, 20, 9), (), "dog")
    scene = rlcap.open_data("data").per_scene().examples[0].scene
    assert scene == Graph(kept, (GraphRelation(0, 1, "near"),), (20, 10))
    assert "policy=imp" in refused("train", "data=data")
    Path("cut.json").write_text(json.dumps(records)[:-40])
    assert "item 4" in refused("prepare", "cut.json", "--out", "cut")


@needs_shared
def test_the_real_files(tmp_path):
    data = rlcap.prepare(SHARED / "vrd" / "annotations_train.json", tmp_path / "vrd").per_scene()
    first = data.scenes_of(data.split("test"))
    assert len(first) == 955
    assert first[0].objects[0].box == (788, 271, 874, 356)  # [271, 355, 788, 873] in the file
    assert first[0].relations[0] == (0, 1, "on")
    data = rlcap.prepare(SHARED / "visual_genome" / "relationships.json", tmp_path / "genome")
    scene = data.per_scene().examples[0].scene
    assert ([one.name for one in scene.objects[:2]], scene.relations[0]) == (
        ["shade", "sidewalk"],
        (0, 1, "on"),
    )


@pytest.fixture(scope="module")
def imp(graph_data, tmp_path_factory):
    trainer = rlcap.CrossEntropy(steps=250, batch_size=32, learning_rate=1e-2)
    settings = {"policy": "imp", "policy_settings": {"width": 32}, "validate_every": 999}
    return rlcap.train(graph_data, out=tmp_path_factory.mktemp("imp"), trainer=trainer, **settings)


def test_it_learns_classes_and_beats_the_frequency_table(imp, cli):
    assert imp.best["PredCls_R@50"] > imp.before["PredCls_R@50"] + 0.15
    assert imp.best["SGCls_R@50"] > 0.9 * imp.best["PredCls_R@50"]
    Path("mine.py").write_text(DETECTOR)
    scores = json.loads(cli("evaluate", imp.run, "--detector", "mine.py:find", "--json")[1])
    assert scores["SGGen_R@50"] > 0.7 * scores["SGCls_R@50"] > 0
    assert scores["per_predicate"]["PredCls_R@50"]["above"] > 0.5


def test_its_box_head_mends_boxes_that_are_off(imp):
    run = GraphRun(imp.run)
    model, data, rng = run.load_model(), run.open_data(), np.random.default_rng(0)
    true = list(map(object_boxes, data.scenes_of(data.split("val"))))
    moved = [move_boxes(boxes, rng.uniform(-1, 1, boxes.shape)).clip(0, 1) for boxes in true]
    mended = [one.boxes for one in classify(model, data.batch(data.split("val"), CPU), moved, True)]
    before, after = (
        overlaps(np.vstack(true), np.vstack(b)).diagonal().mean() for b in (moved, mended)
    )
    assert after > before + 0.005


def test_from_pixels_to_graphs_and_to_different_captions(imp, warm_asg, scenes, cli, refused):
    Path("mine.py").write_text(DETECTOR)
    scenes.open_image(700).save("scene.png")
    Image.new("RGB", (128, 128), "white").save("blank.png")
    detector = "--detector", "mine.py:find"
    out = cli("graph", imp.run, "scene.png", "blank.png", *detector, "--json", "--draw")[1]
    scene, blank = (result["graph"] for result in json.loads(out))
    true = scenes.per_scene().examples[700].scene
    assert {one.name for one in true.objects} <= {one["name"] for one in scene["objects"]}
    assert scene["relations"]
    assert (len(blank["objects"]), blank["relations"]) == (1, [])
    assert Image.open("graphs.png").width > 600
    Path("graph.json").write_text(json.dumps(scene))
    assert cli("caption", warm_asg.run, "scene.png", "--graph", "graph.json")[0] == 0

    for relating in ([], ["--predictor", imp.run]):
        out = cli("caption", warm_asg.run, "scene.png", "--diverse", 5, *detector, *relating)[1]
        assert len(set(out.splitlines())) == len(out.splitlines()) == 5
    assert cli("caption", warm_asg.run, "blank.png", "--diverse", 2, *detector)[0] == 0
    Path("odd.py").write_text("def find(image):\n    return [{'box': [0.1, 0.1, 0.9, 0.9]}]\n")
    assert "Left out 1 of" in cli("graph", imp.run, "scene.png", "--detector", "odd.py:find")[2]
    assert "PredCls_R@50" in cli("compare", imp.run, imp.run)[1]
    assert "rlcap graph" in refused("caption", imp.run, "scene.png")
    assert "policy=imp" in refused("graph", warm_asg.run, "scene.png")
    assert "no option for captions" in refused("evaluate", imp.run, "--beam", 2)
    assert "cannot load the detector" in refused(
        "graph", imp.run, "scene.png", "--detector", "./no/x"
    )


def test_a_detectors_coco_class_is_not_overruled(imp, scenes, tmp_path):
    scenes.open_image(700).save(picture := tmp_path / "scene.png")
    box = [round(128 * edge) for edge in scenes.per_scene().examples[700].scene.objects[0].box]
    [result] = rlcap.graph(imp.run, picture, detector=lambda _: [{"box": box, "name": "kite"}])
    assert result["graph"]["objects"] == [{"box": box, "name": "kite", "attributes": []}]


def test_prepare_gives_graphs_to_captions(imp, scene_files, cli):
    Path("mine.py").write_text(DETECTOR)
    records = (scene_files / "captions.jsonl").read_text().splitlines()
    captions = write_lines(Path("few.jsonl"), list(map(json.loads, records[:6])))
    given = "--images", scene_files / "images", "--encoder", "pixels", "--detector", "mine.py:find"
    assert cli("prepare", captions, *given, "--predictor", imp.run, "--out", "data")[0] == 0
    graphs = [example.graphs[0] for example in rlcap.open_data("data").per_graph().examples]
    shapes = [o for g in graphs for o in g.objects if o.name in ("circle", "square", "triangle")]
    assert np.mean([one.box != FRAME for one in shapes]) > 0.8


def test_a_resume_ends_with_the_same_weights(tmp_path, monkeypatch, refused):
    data, take = make_scenes(20, 4, 0), GraphLearner.take
    settings = {"policy": "imp", "policy_settings": {"width": 8}, "trainer": rlcap.SCST(steps=6)}
    rlcap.train(data, out="whole", **settings)

    def interrupted(self, number):
        if number == 2:
            os.kill(os.getpid(), signal.SIGTERM)
        return take(self, number)

    monkeypatch.setattr(GraphLearner, "take", interrupted)
    with pytest.raises(KeyboardInterrupt):
        rlcap.train(data, out="parts", **settings)
    rlcap.resume("parts", data=data)
    both = (GraphRun(run).load_model("last").state_dict() for run in ("whole", "parts"))
    torch.testing.assert_close(*both, rtol=0, atol=0)
    assert (
        rlcap.train(data, init="whole", out="more", trainer=rlcap.CrossEntropy(steps=1)).step == 1
    )
    for override in ("trainer=grpo", "reward=spider", "workers=2", "trainer.kl=0.1"):
        assert "takes no" in refused("train", "policy=imp", override)


@needs_shared
def test_detr_finds_objects_without_timm():
    photograph = SHARED / "flickr8k" / "images" / "1001773457_577c3a7d70.jpg"
    try:
        transformers.utils.cached_file("facebook/detr-resnet-50", "model.safetensors")
    except OSError:
        pytest.skip("needs DETR from the Hugging Face hub")
    found = Detector("facebook/detr-resnet-50", Hardware.choose("cpu"))(Image.open(photograph))
    assert found.names[0] == "dog"
