"""Never losing a run: kills, signals, full disks, second writers, moves and strangers."""

import dataclasses
import html
import json
import os
import re
import resource
import shlex
import shutil
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import yaml
from conftest import curve, dataset_of, write_lines
from hypothesis import example, given
from hypothesis import strategies as st
from tensorboard.plugin_util import markdown_to_safe_html

import rlcap
from rlcap import PPO, SCST, CrossEntropy, RlcapError
from rlcap.data.scenes import make_scenes
from rlcap.text.terminal import printable
from rlcap.training import interrupts
from rlcap.training.base_learner import BaseLearner
from rlcap.training.board import as_plain_text
from rlcap.training.checkpoints import Checkpoint, read_progress
from rlcap.training.curves import Curves
from rlcap.training.events import EventLog, event_files, read_events
from rlcap.training.loop import Loop
from rlcap.training.run import Run
from rlcap.training.sweeps import label_runs

ROOT = Path(__file__).resolve().parents[1]
CAPTIONS = ["a dog runs", "a cat sits", "the dog sits", "the cat runs far"] * 2
SHORT = {
    "policy_settings": {"width": 8},
    "warm_start": CrossEntropy(steps=4, batch_size=4, learning_rate=0.1),
    "trainer": SCST(steps=6, batch_size=2, learning_rate=0.05),
    "validate_every": 4,
    "checkpoint_every": 3,
}
PLANTED = """
from pathlib import Path
Path("executed").touch()
def size(tokens):
    return list(map(len, tokens))
"""


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder, records = tmp_path_factory.mktemp("tiny"), []
    for number, caption in enumerate(CAPTIONS):
        np.save(folder / f"{number}.npy", np.eye(4, dtype=np.float32)[number % 4])
        split = "train" if number < 4 else "val" if number < 7 else "test"
        records.append({"image": f"{number}.jpg", "captions": [caption], "split": split})
    rlcap.prepare(write_lines(folder / "all.jsonl", records), folder / "data", features=folder)
    return folder / "data"


@pytest.fixture(scope="module")
def whole(prepared):
    return rlcap.train(prepared, out=prepared.parent / "whole", **SHORT).run


