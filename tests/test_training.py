"""Runs: that they learn, and what they keep."""

import dataclasses
import inspect
import json
import os
import shutil
import signal
from unittest.mock import ANY

import numpy as np
import pytest
import torch
import yaml
from conftest import board, curve, dataset_of, weights

import rlcap
from rlcap import SCST, CrossEntropy, RlcapError
from rlcap.loading import list_presets, load_object, read_preset
from rlcap.training.job import build_trainer
from rlcap.training.learner import Learner
from rlcap.training.run import Run
from rlcap.training.update import Loss

TINY = {"width": 16}


def test_cross_entropy_learns_to_see(warm):
    assert warm.best["CIDEr"] > 1.2 > 0.2 > warm.before["CIDEr"]


@pytest.mark.parametrize("baseline", ["leave_one_out", "greedy"])
def test_scst_raises_cider_on_the_test_split(warm, baseline, tmp_path):
    trainer = SCST(steps=200, learning_rate=1e-3, baseline=baseline)
    outcome = rlcap.train(init=warm.run, trainer=trainer, out=tmp_path / "run", validate_every=100)
    assert outcome.before == warm.best
    before, after = (rlcap.evaluate(run, metrics="cider") for run in (warm.run, outcome.run))
    assert after["CIDEr"] > 1.05 * before["CIDEr"]
    assert after.diagnostics["bad_endings"] < 0.01


def test_a_whole_run_learns_in_bfloat16(data, tmp_path):
    outcome = rlcap.train(
        data,
        out=tmp_path / "run",
        policy_settings={"width": 32},
        warm_start=CrossEntropy(steps=150, learning_rate=0.02, batch_size=40),
        trainer=SCST(steps=60, learning_rate=2e-3, batch_size=16, baseline="greedy"),
        precision="bf16",
    )
    assert outcome.last["CIDEr"] > outcome.before["CIDEr"] > 1
    rough, exact = (
        rlcap.evaluate(outcome.run, metrics="cider", beam=3, precision=precision)["CIDEr"]
        for precision in ("bf16", "fp32")
    )
    assert rough == pytest.approx(exact, rel=0.1)


def test_a_run_has_curves_captions_and_pictures(warm, tmp_path):
    reward = {"cider": "rlcap.rewards.cider.CiderD", "size": lambda tokens: list(map(len, tokens))}
    trainer = SCST(steps=25, baseline="greedy")
    run = rlcap.train(init=warm.run, trainer=trainer, reward=reward, out=tmp_path / "run").run
    points = {
        name: curve(run, f"reward/{name}")
        for name in ("sample", "baseline", "advantage", "cider", "size", "equal_groups")
    }
    assert all([step for step, _ in line] == [10, 20, 25] for line in points.values())
    assert points["sample"][0][1] == pytest.approx(points["cider"][0][1] + points["size"][0][1])
    assert len({line[0][1] for line in points.values()}) == len(points)
    for tag in ("CIDEr", "bad_endings", "repetition", "length", "distinct", "copied", "vocabulary"):
        assert [step for step, _ in curve(run, f"val/{tag}")] == [0, 25]
    assert len(board(run).Images("photographs")) == 2
    text = board(run).Tensors("captions/text_summary")[0].tensor_proto.string_val[0].decode()
    assert "reference" in text
    assert all(line.startswith("    ") for line in text.splitlines() if line)


@pytest.mark.parametrize("stop_at", [4, 19], ids=["in the warm start", "in SCST"])
def test_a_resumed_run_equals_an_unbroken_one(data, stop_at, tmp_path, monkeypatch):
    settings = {
        "policy_settings": TINY,
        "warm_start": CrossEntropy(steps=12),
        "trainer": SCST(steps=14),
        "validate_every": 5,
    }
    whole = rlcap.train(data, out=tmp_path / "whole", **settings)
    step, taken = Learner.step, []

    def step_then_signal(self, number):
        taken.append(number)
        if len(taken) == stop_at:
            os.kill(os.getpid(), signal.SIGTERM)
        return step(self, number)

    monkeypatch.setattr(Learner, "step", step_then_signal)
    with pytest.raises(KeyboardInterrupt):
        rlcap.train(data, out=tmp_path / "broken", **settings)
    resumed = rlcap.resume((tmp_path / "broken").rename(tmp_path / "moved"))
    assert taken == [*range(12), *range(14)]
    assert dataclasses.replace(resumed, run=whole.run) == whole
    for which in ("best", "last"):
        torch.testing.assert_close(
            weights(resumed.run, which), weights(whole.run, which), rtol=0, atol=0
        )


def test_a_crash_resumes_from_the_checkpoint_without_doubled_points(warm, tmp_path):
    calls = []

    def flaky(tokens):
        calls.append(1)
        return [len(words) if len(calls) != 27 else None for words in tokens]

    settings = {"init": warm.run, "trainer": SCST(steps=30), "checkpoint_every": 15}
    with pytest.raises(RlcapError, match="'flaky' returned None for the caption"):
        rlcap.train(out=tmp_path / "run", reward=flaky, **settings)
    with pytest.raises(RlcapError, match="got its reward in Python"):
        rlcap.resume(tmp_path / "run")
    rlcap.resume(tmp_path / "run", reward=flaky)
    whole = rlcap.train(out=tmp_path / "whole", reward=flaky, **settings).run
    assert curve(tmp_path / "run", "reward/sample") == curve(whole, "reward/sample")


