"""`rlcap score`."""

import json
from pathlib import Path

import numpy as np
import pytest
from conftest import SHARED, needs_java, needs_shared, write_lines
from scipy import stats

import rlcap
from rlcap.evaluation.diagnostics import diagnose
from rlcap.evaluation.report import Report
from rlcap.rewards.metric import Score
from rlcap.text.word_ids import Lexicon

REFERENCES = {
    1: ["A dog runs on the grass.", "A brown dog is running\nin a field."],
    2: ["Two cats sit on a sofa.", "Cats on a couch"],
    3: ["A man's red car (parked)."],
}
RESULTS = {3: "A red car!", 1: "a dog runs\r\non the grass", 2: ""}
QUICK = "--metrics", "cider,bleu,rouge"


def write_results(name, pairs):
    Path(name).write_text(json.dumps([{"image_id": key, "caption": text} for key, text in pairs]))


@pytest.fixture(autouse=True)
def files(cli):
    annotations = [{"image_id": i, "caption": c} for i, group in REFERENCES.items() for c in group]
    Path("references.json").write_text(json.dumps({"annotations": annotations}))
    write_results("results.json", RESULTS.items())


def test_json_and_per_image_scores(cli):
    options = "--metrics", "cider,bleu,rouge,spice", "--json", "--per-image", "each.jsonl"
    code, out, err = cli("score", "results.json", "references.json", *options)
    scores = json.loads(out, parse_constant=pytest.fail)
    lines = [json.loads(line) for line in Path("each.jsonl").read_text().splitlines()]
    assert code == 0
    assert "only 3 images" in err
    assert [line["image_id"] for line in lines] == [3, 1, 2]
    assert lines[1]["ROUGE_L"] == lines[1]["Bleu_4"] == pytest.approx(1)
    assert not any(value for name, value in lines[2].items() if name != "image_id")
    assert scores["CIDEr"] == pytest.approx(np.mean([line["CIDEr"] for line in lines]))
    assert "SPICE" not in scores
    assert scores["SPICE_fast_Size"] is None
    assert scores["signatures"]["CIDEr"] == "CIDEr-D|tok:ptb-1|end:no|df:references(3)"


@needs_java
def test_agrees_with_pycocoevalcap_from_raw_text(cli):
    ours, official = (
        json.loads(cli("score", "results.json", "references.json", "--json", *QUICK, *extra)[1])
        for extra in ([], ["--official"])
    )
    assert len(official["signatures"]) == 6
    for name in official["signatures"]:
        assert ours[name] == pytest.approx(official[name], abs=1e-6)


def test_everything_else_works_without_java(cli, refused, monkeypatch):
    monkeypatch.setenv("PATH", "")
    code, out, err = cli("score", "results.json", "references.json")
    assert code == 0
    assert "SPICE_fast" in out
    assert "METEOR" not in out
    assert "install a Java runtime" in err
    for extra in (["--metrics", "meteor"], ["--official"]):
        assert "install a Java runtime" in refused(
            "score", "results.json", "references.json", *extra
        )


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ([(1, "a"), (99, "b")], "name no image of the references: 99"),
        ([(1, "a"), (2, "b"), ("1", "c")], "more than one result: 1"),
        ([(1, "a"), (2, None)], 'item 2: "caption" must be text'),
        ([], "holds no results"),
    ],
)
def test_bad_results_are_named(refused, pairs, message):
    write_results("bad.json", pairs)
    assert message in refused("score", "bad.json", "references.json", *QUICK)


def test_images_without_a_result_are_named(cli):
    write_results("some.json", [("3", "a car"), (1, "a dog")])
    code, out, err = cli("score", "some.json", "references.json", "--json", *QUICK)
    assert (code, json.loads(out)["images"]) == (0, 2)
    assert "have no result and are not scored: 2" in err


