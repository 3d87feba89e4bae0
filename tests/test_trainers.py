"""Every reinforcement-learning trainer, with every policy, on the shared loop."""

import math
import os
import signal
from functools import partial

import pytest
import torch
from conftest import curve, weights

import rlcap
from rlcap import GRPO, MIXER, PPO, SCST, CrossEntropy, PolicyGradient, RlcapError
from rlcap.envs import CaptionVectorEnv
from rlcap.hardware import Hardware
from rlcap.training.checkpoints import Checkpoint
from rlcap.training.learner import Learner
from rlcap.training.run import Run

KINDS = [SCST, MIXER, PolicyGradient, GRPO, PPO]
every_trainer = pytest.mark.parametrize("kind", KINDS)


def learner_for(run, trainer, reward="cider"):
    opened = Run(run)
    env = CaptionVectorEnv(1, opened.open_data(), reward, "train", opened.vocabulary, 16)
    return Learner(opened.load_policy(), env, trainer, Hardware.choose("cpu"), seed=0)


@pytest.mark.parametrize("kind", KINDS[1:])  # test_training.py has SCST.
def test_each_trainer_improves_nic(kind, warm, tmp_path):
    trainer = kind(steps=60 if kind is PolicyGradient else 120, learning_rate=2e-3)
    outcome = rlcap.train(init=warm.run, trainer=trainer, out=tmp_path / "run", validate_every=200)
    assert outcome.last["CIDEr"] > 1.05 * outcome.before["CIDEr"]
    assert outcome.last["bad_endings"] < 0.01


@pytest.fixture(scope="module")
def rough_asg(graph_data, tmp_path_factory):
    """A warm start that leaves something to learn."""
    trainer = CrossEntropy(steps=45, batch_size=32, learning_rate=2e-2)
    settings = {"policy": "asg2caption", "policy_settings": {"width": 32}, "trainer": trainer}
    return rlcap.train(graph_data, out=tmp_path_factory.mktemp("runs") / "rough", **settings).run


@every_trainer
def test_each_trainer_improves_asg2caption_under_the_graph_reward(kind, rough_asg, tmp_path):
    trainer = kind(steps=30 if kind is PolicyGradient else 40, batch_size=16, learning_rate=3e-3)
    outcome = rlcap.train(init=rough_asg, trainer=trainer, reward="graph", out=tmp_path / "run")
    assert outcome.last["reward"] > 1.03 * outcome.before["reward"]
    assert outcome.last["reward/structure"] > outcome.before["reward/structure"]


@every_trainer
def test_a_batch_in_pieces_gives_the_same_update(kind, warm):
    def gradients(accumulate):
        settings = {"batch_size": 7, "steps": 20, "kl": 0.1, "entropy": 0.01}
        settings |= {"prefix_weight": 0, "anneal": 3} if kind is MIXER else {}  # It has dropout.
        learner = learner_for(warm.run, kind(accumulate=accumulate, **settings))
        curves = [learner.step(number).curves for number in (16, 17)]
        assert learner.policy.head.weight.grad.any()
        return [p.grad for p in learner.policy.parameters()], curves[0]["reward/sample"]

    torch.testing.assert_close(gradients(3), gradients(1), rtol=1e-2, atol=1e-4)


@pytest.mark.parametrize("kind", KINDS[1:])
def test_a_resume_restores_critic_boundary_rollout_and_start(kind, warm, tmp_path, monkeypatch):
    extra = {"anneal": 0.9} if kind is MIXER else {}
    trainer = kind(steps=11, batch_size=6, accumulate=2, kl=0.5, learning_rate=0.01, **extra)
    settings = {"init": warm.run, "trainer": trainer, "checkpoint_every": 1}
    whole, step = rlcap.train(out=tmp_path / "whole", **settings).run, Learner.step

    def step_then_signal(self, number):
        if number == 4:  # The first of a rollout's two updates.
            os.kill(os.getpid(), signal.SIGTERM)
        return step(self, number)

    monkeypatch.setattr(Learner, "step", step_then_signal)
    with pytest.raises(KeyboardInterrupt):
        rlcap.train(out=tmp_path / "broken", **settings)
    resumed = rlcap.resume(tmp_path / "broken").run
    torch.testing.assert_close(weights(resumed), weights(whole), rtol=0, atol=0)
    assert curve(resumed, "train/kl") == curve(whole, "train/kl")
    if kind is MIXER:
        assert curve(resumed, "train/boundary") == curve(whole, "train/boundary")
        boundaries = [value for _, value in curve(resumed, "train/boundary")]
        assert boundaries == sorted(boundaries, reverse=True)
        assert (boundaries[0], boundaries[-1]) == (Run(whole).max_length - 3, 0)