def test_a_run_that_gets_worse_says_so_and_keeps_its_start(warm, tmp_path, caplog):
    trainer = SCST(steps=10, learning_rate=0.5)
    outcome = rlcap.train(init=warm.run, trainer=trainer, out=tmp_path / "run")
    assert "ended below the model it started from" in caplog.text
    assert outcome.best_step == 0
    torch.testing.assert_close(weights(outcome.run, "best"), weights(warm.run, "best"))


def test_the_best_checkpoint_follows_the_runs_own_reward(warm, tmp_path):
    def brevity(tokens):
        return [-len(words) for words in tokens]

    trainer = SCST(steps=30, learning_rate=0.01)
    outcome = rlcap.train(init=warm.run, trainer=trainer, reward=brevity, out=tmp_path / "run")
    assert outcome.best["length"] < outcome.before["length"]
    assert outcome.best["CIDEr"] < outcome.before["CIDEr"]


def test_the_warm_start_is_judged_by_cider_whatever_the_reward(data, tmp_path):
    def nonsense(tokens):
        return [-words.count("a") for words in tokens]

    short = {"warm_start": CrossEntropy(steps=60, learning_rate=0.02), "trainer": SCST(steps=0)}
    outcome = rlcap.train(
        data, out=tmp_path / "run", reward=nonsense, policy_settings=TINY, **short
    )
    warm_start = rlcap.resume(outcome.run / "warm_start")
    assert outcome.before["CIDEr"] == warm_start.best["CIDEr"] > warm_start.before["CIDEr"]


def test_the_test_split_changes_nothing(tmp_path):
    def trained(test, name):
        data = dataset_of([["a dog"], ["a cat"], ["the cat"]], [["a cat"], ["a dog"]], [[test]])
        short = {"warm_start": CrossEntropy(steps=5), "trainer": SCST(steps=5)}
        return rlcap.train(data, out=tmp_path / name, policy_settings=TINY, **short).run

    first, second = trained("a dog", "first"), trained("zebras " * 50, "second")
    torch.testing.assert_close(weights(first), weights(second), rtol=0, atol=0)


def test_a_reward_that_never_varies_gets_a_warning(warm, tmp_path, caplog):
    reward = {"cider": "rlcap.rewards.cider.CiderD", "flat": lambda examples: examples}
    rlcap.train(init=warm.run, trainer=SCST(steps=3), reward=reward, out=tmp_path / "run")
    assert "'flat' never varied" in caplog.text
    assert "'cider' never varied" not in caplog.text


def test_init_takes_weights_and_vocabulary_but_no_optimiser(warm, scenes, tmp_path):
    examples = [dataclasses.replace(e, captions=["a red zebra"]) for e in scenes.examples]
    other = dataclasses.replace(scenes, examples=examples)
    run = rlcap.train(other, init=warm.run, trainer=CrossEntropy(steps=2), out=tmp_path / "run").run
    opened = Run(run)
    assert opened.vocabulary.words == Run(warm.run).vocabulary.words
    state = opened.load_weights(opened.new_policy(), "last").optimizer
    assert {value.item() for name, value in state.items() if name.endswith("step")} == {2}


def test_a_checkpoint_that_is_missing_or_does_not_fit_is_an_error(warm, tmp_path):
    def start(message, init, **settings):
        with pytest.raises(RlcapError, match=message):
            rlcap.train(init=init, out=tmp_path / "new", **settings)
        assert not (tmp_path / "new").exists()

    start("does not exist", tmp_path / "nowhere")
    start("does not fit", warm.run, policy_settings={"width": 65})
    start("features of width 6", warm.run, data=dataset_of([["a"], ["b"]], [["a"]]))
    copy = shutil.copytree(warm.run, tmp_path / "copy")
    best = copy / "checkpoints" / "best.safetensors"
    best.write_bytes(best.read_bytes()[:-10])
    start("not a whole rlcap checkpoint", copy)
    best.unlink()
    start("no best checkpoint", copy)


def test_a_loss_that_is_not_finite_never_reaches_the_weights(warm, tmp_path):
    class Exploding(CrossEntropy):
        def loss(self, update):
            total, tokens = super().loss(update)
            return Loss(total * torch.nan, tokens)

    with pytest.raises(RlcapError, match="not finite"):
        rlcap.train(init=warm.run, trainer=Exploding(steps=3), out=tmp_path / "run")
    torch.testing.assert_close(weights(tmp_path / "run"), weights(warm.run, "best"))


