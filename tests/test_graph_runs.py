"""Training, evaluating and captioning with graphs."""

import json
import math
from collections import Counter
from dataclasses import replace
from statistics import mean

import numpy as np
import pytest
from conftest import board, curve, write_lines
from PIL import Image

import rlcap
from rlcap import SCST, CrossEntropy, RlcapError
from rlcap.evaluation.graph_scorer import GraphScorer
from rlcap.evaluation.scorer import Scorer
from rlcap.graphs.asg import Graph, GraphObject
from rlcap.text.tokenizer import tokenize

ANY = Graph((GraphObject((0, 0, 1, 1)),))


def as_json(graph):
    objects = [{"box": one.box, "attributes": len(one.attributes)} for one in graph.objects]
    return {"objects": objects, "relations": [list(one[:2]) for one in graph.relations]}


@pytest.fixture
def photograph(graph_data, tmp_path):
    """The first test scene, and its five graphs."""
    data = rlcap.open_data(graph_data).per_graph()
    indices = data.split("test")[:5].tolist()
    data.open_image(indices[0]).save(tmp_path / "scene.png")
    return tmp_path / "scene.png", [as_json(data.examples[i].graphs[0]) for i in indices]


def test_graphs_steer_captions_where_nic_can_only_guess(warm, warm_asg, graph_data):
    steered = rlcap.evaluate(warm_asg.run, metrics="cider")
    blind = rlcap.evaluate(warm.run, data=graph_data, per_graph=True, metrics="cider")
    assert steered["CIDEr"] > 1.5 * blind["CIDEr"]
    assert steered["G_sum"] < blind["G_sum"] / 2
    assert steered["Self_CIDEr"] > 0.5 > 0.01 > blind["Self_CIDEr"]


def test_evaluate_writes_one_result_a_graph(warm_asg, cli, tmp_path):
    files = "--output", "results.json", "--per-image", "scores.jsonl"
    code, out, _ = cli("evaluate", warm_asg.run, "--per-graph", "--metrics=cider", "--json", *files)
    report, results = json.loads(out), json.loads((tmp_path / "results.json").read_text())
    assert (code, report["images"], report["graphs"]) == (0, 30, 150)
    assert [result["graph"] for result in results] == [0, 1, 2, 3, 4] * 30
    rows = [json.loads(line) for line in (tmp_path / "scores.jsonl").read_text().splitlines()]
    for key in ("graph_coverage", "G_object", "G_attribute", "G_relation", "Div_1", "Div_2"):
        assert report[key] == pytest.approx(mean(row[key] for row in rows))


def graph_scores(references, captions, images):
    scorer = Scorer([[text] for text in references], ["cider"])
    return GraphScorer(scorer, [ANY] * len(images), np.array(images))(captions)


def test_structure_errors_count_parts_whatever_their_words():
    references = ["a big brown dog chases a ball", "a man"]
    scores = graph_scores(references, ["a cat on a red mat in a room", "a tall woman"], [0, 1])
    errors = [scores[f"G_{kind}"].value for kind in ("object", "attribute", "relation", "sum")]
    assert errors == [0.5, 1, 0.5, 2]
    assert math.isnan(scores["Div_1"].value)  # No image has two graphs.


def test_diversity_follows_its_definitions():
    references = ["a dog runs on sand", "a dog sits", "two cats nap", "a bird sings on a wire"] * 2
    same, apart = ["a dog runs fast"] * 2, ["w x y z", "p q r s"]
    mixed = ["a dog runs on a dog", "a dog sits", "", "two cats nap on sand"]
    scores = graph_scores(references, same + apart + mixed, [5, 5, 2, 2, 7, 7, 7, 7])

    def grams(text, n):
        words = tokenize(text)
        return Counter(tuple(words[i : i + n]) for i in range(len(words) - n + 1))

    def cosine(first, second, n):
        def vector(text):
            holders = Counter(g for reference in references for g in grams(reference, n))
            return {g: k * math.log(8 / max(holders[g], 1)) for g, k in grams(text, n).items()}

        a, b = vector(first), vector(second)
        norms = math.hypot(*a.values()) * math.hypot(*b.values())
        return sum(a[g] * b.get(g, 0) for g in a) / (norms or 1)

    kernel = [[mean(cosine(a, b, n) for n in range(1, 5)) for a in mixed] for b in mixed]
    roots = np.sqrt(np.linalg.eigvalsh(kernel).clip(min=0))
    self_cider = -math.log(roots.max() / roots.sum()) / math.log(4)
    assert scores["Self_CIDEr"].per_caption[::2] == pytest.approx(
        [0, 1, *[self_cider] * 2], abs=1e-6
    )
    assert scores["Div_1"].value == pytest.approx(mean([4 / 8, 1, 9 / 14]))
    assert scores["Div_2"].value == pytest.approx(mean([3 / 8, 6 / 8, 9 / 14]))
    assert scores["CIDEr"].statistics.shape[1] == 3  # The bootstrap draws whole images.