def test_one_image_needs_a_corpus(refused):
    write_results("one.json", [(1, RESULTS[1])])
    assert "--corpus" in refused("score", "one.json", "references.json", *QUICK)
    alone = rlcap.score("one.json", "references.json", metrics="cider", corpus="references.json")
    together = rlcap.score("results.json", "references.json", metrics="cider")
    assert alone["CIDEr"] == pytest.approx(together.per_image["CIDEr"][1])
    assert alone["CIDEr"] > 0


def test_a_corpus_with_splits_gives_only_its_training_split():
    records = [{"image": f"{n}", "captions": ["a dog"], "split": "train"} for n in range(4)]
    write_lines(Path("corpus.jsonl"), [*records, {"image": "t", "captions": "x", "split": "test"}])
    report = rlcap.score("results.json", "references.json", metrics="cider", corpus="corpus.jsonl")
    assert report.signatures["CIDEr"].endswith("df:corpus.jsonl(4)")


def test_several_files_in_another_encoding(cli):
    texts = {"a.csv": "1,un café", "b.csv": "2,le thé", "mine.csv": "1,un café\n2,le thé"}
    for name, rows in texts.items():
        Path(name).write_text(f"image,caption\n{rows}\n", encoding="cp1252")
    options = "--corpus=a.csv", "--corpus=b.csv", "--encoding=cp1252", "--json", *QUICK
    scores = json.loads(cli("score", "mine.csv", "a.csv", "b.csv", *options)[1])
    assert scores["ROUGE_L"] == pytest.approx(1)
    assert scores["signatures"]["CIDEr"].endswith("df:a.csv+b.csv(2)")


def test_a_paired_test_matches_images_by_id(refused):
    write_results("shuffled.json", sorted(RESULTS.items()))
    report = rlcap.score("results.json", "references.json", metrics="bleu", against="shuffled.json")
    assert {(gap.difference, gap.p_value) for gap in report.differences.values()} == {(0, 1)}
    write_results("fewer.json", [(1, "a"), (2, "b")])
    message = refused("score", "results.json", "references.json", "--against", "fewer.json", *QUICK)
    assert "only one has 3" in message


@pytest.mark.parametrize("shift", [0.0, 0.01, 0.05])
def test_the_bootstrap_agrees_with_students_t(shift):
    rng = np.random.default_rng(1)
    first = rng.normal(size=400)
    second = first + rng.normal(-shift, 0.2, size=400)
    scores, rival = ({"m": Score.mean("", values)} for values in (first, second))
    report = Report.of(range(400), [""] * 400, scores, rival)
    expected, paired = stats.ttest_1samp(first, 0), stats.ttest_rel(first, second)
    assert report.intervals["m"] == pytest.approx(expected.confidence_interval(), abs=0.015)
    assert report.differences["m"].interval == pytest.approx(
        paired.confidence_interval(), abs=0.003
    )
    assert report.differences["m"].p_value == pytest.approx(paired.pvalue, abs=0.04)


def test_signs_of_a_gamed_reward():
    captions = ["A dog with a", "a dog, with a", "a big big cat", "in a hat and in a hat"]
    assert diagnose(["A dog on a.", ""])["bad_endings"] == 1
    assert diagnose(captions, Lexicon().read(["A big, big cat!"])) == {
        "bad_endings": 2 / 4,
        "repetition": 2 / 4,
        "length": 19 / 4,
        "distinct": 3 / 4,
        "copied": 1 / 4,
        "vocabulary": 8,
    }


@needs_shared
def test_show_and_tell_gets_pycocoevalcaps_scores_on_coco():
    coco = SHARED / "coco"
    report = rlcap.score(
        coco / "results/vinyals2017.json", coco / "captions_val2017.json", metrics=QUICK[1]
    )
    expected = [0.67241, 0.49557, 0.36687, 0.28018, 0.50263, 0.87726]
    assert list(report.scores.values()) == pytest.approx(expected, abs=1e-4)
