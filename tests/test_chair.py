"""CHAIR, on cases that are worked out in the comments."""

import json
import subprocess
import sys

import pytest
from conftest import SHARED, dataset_of, needs_shared, read_captions, write_lines

import rlcap
from rlcap.data.example import Example
from rlcap.data.object_labels import read_object_labels
from rlcap.errors import RlcapError
from rlcap.rewards.chair import ChairPenalty, chair_scorer
from rlcap.rewards.object_names import COCO, ObjectNames

MINI = SHARED / "coco" / "mini" / "annotations"
INSTANCES = {
    "images": [{"id": n, "file_name": f"{n}.jpg"} for n in (1, 2, 3)],
    "categories": [{"id": n, "name": name} for n, name in enumerate(COCO)],
    "annotations": [
        {"image_id": image, "category_id": list(COCO).index(name)}
        for image, name in [(1, "dog"), (1, "dog"), (1, "frisbee"), (2, "person"), (2, "hot dog")]
    ],
}


def write(path, value):
    path.write_text(json.dumps(value), encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def names():
    return ObjectNames(COCO, {})


@pytest.mark.parametrize(
    ("caption", "objects"),
    [
        ("Two men and three children feed the geese.", "person, person, bird"),
        ("Knives, wine glasses and mice on buses", "knife, wine glass, mouse, bus"),
        ("A dog eats hot dogs and a hot-dog", "dog, hot dog, hot dog"),
        ("It is hot, dogs pant", "dog"),
        ("teddy bears and a polar bear", "teddy bear, bear"),
        ("A baby elephant and a baby", "elephant, person"),
        ("a passenger train on train tracks", "train"),
        ("The WOMAN'S sofa", "person, couch"),
        ("a toilet bowl by a microwave oven", "toilet, microwave"),
        ("an orange cat", "cat"),
        ("an orange and white shirt", ""),
        ("an apple and an orange on a table", "apple, orange, dining table"),
        ("a catalogue of carpets and sun glasses", ""),
        ("", ""),
    ],
)
def test_objects_in_a_caption(names, caption, objects):
    assert ", ".join(names(caption)) == objects


def test_each_coco_class_has_its_own_names(names):
    assert len(COCO) == 80
    for label, others in COCO.items():
        assert [names(name) for name in [label, *others]] == [[label]] * (len(others) + 1)


@pytest.fixture
def files(tmp_path):
    references = ["A dog by a bench.", "Somebody eats.", "An empty street."]
    captions = [
        "A puppy and a cat on a bench with cats",  # 4 mentions, 2 wrong; 2 of 3 objects
        "A man eats a hot dog",  # 2 mentions, none wrong; 2 of 2 objects
        "A street",  # Nothing named, and nothing there
    ]
    numbered = list(zip((1, 2, 3), references, captions, strict=True))
    return (
        write(tmp_path / "results.json", [{"image_id": n, "caption": c} for n, _, c in numbered]),
        write_lines(
            tmp_path / "references.jsonl",
            [{"image": f"val/{n}.jpg", "image_id": n, "captions": [r]} for n, r, _ in numbered],
        ),
    )


@pytest.mark.parametrize(
    "labels",
    [
        INSTANCES,
        {"1": ["dog", "frisbee"], "2": ["person", "hot dog"], "3": []},
        {"1.jpg": ["Dog", "frisbee "], "val/2.jpg": ["person", "hot_dog"], "3.jpg": []},
    ],
)
def test_worked_scores(files, labels, tmp_path):
    report = rlcap.score(*files, metrics="rouge", objects=write(tmp_path / "labels.json", labels))
    assert report["CHAIR_s"] == pytest.approx(1 / 3)
    assert report["CHAIR_i"] == pytest.approx(2 / 6)  # The mean of the shares would be 1/4.
    assert report["object_recall"] == pytest.approx(4 / 5)
    assert report.per_image["CHAIR_s"] == [1, 0, 0]
    assert report.intervals["CHAIR_i"] == (0, 0.5)
    assert report.signatures["CHAIR_s"].endswith("classes:coco(80)|references:yes")


def test_an_id_never_brings_another_files_labels(tmp_path):
    def find(theirs, ours):
        images = [{"id": n, "file_name": name} for n, name in enumerate(theirs, 1)]
        labels = read_object_labels([write(tmp_path / "l.json", INSTANCES | {"images": images})])
        return labels.find(Example(ours, 1, []))

    assert find(["images/a.jpg", "images/b.jpg"], "b.jpg") == {"person", "hot dog"}
    assert find(["a.jpg", "b.jpg"], "c.jpg") is None
    assert find(["0001.jpg", "0002.jpg"], "COCO_val2014_0001.jpg") == {"dog", "frisbee"}


def test_silence_has_no_recall(files, tmp_path):
    silent = write(tmp_path / "silent.json", [{"image_id": n, "caption": ""} for n in (1, 2, 3)])
    labels = write(tmp_path / "labels.json", INSTANCES)
    report = rlcap.score(silent, files[1], metrics="rouge", objects=labels, against=files[0])
    scores = json.loads(report.to_json())
    assert [scores[key] for key in ("CHAIR_s", "CHAIR_i", "object_recall")] == [0, None, 0]
    assert report.differences["object_recall"].difference == pytest.approx(-4 / 5)


def test_scoring_does_not_import_torch(files, tmp_path):
    code = (
        "import sys, rlcap; rlcap.score(*sys.argv[1:3], metrics='rouge', objects=sys.argv[3]);"
        "assert 'torch' not in sys.modules"
    )
    labels = write(tmp_path / "labels.json", INSTANCES)
    subprocess.run([sys.executable, "-c", code, *files, labels], check=True)


def test_the_penalty_takes_a_column_or_files(tmp_path):
    data = dataset_of([["a cat"], []], columns=[{"objects": ["dog"]}, {"objects": []}])
    captions, examples = ["a dog and a kitten", "a dog and a kitten", "a car", ""], [0, 1, 0, 0]
    assert ChairPenalty(data)(captions, examples) == [0, -2, -1, 0]
    parts = [write(tmp_path / f"{n}.json", {n: [name]}) for n, name in enumerate(["car", "cat"])]
    assert ChairPenalty(data, parts)(captions, examples) == [-1, -1, 0, 0]


def test_other_labels_go_by_their_names_and_the_users_synonyms(tmp_path):
    columns = [{"objects": ["fox", "oak tree"]}, {"objects": ["wolf", "dog"]}]
    data = dataset_of([["a wood"]] * 2, columns=columns)
    captions = ["foxes under oak trees", "wolves", "a car and a hot dog", "a puppy", "two lobos"]
    assert ChairPenalty(data)(captions, [0] * 5) == [0, -1, 0, -1, 0]
    synonyms = write(tmp_path / "names.json", {"wolf": ["lobo"], "fox": ["puppy"]})
    assert ChairPenalty(data, synonyms=synonyms)(captions, [0] * 5) == [0, -1, 0, 0, -1]
    with pytest.raises(RlcapError, match="cannot name both"):
        ChairPenalty(data, synonyms=write(synonyms, {"wolf": ["fox"]}))


def test_a_run_is_evaluated_as_its_results_are_scored(warm, data, scenes, cli, tmp_path):
    labels = {e.image: ["circle"] if n % 2 else ["square"] for n, e in enumerate(scenes.examples)}
    given = "--metrics", "rouge", "--objects", write(tmp_path / "labels.json", labels), "--json"
    careless = "--temperature", 3, "--output", "results.json"
    evaluated = json.loads(cli("evaluate", warm.run, *careless, *given)[1])
    scored = json.loads(cli("score", "results.json", data, *given)[1])
    for key in ("CHAIR_s", "CHAIR_i", "object_recall"):
        assert evaluated[key] == scored[key] > 0


def test_a_run_needs_labels_for_every_image(files, tmp_path):
    def train(columns):
        return rlcap.train(
            dataset_of([["a dog"], ["a cat"]], [["a dog"]], columns=columns),
            out=tmp_path / "run",
            policy_settings={"width": 8},
            warm_start=None,
            trainer=rlcap.SCST(steps=2, batch_size=2),
            reward="chair",
        )

    with pytest.raises(RlcapError, match="CHAIR needs object labels"):
        train(None)
    with pytest.raises(RlcapError, match=r"no object labels for 1 of the images: 2\.jpg"):
        train([{"objects": []}, {"objects": []}, {}])
    assert train([{"objects": []}] * 3).best["reward/chair"] <= 0
    with pytest.raises(RlcapError, match="no object labels for 2 of the images"):
        rlcap.score(*files, metrics="rouge", objects=write(tmp_path / "one.json", {"1": []}))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([], "expected a COCO instances file"),
        ({"1": "dog"}, "expected a list"),
        ({"1": [18]}, "18 is not the name"),
        ({"1": ["dog\0"]}, "is not the name"),
        ({"images": [], "annotations": []}, "instances file"),
        (INSTANCES | {"annotations": []}, "no annotations"),
        (INSTANCES | {"annotations": [{"image_id": 9, "category_id": 1}]}, "has the id 9"),
        (INSTANCES | {"annotations": [{"image_id": 1, "category_id": 99}]}, "has the id 99"),
    ],
)
def test_bad_label_files(labels, message, tmp_path):
    with pytest.raises(RlcapError, match=message):
        read_object_labels([write(tmp_path / "labels.json", labels)])


@needs_shared
def test_on_coco_human_captions_fit_their_own_images_and_not_others():
    examples = read_captions(MINI / "captions_val2017.json")
    held_out = [example.captions.pop() for example in examples]
    scores = chair_scorer(examples, MINI / "instances_val2017.json")
    assert scores(held_out)["CHAIR_s"].value < 0.1
    assert scores(held_out[1:] + held_out[:1])["CHAIR_s"].value > 0.5