def test_each_restraint_pulls_its_own_curve(warm):
    def final(tag, **settings):
        trainer = SCST(steps=40, batch_size=16, learning_rate=3e-3, **settings)
        learner = learner_for(warm.run, trainer)
        return sum([learner.step(number).curves[tag] for number in range(40)][-10:])

    assert final("train/kl", kl=1.0) < 0.5 * final("train/kl", kl=1e-6)
    assert final("sample/entropy", entropy=0.5) > 1.3 * final("sample/entropy")
    mixed, unmixed = (final("train/cross_entropy", cross_entropy=w) for w in (2.0, 1e-6))
    assert mixed < unmixed


@pytest.mark.parametrize("trainer", [SCST, partial(SCST, baseline="greedy"), GRPO])
def test_normalised_terms_count_by_their_weights_and_not_their_scales(trainer, warm):
    def gradient(scale=1, offset=0, weight=1, normalize_terms=True):
        reward = {
            "cider": "rlcap.rewards.cider.CiderD",
            "length": {"fn": lambda tokens: [scale * len(t) + offset for t in tokens]},
        }
        reward["length"]["weight"] = weight
        settings = {"batch_size": 8, "temperature": 1, "normalize_terms": normalize_terms}
        learner = learner_for(warm.run, trainer(**settings), reward)
        learner.gather(0, range(8), 1)
        return learner.policy.head.bias.grad

    plain = gradient()
    assert (gradient(scale=100, offset=7) - plain).norm() < 1e-3 * plain.norm()
    assert (gradient(weight=100) - plain).norm() > 0.1 * plain.norm()
    raw = gradient(normalize_terms=False)
    assert (gradient(scale=100, normalize_terms=False) - raw).norm() > 0.1 * raw.norm()


def test_the_critic_warms_up_while_the_policy_stands_still(warm):
    learner = learner_for(
        warm.run, PPO(steps=40, critic_warm_up=0.5, critic_hint=False, critic_rate=0.02)
    )
    losses = [learner.step(number).curves.get("train/critic_loss") for number in range(20)]
    assert losses[-2] < losses[0] / 2
    torch.testing.assert_close(learner.policy.state_dict(), weights(warm.run, "best"))
    learner.step(20)
    assert not learner.policy.head.bias.equal(weights(warm.run, "best")["head.bias"])


def test_a_rollout_serves_as_many_updates_as_asked(warm):
    calls = []
    learner = learner_for(
        warm.run, GRPO(reuse=3), lambda tokens: calls.append(1) or [0] * len(tokens)
    )
    calls.clear()
    norms = [learner.step(number).curves["train/gradient_norm"] for number in range(7)]
    assert len(calls) == 3
    assert norms == [0] * 7  # Equal rewards have no spread, and must not be divided into noise.


def test_completions_reach_the_reward_as_one_batch(warm):
    sizes = []

    def count(tokens):
        sizes.append(len(tokens))
        return [0] * len(tokens)

    record = learner_for(
        warm.run, PolicyGradient(batch_size=4, samples=2, completions=3), count
    ).step(50)
    assert sizes[1:] == [4 * 2, 3 * record.curves["train/tokens"]]


@pytest.mark.parametrize(
    ("schedule", "shares"),
    [
        ("trapezoid", [1, 1, 0.5]),
        ("linear", [0.75, 0.5, 0.25]),
        ("cosine", [0.5 + math.sqrt(2) / 4, 0.5, 0.5 - math.sqrt(2) / 4]),
        ("constant", [1, 1, 1]),
    ],
)
def test_schedules(schedule, shares, warm):
    learner = learner_for(warm.run, CrossEntropy(steps=400, schedule=schedule, learning_rate=1e-3))
    rates = [learner.step(number).curves["train/learning_rate"] for number in (0, 100, 200, 300)]
    assert rates == pytest.approx([1e-3 * share for share in (1 / 31, *shares)])


