"""What rlcap 0.1.0 and 0.2.0 wrote still opens. `expected.json` holds what each made of it."""

import json
import shutil
from pathlib import Path

import pytest

import rlcap
from rlcap.training.run import Run


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Enters a copy of one data format's folder, and gives its expected values."""

    def enter(version):
        folder = Path(__file__).parent / "released" / f"format_{version}"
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


@pytest.mark.parametrize("version", [1, 2])
def test_a_run_writes_the_same_captions_and_resumes_to_the_same_weights(version, stored):
    expected = stored(version)
    assert rlcap.evaluate("run", metrics="cider").captions == expected["test_captions"]
    assert rlcap.resume("run").step == 6
    bias = Run("run").load_policy("last").head.bias.tolist()
    assert bias == pytest.approx(expected["final_bias"], abs=1e-4)


def test_runs_on_the_scenes_still_know_their_data(stored):
    assert rlcap.open_data().fingerprint == stored(1)["scenes_fingerprint"]
