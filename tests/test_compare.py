import json
import math
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from conftest import write_lines
from PIL import Image
from torch.utils.tensorboard import SummaryWriter

import rlcap
from rlcap.cli import main
from rlcap.commands.compare import compare
from rlcap.data.scenes import make_scenes
from rlcap.policies.nic import NIC
from rlcap.training.curves import Curves
from rlcap.training.learner import Learner


def tune(warm, out, steps=12, **options):
    trainer = rlcap.CrossEntropy(steps=steps, batch_size=8, learning_rate=2e-2)
    return rlcap.train(init=warm.run, out=out, trainer=trainer, **options)


def plotted_texts(comparison, path):
    """Matplotlib writes each text of an SVG as a comment beside its outlines."""
    comparison.plot(path)
    builder = ElementTree.TreeBuilder(insert_comments=True)
    tree = ElementTree.parse(path, ElementTree.XMLParser(target=builder))
    return [node.text.strip() for node in tree.iter(ElementTree.Comment)]


def without_events(run, out):
    return shutil.copytree(run, out, ignore=shutil.ignore_patterns("events.*"))


def write_curves(folder, first_step, curves):
    with SummaryWriter(str(folder), purge_step=first_step) as writer:
        for tag, points in curves.items():
            for step, value in points.items():
                writer.add_scalar(tag, value, step)


@pytest.fixture(scope="module")
def tuned(warm, tmp_path_factory):
    return tune(warm, tmp_path_factory.mktemp("runs") / "tuned", validate_every=5)


@pytest.fixture(scope="module")
def sweep(warm, tmp_path_factory):
    """Twelve jobs, of which the three with a negative rate fail."""
    out = tmp_path_factory.mktemp("runs") / "sweep"
    settings = "trainer=xe trainer.steps=1 seed=range(3) trainer.learning_rate=0.01,-1,0.02,0.03"
    assert main(["train", "--multirun", f"init={warm.run}", f"out={out}", *settings.split()]) == 1
    return out


def test_the_figures_are_those_of_score_and_of_training(warm, tuned, data, tmp_path):
    for outcome in (warm, tuned):
        report = rlcap.evaluate(outcome.run, split="val", metrics="bleu", checkpoint="last")
        report.write_results(tmp_path / outcome.run.name)
    scored = rlcap.score(tmp_path / "tuned", data, metrics="bleu", against=tmp_path / "warm")

    comparison = compare(warm.run, tuned.run, metric="bleu_4", checkpoint="last")
    first, second = comparison.runs
    assert (first.label, first.updates, first.difference) == ("warm", 300, None)
    assert (second.label, second.updates, second.checkpoint.update) == ("tuned", 12, 12)
    assert second.score == pytest.approx(tuned.last["Bleu_4"])
    assert second.interval == pytest.approx(scored.intervals["Bleu_4"])
    expected = scored.differences["Bleu_4"]
    assert second.difference.difference == pytest.approx(expected.difference) != 0
    assert second.difference.interval == pytest.approx(expected.interval)
    assert second.difference.p_value == expected.p_value
    assert [point.update for point in second.curve] == [0, 5, 10, 12]
    assert second.curve[0].score == pytest.approx(tuned.before["Bleu_4"])
    assert second.curve[-1].seconds == second.seconds > second.curve[1].seconds > 0

    cells = str(comparison).splitlines()[2].split()
    assert cells[:3] == ["tuned", "12", "12"]
    assert f"{expected.difference:+.4f}" in cells
    assert cells[-2:] == [f"{tuned.last[name]:.3f}" for name in ("distinct", "bad_endings")]


def test_the_best_checkpoint_and_the_options_of_evaluate(warm, tuned):
    (row,) = compare(tuned.run).runs
    assert (row.updates, row.checkpoint.update, row.unfinished) == (12, tuned.best_step, False)
    assert row.score == pytest.approx(tuned.best["CIDEr"])
    options = {"split": "test", "beam": 2}
    expected = rlcap.evaluate(warm.run, metrics="rouge", **options)["ROUGE_L"]
    assert compare(warm.run, metric="rouge", **options).runs[0].score == expected


def test_a_sweep_is_in_order_and_outlives_its_failed_jobs(sweep, caplog, tmp_path):
    comparison = compare(sweep)
    assert [row.label for row in comparison.runs] == [
        f"{4 * seed + place} seed={seed} trainer.learning_rate={rate}"
        for seed in range(3)
        for place, rate in [(0, 0.01), (2, 0.02), (3, 0.03)]
    ]
    warnings = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert [Path(warning.split()[0]).name for warning in warnings] == ["1", "5", "9"]
    assert "11 seed=2 trainer.learning_rate=0.03" in plotted_texts(comparison, tmp_path / "a.svg")


def test_a_sweep_as_the_shell_expands_it_and_with_a_chosen_baseline(sweep):
    assert len(compare(*sorted(sweep.glob("[01m]*"))).runs) == 3
    jobs = [Path(row.run).name for row in compare(sweep / "7", sweep).runs]
    assert jobs == "7 0 2 3 4 6 8 10 11".split()