@pytest.fixture
def copy(whole, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(whole, Path("run"))


def contents(run, pattern="*"):
    return {p.relative_to(run): p.read_bytes() for p in run.rglob(pattern) if p.is_file()}


def points(run):
    """How often each point of each stage is written, and with what value."""
    return Counter(
        (path.parent.name == "warm_start", v.tag, event.step, "seconds" in v.tag or v.simple_value)
        for path in run.rglob("events.*")
        for event, _ in read_events(path)
        for v in event.summary.value
    )


def assert_same_checkpoints(run, whole):
    assert contents(run, "*.safetensors") == contents(whole, "*.safetensors")


def edit_config(run, **changes):
    config = yaml.safe_load((run / "config.yaml").read_text())
    for key, value in changes.items():
        config[key] = config[key] | value if isinstance(value, dict) else value
    (run / "config.yaml").write_text(yaml.safe_dump(config))


def before_update(monkeypatch, count, act):
    """Act once, before the update that is number `count` of all stages together."""
    step, taken = BaseLearner.step, []

    def act_then_step(self, number):
        taken.append(number)
        if len(taken) == count:
            act()
        return step(self, number)

    monkeypatch.setattr(BaseLearner, "step", act_then_step)


def test_a_kill_before_or_after_any_save_loses_nothing(prepared, tmp_path, monkeypatch):
    settings = SHORT | {"trainer": PPO(steps=6, batch_size=2, learning_rate=0.05, kl=0.1)}
    run, replace, killed = tmp_path / "run", os.replace, []

    def keep_what_a_kill_would_leave():
        killed.append(shutil.copytree(run, tmp_path / str(len(killed))))

    def watched_replace(*paths):
        keep_what_a_kill_would_leave()
        replace(*paths)
        keep_what_a_kill_would_leave()

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", watched_replace)
        rlcap.train(prepared, out=run, **settings)
    assert len(killed) >= 28
    for left in killed:
        for events in left.rglob("events.*"):  # As if in the middle of a record.
            events.write_bytes(events.read_bytes() + events.read_bytes()[:20])
        if (left / "checkpoints").exists():
            (left / "checkpoints" / ".tmpAb12Cd").write_bytes(b"safetensors was here")
        if (left / "run.json").exists():
            rlcap.resume(left)
        else:
            with pytest.raises(RlcapError, match="stopped before it began"):
                rlcap.resume(left)
            rlcap.train(prepared, out=left, **settings)
        assert_same_checkpoints(left, run)
        assert points(left) == points(run)
        assert curve(left, "train/loss") == curve(run, "train/loss")
        assert {path.name for path in left.rglob(".*")} == {".lock"}


def test_real_kills_and_no_tensorflow(tmp_path):
    (tmp_path / "tensorflow.py").write_text("raise SystemExit('TensorFlow was imported')")
    script = f"""
import runpy, sys, rlcap.commands.train, rlcap.commands.compare
from rlcap.data.scenes import make_scenes
rlcap.train(make_scenes(2, 1, 0), out="run", trainer=rlcap.CrossEntropy(steps=0))
assert rlcap.commands.compare.Curves(rlcap.commands.compare.Path("run")).validation("CIDEr")
sys.modules["tensorflow"] = None  # The benchmark reads curves as TensorBoard does.
sys.argv = ["kills.py", "--kills", "2", "--trainers", "mixer", "--no-server"]
runpy.run_path({str(ROOT / "benchmarks" / "kills.py")!r}, run_name="__main__")
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert re.search(rb"mixer +2 +[12] +2 +2 +0 +0", done.stdout)


def test_a_new_event_file_sorts_last_whatever_the_clock_says(tmp_path):
    EventLog(tmp_path, 0).add_scalars(9, {"val/CIDEr": 1})
    event_files(tmp_path)[0].rename(tmp_path / "events.out.tfevents.9000000000.zzz.99.0")
    EventLog(tmp_path, 5).add_scalars(10, {"val/CIDEr": 2})
    assert max(event_files(tmp_path)).name == "events.out.tfevents.9000000001.rlcap"
    assert curve(tmp_path, "val/CIDEr") == [(10, 2)]
    assert Curves(tmp_path).validation("CIDEr") == {10: 2}


def test_a_best_that_is_newer_than_the_last_is_not_lost_to_a_worse_one(copy):
    best, last = map(Run(copy).checkpoint_path, ("best", "last"))
    saved = Checkpoint.load(last)
    early = {"step": 3, "best_step": 0, "best": saved.progress["before"] | {"reward": -1}}
    dataclasses.replace(saved, progress=saved.progress | early).save(last)
    ahead = {"step": 4, "best_step": 4, "best": saved.progress["best"] | {"reward": 99}}
    Checkpoint(saved.weights, saved.progress | ahead).save(best)
    outcome = rlcap.resume(copy)
    assert outcome.best["reward"] == read_progress(best).best["reward"] == 99


def test_a_run_without_its_last_checkpoint_keeps_its_best(copy):
    (copy / "warm_start/checkpoints/last.safetensors").unlink()
    kept = contents(copy)
    with pytest.raises(RlcapError, match=r"lost its last checkpoint.*init="):
        rlcap.resume(copy / "warm_start")
    assert contents(copy) == kept


def test_checkpoints_are_as_readable_as_other_files(whole):
    assert len({path.stat().st_mode for path in whole.rglob("[a-z]*.*")}) == 1


@pytest.mark.parametrize(
    ("policy", "number", "code"), [("nic", signal.SIGTERM, 143), ("imp", signal.SIGINT, 130)]
)
def test_a_signal_and_its_echo_save_and_say_how_to_go_on(policy, number, code, cli, monkeypatch):
    monkeypatch.setattr("rlcap.data.store.make_scenes", lambda: make_scenes(4, 1, 0))
    monkeypatch.setattr(interrupts, "_ECHO_SECONDS", float("inf"))
    before_update(monkeypatch, 2, lambda: [signal.raise_signal(number) for _ in range(2)])
    run, small = "it's a $run [1]", ("policy.width=4", "trainer=xe", "trainer.batch_size=2")
    stopped, _, err = cli("train", f"policy={policy}", *small, "trainer.steps=4", f"out={run}")
    assert stopped == code
    assert read_progress(Run(run).checkpoint_path("last")).step == 2
    assert cli(*shlex.split(err.rpartition("Continue with: rlcap")[2]))[0] == 0
    assert [step for step, _ in curve(run, "train/loss")] == [2, 4]


def test_ctrl_c_again_stops_at_once_and_sigterm_again_does_not(monkeypatch):
    monkeypatch.setattr(interrupts, "_ECHO_SECONDS", -1)
    noted = interrupts.Interrupts()
    noted.note(signal.SIGTERM)
    noted.note(signal.SIGTERM)
    with pytest.raises(KeyboardInterrupt):
        noted.note(signal.SIGINT)


def test_a_signal_between_the_stages_is_resumed(prepared, whole, tmp_path, monkeypatch, caplog):
    start = Loop.__init__

    def signal_before_rl(self, run, job, learner):
        if job.warm_start:
            signal.raise_signal(signal.SIGTERM)
        start(self, run, job, learner)

    with monkeypatch.context() as patch:
        patch.setattr(Loop, "__init__", signal_before_rl)
        with pytest.raises(interrupts.Terminated):
            rlcap.train(prepared, out=tmp_path, **SHORT)
    assert f"resume={tmp_path}" in caplog.text
    assert_same_checkpoints(rlcap.resume(tmp_path).run, whole)


def test_a_signal_that_also_ends_a_rewards_process_still_saves(prepared, tmp_path, monkeypatch):
    dead = []

    def size(tokens):
        if dead:
            raise BrokenPipeError
        return list(map(len, tokens))

    whole = rlcap.train(prepared, out=tmp_path / "whole", reward=size, **SHORT).run
    before_update(monkeypatch, 4 + 3, lambda: dead.append(signal.raise_signal(signal.SIGTERM)))
    with pytest.raises(interrupts.Terminated):
        rlcap.train(prepared, out=tmp_path / "run", reward=size, **SHORT)
    assert read_progress(Run(tmp_path / "run").checkpoint_path("last")).step == 2
    dead.clear()
    assert_same_checkpoints(rlcap.resume(tmp_path / "run", reward=size).run, whole)


@pytest.mark.parametrize(
    ("update", "room", "file"),
    [(0, 100, "config.yaml"), (5, 100, "events.out"), (5, 8000, "last.safetensors")],
)
def test_a_full_disk_is_one_error_and_the_run_goes_on(
    update, room, file, prepared, whole, tmp_path, monkeypatch
):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))

    before_update(monkeypatch, update, fill) if update else fill()
    try:
        with pytest.raises(RlcapError) as refusal:
            rlcap.train(prepared, out=tmp_path, **SHORT)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert re.match(f"cannot save .*{file}.*too large", str(refusal.value))
    assert {path.name for path in tmp_path.rglob(".*")} == {".lock"}
    if update:
        assert f"resume={tmp_path}" in str(refusal.value)
        rlcap.resume(tmp_path)
    else:
        rlcap.train(prepared, out=tmp_path, **SHORT)
    assert_same_checkpoints(tmp_path, whole)
    assert points(tmp_path) == points(whole)


def test_a_second_writer_is_refused_before_it_reads_data_or_writes(copy, prepared):
    kept, moved = contents(copy), shutil.copytree(prepared, "moved")
    for data in (moved, "nowhere"):
        with Run(copy).writing(), pytest.raises(RlcapError, match="another process"):
            rlcap.resume(copy, data=data)
    assert contents(copy) == kept


def test_a_folder_with_a_config_of_the_users_is_not_taken(prepared, tmp_path):
    (tmp_path / "config.yaml").write_text("mine: true")
    with pytest.raises(RlcapError, match="already exists"):
        rlcap.train(prepared, out=tmp_path, **SHORT)
    assert contents(tmp_path) == {Path("config.yaml"): b"mine: true"}


@pytest.fixture
def project(prepared, tmp_path):
    """Data, a run, and a child of it that was killed before its first save, all moved."""
    old = tmp_path / "old"
    data = shutil.copytree(prepared, old / "sets" / "tiny")
    parent = rlcap.train(data, out=old / "runs" / "a", **SHORT).run
    child = rlcap.train(init=parent, out=old / "runs" / "b", trainer=SHORT["trainer"]).run
    (child / "checkpoints").rename(tmp_path / "expected")
    return old.rename(tmp_path / "new")


def test_runs_and_data_that_moved_together_find_each_other(project, tmp_path):
    for run in ("runs/a", "runs/a/warm_start"):
        assert len(rlcap.evaluate(project / run, metrics="rouge").captions) == 1
    rlcap.train(init=project / "runs/a", out=project / "c", trainer=SCST(steps=0))
    assert Run(project / "c").data == str(project / "sets/tiny")
    assert_same_checkpoints(
        rlcap.resume(project / "runs/b").run / "checkpoints", tmp_path / "expected"
    )


def test_what_moved_apart_is_named_once(project, tmp_path, cli, refused):
    (project / "sets/tiny").rename("renamed")
    (project / "runs/a").rename("parent")
    child = f"resume={project}/runs/b"
    assert "--data" in refused("evaluate", "parent")
    assert "data=" in refused("train", "init=parent")
    assert "data=" in refused("train", child)
    assert "init=ITS_NEW_PLACE" in refused("train", child, "data=renamed")
    assert "not the best of" in refused("train", child, "data=renamed", "init=parent/warm_start")
    assert cli("train", child, "data=renamed", "init=parent")[0] == 0
    assert_same_checkpoints(project / "runs/b/checkpoints", tmp_path / "expected")
    assert "init cannot change" in refused("train", child, "init=parent")
    rlcap.resume("parent", data="renamed")
    for run in ("parent", "parent/warm_start", project / "runs/b"):
        assert Run(run).open_data().source == str(tmp_path / "renamed")


@pytest.mark.parametrize("place", ["/" + "x" * 300, "\0"], ids=["unreadable", "no path"])
def test_data_that_cannot_be_looked_for_is_asked_for(place, copy):
    edit_config(copy, data=place)
    with pytest.raises(RlcapError, match="give its new place"):
        Run(copy).open_data()


def test_features_are_compared_whole_where_both_sides_have_a_digest(tmp_path):
    bare = dataset_of([["a"], ["b"]], [["a"]])
    data, other = (dataclasses.replace(bare, features_digest=digest) for digest in "12")
    rlcap.train(data, out=tmp_path, policy_settings={"width": 4}, trainer=CrossEntropy(steps=0))
    assert rlcap.resume(tmp_path, data=data) == rlcap.resume(tmp_path, data=bare)
    with pytest.raises(RlcapError, match="is not what"):
        rlcap.resume(tmp_path, data=other)


JUDGE = {"fn": "rlcap.rewards.judge.Judge", "url": "nowhere", "key_variable": "SECRET"}


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"reward": {"mine": {"fn": "planted.py:size"}}}, "planted.py:size"),
        ({"reward": {"mine": {"fn": "rlcap.rewards.judge.os.system"}}}, "os.system"),
        ({"reward": {"mine": {"fn": "rlcap.rewards.specs.load_object"}}}, "load_object"),
        ({"reward": {"mine": JUDGE}}, "secret in 'SECRET' to 'nowhere'"),
        ({"policy": {"_target_": "rlcap.policies.x.py:Policy"}}, "x.py:Policy"),
        ({"policy": {"trust_remote_code": True, "model": "some/one"}}, "some/one"),
        ({"trainer": {"_target_": "planted.Trainer"}}, "planted.Trainer"),
        ({"warm_start": {"_target_": "rlcap.training.x.py:Trainer"}}, "x.py:Trainer"),
        ({"ray": {"address": "theirs"}}, "cluster at 'theirs'"),
    ],
)
def test_a_strangers_config_is_named_and_not_run(change, named, copy, monkeypatch):
    for name in ("planted.py", "rlcap.policies.x.py", "rlcap.training.x.py"):
        Path(name).write_text(PLANTED)
    edit_config(copy, **change)
    monkeypatch.setattr(Run, "writing", lambda self: pytest.fail("it went on"))
    with pytest.raises(RlcapError, match=f"{named}.*resume=run trust=true"):
        rlcap.resume(copy)
    assert not Path("executed").exists()


def test_other_commands_run_no_reward_or_trainer(copy, refused):
    for name in ("planted.py", "rlcap.training.x.py"):
        Path(name).write_text(PLANTED)
    trainer = {"_target_": "planted.py:Trainer", "steps": None}
    edit_config(copy, reward={"mine": {"fn": "planted.py:size"}}, trainer=trainer)
    assert rlcap.compare(copy).runs
    assert rlcap.nearest_words(copy, "dog")
    assert rlcap.train(init=copy, out="next", trainer=SCST(steps=1)).step == 1
    edit_config(copy, trainer={"_target_": "rlcap.training.x.py:Trainer"})
    assert "rlcap has no trainer" in refused("compare", copy)
    assert not Path("executed").exists()


def test_working_inside_a_run_makes_none_of_it_importable(copy, monkeypatch):
    monkeypatch.chdir(copy)
    rlcap.compare(".")
    rlcap.resume(".")
    assert str(Path.cwd()) not in sys.path


def test_trust_follows_ones_own_run_and_is_given_once(prepared, cli, refused, monkeypatch):
    Path("mine.py").write_text(PLANTED)
    rlcap.train(prepared, out="run", reward=["auto", "mine.py:size"], **SHORT)
    assert list(Run("run").config["reward"]) == ["cider", "size"]
    Path("run").rename("moved")
    assert cli("train", "resume=moved")[0] == 0
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("another user").resolve()))
    assert "mine.py:size" in refused("train", "resume=moved")
    assert rlcap.resume("moved", reward=["cider", "mine.py:size"]).step == 6
    assert "goes with resume=" in refused("train", "trust=true")
    assert cli("train", "resume=moved", "trust=true")[0] == 0
    assert cli("train", "resume=moved")[0] == 0
    edit_config(Path("moved"), reward={"size": {"fn": "theirs.py:size"}})
    assert "theirs.py:size" in refused("train", "resume=moved")


def test_a_run_leads_no_write_outside_its_folder(copy):
    Path("mine.py").write_text(PLANTED)
    Path("precious").write_text("kept")
    (copy / "events.out.tfevents.1").symlink_to("../precious")
    with pytest.raises(RlcapError, match="through the link"):
        rlcap.resume(copy)
    edit_config(copy, reward={"../../escaped": {"fn": "mine.py:size"}})
    with pytest.raises(RlcapError, match="cannot name a reward"):
        rlcap.resume(copy, trust=True)
    assert {path.name for path in Path().iterdir()} == {"mine.py", "precious", "run"}
    assert Path("precious").read_text() == "kept"


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(50))


@pytest.mark.parametrize(
    ("file", "text", "problem"),
    [
        ("config.yaml", BOMB, "line 2 has an alias"),
        ("config.yaml", "[" * 100_000, "nested more than"),
        ("config.yaml", "data: !!python/object/apply:os.getcwd []", "line 1"),
        ("config.yaml", "data: 2020-13-45", "month"),
        ("config.yaml", "", "is missing"),
        ("config.yaml", "data: [1]", "data cannot be of type list"),
        ("run.json", "[" * 100_000, "nest"),
        ("run.json", json.dumps({"format_version": "2"}), "format_version"),
        ("run.json", json.dumps({"format_version": 2, "feature_sizes": {"a": []}}), "sizes"),
    ],
    ids=range(9),
)
def test_a_damaged_run_is_one_message(file, text, problem, copy):
    (copy / file).write_text(text)
    with pytest.raises(RlcapError, match=f"(?s){file}.*{problem}"):
        Run(copy)


def test_a_sweeps_note_may_name_any_range(copy):
    job = copy.rename("3")
    sweeper = {"_target_": "hydra.BasicSweeper", "params": None}
    note = {"sweeper": sweeper, "overrides": {"task": ["seed=range(0,1000000000000)", "a=x,y"]}}
    Path("multirun.yaml").write_text(yaml.safe_dump({"hydra": note}))
    assert label_runs([Run(job)]) == ["3 seed=1 a=y"]


MARKUP = st.sampled_from(
    [
        *"\n\r\x0b\x85\u2028\t\x02\udcff #*>|\\猫",
        *"``` ~~~ --- <b> </code> <!-- --> <script> &amp; &# [a](b) [a]: ![a](b) <a@b.c>".split(),
    ]
)


@given(st.lists(st.lists(MARKUP, max_size=6).map("".join), min_size=1, max_size=5))
@example(["\r# a", "\n\n<img src=x>", "| a | b |", "|---|---|"])
def test_captions_stay_text_in_tensorboard(texts):
    lines = [f"{text}.jpg" for text in texts]
    page = markdown_to_safe_html(as_plain_text(lines))
    (inside,) = re.fullmatch(r"<pre><code>([^<>]*)\n</code></pre>", page).groups()
    assert html.unescape(inside).split("\n") == list(map(printable, lines))
