"""Scoring answers, and reading files of questions and OCR tokens."""

import gzip
import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from conftest import SHARED, needs_shared, write_lines
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import rlcap
from rlcap.data.example import OcrToken, Question
from rlcap.rewards.answers import Anls, VqaAccuracy, normalize_answer

TEXTVQA = SHARED / "textvqa"


def write(name, value):
    Path(name).write_text(json.dumps(value), encoding="utf-8")
    return name


@pytest.mark.parametrize(
    ("answer", "normal"),
    [
        ("The Two  Dogs?", "2 dogs"),
        ("1,000.50 Inc.", "1000.50 inc"),
        ("coca-cola", "coca cola"),
        ("a-b - c", "ab c"),
        ("Joe's", "joe 's"),
        ("dont\nstop", "don't stop"),
        ("couldnt've", "couldn't've"),
        ("none", "0"),
    ],
)
def test_normal_forms(answer, normal):
    assert normalize_answer(answer) == normal


@given(st.lists(st.sampled_from("xyz"), min_size=4, max_size=12))
def test_accuracy_is_the_mean_over_leaving_each_person_out(people):
    others = itertools.combinations(people, len(people) - 1)
    expected = np.mean([min(1, rest.count("x") / 3) for rest in others])
    assert VqaAccuracy().measure("X.", people) == pytest.approx(expected)


def test_with_few_people_any_of_them_counts():
    assert VqaAccuracy()(["x", "y", "z"], [["x"], ["x", "y", "x"], ["x"]]) == [1, 1, 0]


def test_anls_of_worked_cases():
    answers, references = ["Kitten ", "ab", "abc", ""], [["sitting", "z"], ["ax"], ["axy"], [""]]
    assert Anls()(answers, references) == pytest.approx([4 / 7, 0.5, 0, 1])


@needs_shared
def test_m4cs_published_answers_get_mmfs_score(cli):
    files = TEXTVQA / "m4c_val_predictions.json", TEXTVQA / "TextVQA_0.5.1_val.json"
    scores = json.loads(cli("score", *files, "--metrics", "vqa", "--json")[1])
    assert (round(scores["VQA"], 5), scores["questions"], scores["images"]) == (0.39234, 5000, 3166)


@pytest.fixture
def questions(cli):
    asked = [
        ("a.jpg", "Who?", ["Al"]),
        ("a.jpg", "How many?", [2]),
        ("b.jpg", "What?", ["stop", " "]),
    ]
    records = [{"image": i, "question": text, "answers": answers} for i, text, answers in asked]
    return write_lines(Path("questions.jsonl"), records)


def test_scoring_answers(questions, cli, refused):
    def results(name, *answers):
        return write(name, [{"question_id": n, "answer": a} for n, a in answers])

    ours = results("ours.json", ("2", "STOP"), (1, "two"), (0, "Bo"))
    report = rlcap.score(ours, questions, against=results("x.json", (0, "al"), (1, ""), (2, "")))
    assert report.per_image["VQA"] == [1, 1, 0]
    assert report.differences["VQA"].difference == pytest.approx(1 / 3)
    assert "3 questions on 2 images" in cli("score", ours, questions)[1]
    assert "2 of the 3 questions" in cli("score", results("one.json", (0, "al")), questions)[2]
    assert "no question 7" in refused("score", results("odd.json", (7, "")), questions)
    assert "earlier answer" in refused("score", results("two.json", (0, ""), (0, "")), questions)
    assert "for answers" in refused("score", ours, questions, "--metrics", "cider")


def test_both_kinds_of_ocr_file(questions, cli, refused):
    box = {"top_left_x": -0.1, "top_left_y": 0.25, "width": 0.6, "height": 0.25}
    rosetta = [
        {"image_id": "a", "ocr_tokens": ["Al's BAR,"], "ocr_info": [{"bounding_box": box}]},
        {"image_id": "b", "ocr_tokens": [], "ocr_info": []},
    ]
    plain = {"a.jpg": [{"text": "Al's BAR,", "box": [0, 0.25, 0.5, 0.5]}, "?"], "b": []}
    for name, document in {"rosetta": {"data": rosetta}, "plain": plain}.items():
        a, b = rlcap.prepare(questions, name, ocr=write(f"{name}.json", document)).examples
        assert a.ocr == [OcrToken(word, (0, 0.25, 0.5, 0.5)) for word in ("al's", "bar")]
        assert (b.ocr, b.questions) == ([], [Question(2, "What?", ["stop"])])

    def refusal(document):
        return refused("prepare", questions, "--ocr", write("bad.json", document), "--out", "bad")

    swapped = write("odd.json", {"a": [{"text": "x", "box": [0.6, 0.6, 0.2, 0.1]}], "b": []})
    assert "Left out 1 OCR words" in cli("prepare", questions, "--ocr", swapped, "--out", "odd")[2]
    assert "lacks 1 of 2 images: b.jpg" in refusal({"a": []})
    assert "fractions" in refusal({"a": [{"text": "x", "box": [0, 0, 40, 20]}], "b": []})
    assert "must be a list" in refusal({"a": "x", "b": []})
    assert "policy=m4c" in refused("train", "data=plain")


def test_textcaps_has_one_record_a_caption(cli):
    records = [{"image_id": i, "caption_str": f"Sign {n}."} for n, i in enumerate("aab")]
    Path("photos").mkdir()
    for name, color in {"a": "red", "b": "blue"}.items():
        Image.new("RGB", (32, 32), color).save(f"photos/{name}.jpg")
    given = {"images": "photos", "encoder": "pixels", "ocr": write("o.json", {"a": [], "b": ["x"]})}
    data = rlcap.prepare(write("textcaps.json", {"data": records}), "data", **given)
    assert [one.captions for one in data.examples] == [["Sign 0.", "Sign 1."], ["Sign 2."]]
    assert data.features.ocr.appearance.shape == (1, data.features.sizes["ocr"])


@needs_shared
def test_vqa_v2_takes_both_of_its_files(refused):
    for name in ("questions.json", "annotations.json"):
        Path(name).write_bytes(gzip.decompress((SHARED / "vqa_v2" / f"{name}.gz").read_bytes()))
    data = rlcap.prepare("annotations.json", "data", questions="questions.json", encoder="none")
    first = data.per_question().examples[0]
    assert (len(data.examples), len(data.per_question().examples)) == (8260, 8977)
    assert first.questions[0].text == "What insurance company is a sponsor?"
    assert (first.image, first.captions[0]) == ("000000413918.jpg", "state farm")
    for file in ("questions.json", "annotations.json"):
        assert "--questions" in refused("prepare", file, "--encoder", "none", "--out", "half")