def test_labels_name_a_trainer_and_not_what_follows_from_it(warm, cli):
    swept = "trainer=xe,scst", "trainer.steps=1", "reward=bleu"
    assert cli("train", "-m", f"init={warm.run}", *swept, "out=sweep")[0] == 0
    assert [row.label for row in compare("sweep").runs] == ["0 trainer=xe", "1 trainer=scst"]

    Path("sweep/multirun.yaml").write_text("hydra: !!python/object/apply:os.mkdir [made]")
    labels = [row.label for row in compare("sweep").runs]
    assert labels == ["0 trainer=CrossEntropy", "1 trainer=SCST"]
    assert not Path("made").exists()


def test_a_warm_start_counts_only_if_named(tuned, warm, tmp_path):
    for name in "ab":
        shutil.copytree(tuned.run, tmp_path / name)
        shutil.copytree(warm.run, tmp_path / name / "warm_start")
    assert [(row.label, row.updates) for row in compare(tmp_path).runs] == [("a", 12), ("b", 12)]
    rows = compare(tmp_path / "a/warm_start", tmp_path / "a", tmp_path / "b/warm_start").runs
    assert [row.label for row in rows] == ["a/warm_start", "a", "b/warm_start"]
    assert (rows[2].difference.difference, rows[2].difference.p_value) == (0, 1)


def test_a_crashed_run_is_unfinished_until_it_is_resumed(warm, tmp_path, monkeypatch):
    step = Learner.step

    def crash(self, index, *arguments):
        if index == 23:
            raise MemoryError
        return step(self, index, *arguments)

    trainer = rlcap.CrossEntropy(epochs=0.4, min_steps=0, batch_size=8)
    options = {"init": warm.run, "trainer": trainer, "validate_every": 10, "checkpoint_every": 15}
    with monkeypatch.context() as patch:
        patch.setattr(Learner, "step", crash)
        with pytest.raises(MemoryError):
            rlcap.train(out=tmp_path / "run", **options)
    comparison = compare(tmp_path / "run", checkpoint="last")
    assert comparison.runs[0].updates == 15
    assert "run (unfinished)" in str(comparison)

    outcome = rlcap.resume(tmp_path / "run")
    (row,) = compare(outcome.run).runs
    assert (row.updates, row.unfinished) == (30, False)
    assert [point.update for point in row.curve] == [0, 10, 20, 30]
    assert row.curve[-1].score == pytest.approx(outcome.last["CIDEr"])


def test_a_run_out_of_patience_is_finished(warm, tmp_path):
    trainer = rlcap.CrossEntropy(epochs=5, learning_rate=0, patience=1)
    outcome = rlcap.train(init=warm.run, out=tmp_path / "run", trainer=trainer, validate_every=2)
    (row,) = compare(outcome.run).runs
    assert (row.updates, row.checkpoint.update, row.unfinished) == (2, 0, False)


def test_time_counts_each_update_once(tmp_path):
    wall, cpu = "train/seconds_per_update", "train/cpu_seconds_per_update"
    lost = {20: 100, 27: 100}
    write_curves(tmp_path, 0, {wall: {10: 2, 15: 4} | lost, "val/CIDEr": {0: 1} | lost})
    write_curves(tmp_path, 16, {wall: {20: 1, 30: 3}, cpu: {20: 1, 30: 1}, "val/CIDEr": {30: 2}})
    curves = Curves(tmp_path)
    assert curves.validation("CIDEr") == {0: 1, 30: 2}
    assert [curves.seconds(update)[0] for update in (0, 12, 15, 30)] == [0, 28, 40, 75]
    assert math.isnan(curves.seconds(30)[1])


def test_runs_that_lack_curves_or_a_last_checkpoint_still_compare(tuned, tmp_path):
    assert "Training time (CPU minutes)" in plotted_texts(compare(tuned.run), tmp_path / "a.svg")
    bare, released = (without_events(tuned.run, tmp_path / name) for name in ("bare", "released"))
    (bare / "events.out.tfevents.0").write_bytes(b"cut short")
    write_curves(released, 0, {"train/seconds_per_update": {10: 6, 12: 15}})
    (released / "checkpoints/last.safetensors").unlink()

    comparison = compare(tuned.run, bare, released)
    rows = json.loads(comparison.to_json(), parse_constant=pytest.fail)["runs"]
    assert [(row["seconds"], row["cpu_seconds"]) for row in rows[1:]] == [(None, None), (90, None)]
    assert {(row["updates"], row["score"]) for row in rows} == {(12, comparison.runs[0].score)}
    assert "1.5 min" in str(comparison)
    assert "Training time (wall minutes)" in plotted_texts(comparison, tmp_path / "b.svg")


