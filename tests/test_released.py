"""What rlcap 0.1.0 wrote still opens. `expected.json` holds what that release made of it."""

import json
import shutil
from pathlib import Path

import pytest

import rlcap
from rlcap.training.run import Run


@pytest.fixture
def expected(tmp_path, monkeypatch):
    stored = Path(__file__).parent / "released" / "format_1"
    monkeypatch.chdir(shutil.copytree(stored, tmp_path / "copy"))
    return json.loads(Path("expected.json").read_text())


def test_data_opens_whole(expected):
    data = rlcap.open_data("data")
    assert [example.columns for example in data.examples] == [{"graphs": n} for n in range(12)]
    assert data.features.sizes == {"pooled": 3, "regions": 3}


def test_a_run_writes_the_same_captions_and_resumes_to_the_same_weights(expected):
    assert rlcap.evaluate("run", metrics="cider").captions == expected["test_captions"]
    assert rlcap.resume("run").step == 6
    bias = Run("run").load_policy("last").head.bias.tolist()
    assert bias == pytest.approx(expected["final_bias"], abs=1e-4)


def test_runs_on_the_scenes_still_know_their_data(expected):
    assert rlcap.open_data().fingerprint == expected["scenes_fingerprint"]