def test_patience_stops_a_run_and_a_resume_leaves_it_stopped(warm, tmp_path):
    trainer = SCST(patience=2, learning_rate=0, batch_size=2)
    outcome = rlcap.train(init=warm.run, trainer=trainer, out=tmp_path / "run", validate_every=3)
    assert (outcome.step, outcome.best_step) == (6, 0)
    assert curve(outcome.run, "val/since_best") == [(3, 1), (6, 2)]
    assert rlcap.resume(outcome.run) == outcome


@pytest.mark.parametrize(
    ("overrides", "quoted"),
    [
        ("trainer=grpo trainer.samples=1", "samples=1"),
        ("trainer=scst trainer.samples=1", "samples=1"),
        ("trainer=ppo trainer.gae_lambda=1.5", "not 1.5"),
        ("trainer=ppo trainer.reuse=0", "trainer.reuse must be a whole number, at least 1, not 0"),
        ("trainer=grpo trainer.clip=0", "trainer.clip"),
        ("trainer=pg trainer.completions=-1", "not -1"),
        ("trainer=pg trainer.critic_warm_up=50", "below 1, not 50"),
        ("trainer=mixer trainer.delta=0", "trainer.delta"),
        ("trainer.kl=-0.1", "not -0.1"),
        ("trainer.accumulate=40", "accumulate=40 splits a batch into more pieces than its batch"),
        ("trainer.schedule=step", "not 'step'"),
        ("trainer.patience=0", "trainer.patience"),
        ("trainer.patience=2 trainer.steps=9", "steps=9 means exactly that many updates"),
    ],
)
def test_settings_that_cannot_work_are_refused_at_the_start(overrides, quoted, refused, tmp_path):
    assert quoted in refused("train", "out=run", *overrides.split())
    assert not (tmp_path / "run").exists()


@every_trainer
def test_an_overflow_never_reaches_the_weights_or_a_checkpoint(kind, warm, tmp_path):
    def huge(tokens):
        return [3e38 * (-1) ** len(words) for words in tokens]

    with pytest.raises(RlcapError, match="not finite"):
        rlcap.train(init=warm.run, trainer=kind(steps=4), reward=huge, out=tmp_path / "run")
    torch.testing.assert_close(weights(tmp_path / "run"), weights(warm.run, "best"))


def test_only_a_buffer_may_hold_minus_infinity(tmp_path):
    model = torch.nn.Linear(1, 1)
    model.register_buffer("mask", torch.tensor([0, -torch.inf]))
    Checkpoint(model.state_dict(), {}).save(tmp_path / "last", model)
    torch.nn.init.constant_(model.bias, -torch.inf)
    with pytest.raises(RlcapError, match="bias is not finite"):
        Checkpoint(model.state_dict(), {}).save(tmp_path / "last", model)
    saved = Checkpoint.load(tmp_path / "last").weights
    assert saved["mask"].tolist() == [0, -torch.inf]
    assert saved["bias"].isfinite().all()


def test_weights_that_are_not_finite_are_not_saved(tmp_path):
    with pytest.raises(RlcapError, match="bias is not finite"):
        Checkpoint({"bias": torch.tensor([1, torch.inf])}, {}).save(tmp_path / "last")
    assert not list(tmp_path.iterdir())


def test_trainers_are_swept_and_compared_from_the_command_line(warm, cli, tmp_path):
    sweep = "trainer=mixer,pg,grpo,ppo", "trainer.steps=2", "trainer.batch_size=4", "out=sweep"
    assert cli("train", "--multirun", f"init={warm.run}", *sweep)[0] == 0
    code, out, _ = cli("compare", warm.run, "sweep", "--plot", "curves.png")
    assert code == 0
    assert all(f"trainer={name}" in out for name in ("mixer", "pg", "grpo", "ppo"))
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