def test_caption_gives_what_evaluate_gives_and_draws_it(warm_asg, photograph, cli, tmp_path):
    picture, graphs = photograph
    (tmp_path / "first.json").write_text(json.dumps(graphs[0], indent=2))
    write_lines(tmp_path / "rest.jsonl", graphs[1:])
    given = "--graph", "first.json", "--graph", "rest.jsonl"
    code, out, _ = cli("caption", warm_asg.run, picture, *given, "--json", "--draw")
    expected = rlcap.evaluate(warm_asg.run, metrics="cider").captions[:5]
    assert (code, [result["caption"] for result in json.loads(out)]) == (0, expected)
    assert len(set(expected)) > 1
    colours = {colour for _, colour in Image.open(tmp_path / "captions.png").getcolors(1 << 20)}
    assert {(0x00, 0x72, 0xB2), (0xD5, 0x5E, 0x00)} <= colours  # The first two objects' boxes.
    one_each = rlcap.caption(warm_asg.run, picture, picture, graph=graphs[3:])
    assert [result["caption"] for result in one_each] == expected[3:]


def test_any_run_can_be_drawn(warm, photograph, tmp_path):
    Image.new("RGB", (3000, 4)).save(tmp_path / "strip.png")
    rlcap.caption(
        warm.run, photograph[0], tmp_path / "strip.png", draw=tmp_path / "new" / "plain.jpg"
    )
    assert Image.open(tmp_path / "new" / "plain.jpg").height > 200


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ({"objects": [{"box": [0, 0, 9, 9]}, {"box": [5, 5, 200, 9]}]}, "objects[1]: the box"),
        ({"objects": [{"box": [0, 0, 9, 9]}], "relations": [[0, 1]]}, "relations[0]: there is no"),
        ({"objects": []}, "at least one object"),
    ],
)
def test_a_bad_graph_is_refused_with_its_place(graph, message, warm_asg, photograph, refused):
    (photograph[0].parent / "graph.json").write_text(json.dumps(graph))
    error = refused("caption", warm_asg.run, photograph[0], "--graph", "graph.json")
    assert "graph.json" in error
    assert message in error


def test_graphs_that_are_missing_or_would_be_ignored_are_refused(
    warm, warm_asg, photograph, refused
):
    picture, graphs = photograph
    path = write_lines(picture.with_name("graphs.jsonl"), graphs)
    assert "give --diverse N, or --graph" in refused("caption", warm_asg.run, picture)
    assert "would ignore --graph" in refused("caption", warm.run, picture, "--graph", path)
    assert "2 photographs and 5" in refused(
        "caption", warm_asg.run, picture, picture, "--graph", path
    )
    assert "already exists" in refused("caption", warm.run, picture, "--draw", picture)


def test_data_without_graphs_says_how_to_prepare_them(warm, warm_asg, data, refused, tmp_path):
    for arguments in [
        ("train", f"data={data}", "policy=asg2caption", "out=run"),
        ("train", f"init={warm.run}", "reward=graph", "out=run"),
        ("evaluate", warm.run, "--per-graph"),
        ("evaluate", warm_asg.run, "--data", data),
    ]:
        assert "--entities" in refused(*arguments)
    assert not (tmp_path / "run").exists()


def test_tensorboard_shows_the_graphs_and_their_scores(warm_asg):
    errors = curve(warm_asg.run, "val/G_sum")
    assert errors[-1][1] < errors[0][1]
    sheet = board(warm_asg.run).Images("photographs")[-1]
    assert sheet.width > 4 * 300


def test_init_keeps_an_ablation_that_the_command_does_not_name(graph_data, cli):
    start = f"data={graph_data}", "policy=asg2caption", "policy.width=8", "policy.flow=false"
    short = "trainer.steps=1", "trainer.batch_size=2"
    assert cli("train", *start, *short, "warm_start.steps=1", "reward=graph", "out=a")[0] == 0
    assert (
        cli("train", "init=a", "policy=asg2caption", "policy.dropout=0.1", *short, "out=b")[0] == 0
    )
    assert cli("train", "resume=b")[0] == 0
    assert json.loads(cli("compare", "a", "b", "--metric", "G_sum", "--json")[1])["runs"][1]


def test_nic_takes_the_graph_reward_after_an_ordinary_warm_start(graph_data, tmp_path, caplog):
    short = {"warm_start": CrossEntropy(steps=2), "trainer": SCST(steps=2, batch_size=4)}
    outcome = rlcap.train(
        graph_data, out=tmp_path / "run", reward="graph", policy_settings={"width": 8}, **short
    )
    assert "reward/coverage" in outcome.last
    assert "graph_coverage" not in rlcap.resume(outcome.run / "warm_start").last
    assert len(rlcap.evaluate(outcome.run, metrics="cider").captions) == 30
    assert "each graph is an example" in caplog.text
    assert not rlcap.compare(outcome.run).runs[0].curve
    assert rlcap.compare(outcome.run, per_graph=True).runs[0].curve


def test_a_split_without_graphs_is_refused_before_the_warm_start(scenes, tmp_path):
    table = scenes.load_graphs()
    data = replace(scenes, load_graphs=lambda: replace(table, entries=table.entries[:50]))
    with pytest.raises(RlcapError, match="no graphs in its 'val' split"):
        rlcap.train(data, out=tmp_path / "run", reward="graph")
    with pytest.raises(RlcapError, match="without per_graph"):
        rlcap.train(data.per_graph(), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
