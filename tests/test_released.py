"""What each release wrote still opens. `expected.json` holds what that release made of it."""

import json
import shutil
from pathlib import Path

import pytest

import rlcap
from rlcap.data import writing
from rlcap.training import run_files
from rlcap.training.graph_run import GraphRun
from rlcap.training.run import Run

RELEASED = Path(__file__).parent / "released"
VERSIONS = sorted(int(path.name.removeprefix("format_")) for path in RELEASED.glob("format_*"))


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Enters a copy of one data format's folder, and gives its expected values."""

    def enter(version):
        folder = RELEASED / f"format_{version}"
        monkeypatch.chdir(shutil.copytree(folder, tmp_path / "copy"))
        return json.loads(Path("expected.json").read_text())

    return enter


def test_regions_and_columns_open_whole(stored):
    stored(1)
    data = rlcap.open_data("data")
    assert [example.columns for example in data.examples] == [{"graphs": n} for n in range(12)]
    assert data.features.sizes == {"pooled": 3, "regions": 3}


def test_graphs_open_whole(stored):
    stored(2)
    data = rlcap.open_data("data").per_graph()
    assert [len(example.graphs) for example in data.examples] == [1] * 10
    assert data.features.sizes.keys() == {"pooled", "boxes"}


@pytest.mark.parametrize("version", VERSIONS)
def test_a_run_writes_the_same_captions_and_resumes_to_the_same_weights(version, stored):
    expected = stored(version)
    assert rlcap.evaluate("run", metrics="cider").captions == expected["test_captions"]
    assert rlcap.resume("run").step == 6
    bias = Run("run").load_policy("last").head.bias.tolist()
    assert bias == pytest.approx(expected["final_bias"], abs=1e-4)


@pytest.mark.parametrize("version", VERSIONS[2:])
def test_grids_questions_and_ocr_open_whole(version, stored):
    expected = stored(version)
    data, asked = map(rlcap.open_data, ("data", "questions"))
    assert {"data": data.fingerprint, "questions": asked.fingerprint} == expected["fingerprints"]
    assert data.features.grid.shape == (10, 2, 2, 51)
    questions = asked.per_question().examples
    assert [[one.questions[0].text, one.captions] for one in questions] == expected["questions"]
    assert [[token.word for token in one.ocr] for one in asked.examples] == expected["ocr"]
    assert asked.features.ocr.has_boxes


@pytest.mark.parametrize("version", VERSIONS[2:])
def test_imp_resumes_to_the_same_weights(version, stored):
    expected = stored(version)
    assert rlcap.resume("imp").step == 6
    bias = GraphRun("imp").load_model("last").predicate_head.bias.tolist()
    assert bias == pytest.approx(expected["imp_final_bias"], abs=1e-4)


@pytest.mark.parametrize(
    ("file", "newest"),
    [("manifest.json", writing.FORMAT_VERSION), ("run.json", run_files.FORMAT_VERSION)],
)
def test_every_format_has_a_fixture(file, newest):
    kept = {json.loads(path.read_text())["format_version"] for path in RELEASED.rglob(file)}
    assert kept == set(range(1, newest + 1)), "add one with tests/released/make.py"


def test_runs_on_the_scenes_still_know_their_data(stored):
    assert rlcap.open_data().fingerprint == stored(1)["scenes_fingerprint"]