@pytest.mark.parametrize("split", ["val", "test"])
def test_a_metric_without_a_curve(warm, tuned, tmp_path, split):
    comparison = compare(warm.run, tuned.run, metric="spice", split=split)
    expected = rlcap.evaluate(tuned.run, split=split, metrics="spice")["SPICE_fast"]
    assert (comparison.runs[1].score, comparison.runs[1].curve) == (expected, [])
    texts = plotted_texts(comparison, tmp_path / "plot.svg")
    assert f"SPICE_fast on 100 {split} examples" in texts
    assert ("No validation curves" in texts) == (split == "test")


def test_every_score_of_evaluate_can_be_compared(warm, tmp_path):
    report = rlcap.evaluate(warm.run, split="val", metrics="bleu,rouge,cider,spice")
    for name, expected in report.scores.items():
        comparison = compare(warm.run, metric=name)
        assert comparison.runs[0].score == pytest.approx(expected, nan_ok=True)
        if math.isnan(expected):
            comparison.plot(tmp_path / f"{name}.png")


def test_per_graph_scores(tmp_path):
    scenes = make_scenes(train=20, val=6, test=2, seed=2)
    trainer = rlcap.CrossEntropy(steps=2)
    run = rlcap.train(scenes, out=tmp_path / "run", trainer=trainer, policy_settings={"width": 16})
    options = {"split": "val", "data": scenes, "per_graph": True}
    report = rlcap.evaluate(run.run, metrics="cider", **options)
    for name in report.scores:
        comparison = compare(run.run, run.run, metric=name, **options)
        assert comparison.examples == len(report.image_ids) > 6
        assert comparison.runs[1].score == pytest.approx(report[name], nan_ok=True)


def test_names_stay_text(tuned, tmp_path):
    names = ["_first", r"$\nosuch$", "two\nlines\x1b[31m"]
    comparison = compare(*(shutil.copytree(tuned.run, tmp_path / name) for name in names))
    shown = [*names[:2], r"two\nlines\x1b[31m"]
    assert [line.split()[0] for line in str(comparison).splitlines()[1:4]] == shown
    assert set(shown) <= set(plotted_texts(comparison, tmp_path / "plot.svg"))
    assert [row["label"] for row in json.loads(comparison.to_json())["runs"]] == names


def test_a_plot_is_a_new_file_of_a_known_kind(tuned, tmp_path):
    comparison = compare(tuned.run)
    comparison.plot(tmp_path / "plot.PNG")
    with pytest.raises(rlcap.RlcapError, match="already exists"):
        replace(comparison, metric="other").plot(tmp_path / "plot.PNG")
    with pytest.raises(rlcap.RlcapError, match=r"\.png, \.svg, \.pdf"):
        comparison.plot(tmp_path / "plot.txt")
    (path,) = tmp_path.iterdir()
    with Image.open(path) as picture:
        assert picture.format == "PNG"


def test_matplotlib_waits_for_a_plot():
    code = "import sys, rlcap.commands.compare; sys.exit('matplotlib' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_other_references_cannot_be_paired(warm, data, scenes, scene_files, tmp_path):
    examples = [e for split in ("train", "val") for e in scenes.examples if e.split == split][-110:]
    records = [{"image": e.image, "captions": e.captions[:1], "split": e.split} for e in examples]
    captions = write_lines(tmp_path / "captions.jsonl", records)
    rlcap.prepare(captions, tmp_path / "data", images=scene_files / "images", encoder="pixels")
    other = tune(warm, tmp_path / "run", steps=0, data=tmp_path / "data")
    with pytest.raises(rlcap.RlcapError, match=r"different val images or references.*--data"):
        compare(warm.run, other.run)
    assert compare(warm.run, other.run, data=data).runs[1].difference.difference == 0


class ReadsGraphs(NIC):
    needs_graphs = True


def test_graphs_and_whole_images_cannot_be_paired(warm, tmp_path):
    config = shutil.copytree(warm.run, tmp_path / "run") / "config.yaml"
    target = f"{__name__}.ReadsGraphs"
    config.write_text(config.read_text().replace("rlcap.policies.nic.NIC", target))
    with pytest.raises(rlcap.RlcapError, match=r"cannot be paired; give --per-graph"):
        compare(warm.run, config.parent)


def test_mistakes_are_refused_before_any_scoring(warm, tmp_path, monkeypatch):
    monkeypatch.setattr("rlcap.commands.compare.evaluate", pytest.fail)
    for runs, options, message in [
        ([warm.run], {"metric": "cidre"}, "no metric 'cidre'; choose from CIDEr"),
        ([warm.run], {"metric": "G_object"}, "--per-graph"),
        ([warm.run], {"checkpoint": "first"}, "best or last"),
        ([warm.run], {"split": "dev"}, "no 'dev' split"),
        ([warm.run, tmp_path], {}, "is not a run folder"),
        ([warm.run, tmp_path / "nowhere"], {}, "does not exist"),
        ([], {}, "no run"),
    ]:
        with pytest.raises(rlcap.RlcapError, match=message):
            compare(*runs, **options)
