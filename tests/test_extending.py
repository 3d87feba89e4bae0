"""A new policy, reward or trainer is one file and one config, and nothing is registered."""

from pathlib import Path

import pytest
import torch
from conftest import curve, weights

import rlcap
from rlcap.training.run import Run

POLICY = """
from torch import nn

import rlcap


class Bigram(rlcap.Policy):
    def __init__(self, vocabulary, feature_sizes, width=8):
        super().__init__(vocabulary, feature_sizes)
        self.image = nn.Linear(feature_sizes["pooled"], width)
        self.words = nn.Embedding(len(vocabulary), width)
        self.head = rlcap.WordHead(width, vocabulary)

    def encode(self, batch):
        return self.image(batch.pooled)

    def start(self, context):
        return context

    def step(self, context, state, tokens, owners):
        return (state + self.words(tokens)).tanh(), state
"""

REWARD = """
def short(captions, most=100):
    return [float(len(caption.split()) <= most) for caption in captions]
"""

TRAINER = """
from dataclasses import dataclass

from rlcap import Reinforcer


@dataclass(frozen=True, kw_only=True)
class FixedBaseline(Reinforcer):
    baseline: float = 0.0

    def objective(self, update):
        rollout = self.collect(update)
        advantages = rollout.rewards - self.baseline
        update.log("reward/baseline", rollout.rewards - advantages)
        return self.reinforce(update, rollout, advantages[:, :, None])
"""


@pytest.fixture
def train_with(cli):
    """Writes a part's two files, and trains `run` with it as the option `mine` of its group."""

    def train(group, source, config, *overrides):
        Path("mine.py").write_text(source)
        Path("conf", group).mkdir(parents=True)
        Path("conf", group, "mine.yaml").write_text(config)
        code, _, err = cli("train", "--config-dir", "conf", f"{group}=mine", "out=run", *overrides)
        assert code == 0, err

    return train


def test_a_new_policy(train_with, cli, data, scene_files):
    config = "_target_: mine.py:Bigram\nwidth: 12"
    train_with("policy", POLICY, config, f"data={data}", "warm_start.steps=20", "trainer.steps=2")
    policy = Run("run", "mine.py:Bigram").load_policy("last")
    assert (type(policy).__name__, policy.words.embedding_dim) == ("Bigram", 12)
    losses = curve("run/warm_start", "train/loss")
    assert losses[-1][1] < losses[0][1]
    assert curve("run", "reward/sample")[-1][0] == 2

    photograph = min((scene_files / "images").iterdir())
    code, out, _ = cli("caption", "run", photograph, "--policy", "mine.py:Bigram", "--beam", 2)
    assert code == 0
    assert rlcap.caption("run", photograph, policy=type(policy), beam=2)[0]["caption"] in out


def test_a_new_reward(train_with, warm):
    config = "short: {fn: 'mine.py:short', weight: 2, most: 8}"
    train_with("reward", REWARD, config, f"init={warm.run}", "trainer.steps=1")
    [(_, term)], [(_, whole)] = curve("run", "reward/short"), curve("run", "reward/sample")
    assert 0 < term < 1
    assert whole == pytest.approx(2 * term)


def test_a_new_trainer(train_with, warm):
    config = "_target_: mine.py:FixedBaseline\nbaseline: 0.25\nsteps: 2"
    train_with("trainer", TRAINER, config, f"init={warm.run}", "trainer.baseline=0.5")
    assert curve("run", "reward/baseline")[-1] == (2, pytest.approx(0.5))
    assert not torch.equal(weights("run")["head.weight"], weights(warm.run, "best")["head.weight"])