def test_settings_come_back_from_the_config_as_they_were_given(data, tmp_path):
    reward = {"pay": {"fn": lambda tokens, table: [0] * len(tokens), "table": {5: 1e-5}}}
    settings = {"policy_settings": {"width": np.int64(8)}, "warm_start": None, "reward": reward}
    run = Run(rlcap.train(data, out=tmp_path / "run", trainer=SCST(steps=1), **settings).run)
    assert run.load_policy().head.weight.shape[0] == 8
    assert run.config["reward"]["pay"]["table"] == {5: 1e-5}


def test_data_that_moved_is_followed_and_data_that_changed_is_refused(warm, data, tmp_path):
    run, moved = (
        shutil.copytree(warm.run, tmp_path / "run"),
        shutil.copytree(data, tmp_path / "data"),
    )
    rlcap.resume(run, data=moved)
    records = moved / "examples.jsonl"
    records.write_text(records.read_text().replace('"test"', '"train"'))
    with pytest.raises(RlcapError, match="has changed"):
        rlcap.evaluate(run)
    with pytest.raises(RlcapError, match="has changed"):
        rlcap.train(init=run, out=tmp_path / "next")


def test_resume_refuses_other_data_and_a_second_writer(warm, scenes):
    with pytest.raises(RlcapError, match=r"not what .* was trained on"):
        rlcap.resume(warm.run, data=dataclasses.replace(scenes, examples=scenes.examples[::-1]))
    with Run(warm.run).writing(), pytest.raises(RlcapError, match="another process"):
        rlcap.resume(warm.run)
    assert rlcap.resume(warm.run) == warm


@pytest.mark.parametrize("target", ["planted.Policy", "planted.py:Policy", "os.system"])
def test_opening_a_run_executes_nothing_from_it(warm, target, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(warm.run, tmp_path / "run"))
    (tmp_path / "run" / "planted.py").write_text("open('executed', 'w').close()")
    config = Run(".").config
    config["policy"]["_target_"] = target
    (tmp_path / "run" / "config.yaml").write_text(yaml.safe_dump(config))
    with pytest.raises(RlcapError, match=target):
        rlcap.evaluate(".")
    assert not (tmp_path / "run" / "executed").exists()


def test_a_run_from_a_newer_release_is_refused(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(RlcapError, match="newer rlcap"):
        Run(tmp_path)


@pytest.mark.parametrize("name", list_presets("trainer"))
def test_trainer_configs_have_pythons_defaults(name):
    trainer = build_trainer(name, "trainer")
    assert trainer == getattr(rlcap, type(trainer).__name__)()
    assert read_preset("trainer", name).keys() == {"_target_", *dataclasses.asdict(trainer)}


@pytest.mark.parametrize("name", list_presets("policy"))
def test_policy_configs_have_pythons_defaults(name):
    kind = load_object(read_preset("policy", name)["_target_"])
    parameters = list(inspect.signature(kind).parameters.values())[2:]
    defaults = {parameter.name: parameter.default for parameter in parameters}
    assert read_preset("policy", name) == {"_target_": ANY, **defaults}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_training_on_a_gpu_starts_where_the_cpu_ended_and_learns(warm, tmp_path):
    trainer = SCST(steps=200, learning_rate=1e-3)
    outcome = rlcap.train(
        init=warm.run, trainer=trainer, reward="spider", device="cuda", out=tmp_path / "run"
    )
    on_cpu = rlcap.evaluate(warm.run, split="val", metrics="cider", device="cpu")
    assert outcome.before["CIDEr"] == pytest.approx(on_cpu["CIDEr"], abs=0.1)
    assert outcome.best["reward"] > 1.05 * outcome.before["reward"]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("trainer", ["scst", "mixer", "pg", "grpo", "ppo"])
def test_asg2caption_learns_on_a_gpu(trainer, warm_asg, tmp_path):
    settings = read_preset("trainer", trainer) | {"steps": 60, "learning_rate": 3e-3, "kl": 0.01}
    outcome = rlcap.train(
        init=warm_asg.run, trainer=settings, reward="graph", device="cuda", out=tmp_path / "run"
    )
    assert outcome.last["reward"] > outcome.before["reward"]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("policy", sorted({*list_presets("policy")} - {"pretrained"}))
def test_every_policy_learns_on_a_gpu(policy, tmp_path):
    trainer = CrossEntropy(steps=150)
    outcome = rlcap.train(out=tmp_path, policy=policy, trainer=trainer, device="cuda")
    assert outcome.last["reward"] > outcome.before["reward"] + 0.1


def test_only_random_weights_are_validated_on_part_of_the_split(data, tmp_path, monkeypatch):
    monkeypatch.setattr("rlcap.training.loop._EXAMPLES_FOR_UNTRAINED", 7)
    captioned, caption = [], Learner.caption
    monkeypatch.setattr(
        Learner, "caption", lambda self, some: captioned.append(len(some)) or caption(self, some)
    )
    short = {"warm_start": CrossEntropy(steps=1), "trainer": SCST(steps=1)}
    rlcap.train(data, out=tmp_path / "run", policy_settings=TINY, **short)
    rlcap.train(init=tmp_path / "run", out=tmp_path / "more", trainer=CrossEntropy(steps=1))
    assert captioned == [7, 100, 100, 100, 100, 100]
