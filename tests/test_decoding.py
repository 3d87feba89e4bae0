import itertools

import pytest
import torch
from conftest import CPU, dataset_of, noise_for, pad

from rlcap.decoding.beam import beam_search
from rlcap.decoding.rollout import roll_out
from rlcap.envs import CaptionVectorEnv
from rlcap.policies.nic import NIC

DATA = dataset_of([["a b c"], ["b c"], ["c a"], ["a"]])
LENGTH = 4


def make(seed):
    env = CaptionVectorEnv(data=DATA, max_length=LENGTH)
    torch.manual_seed(seed)
    policy = NIC(env.vocabulary, DATA.features.sizes, width=8).eval()
    with torch.no_grad():  # Sharp and varied distributions, in which captions do not end at once.
        for parameter in policy.parameters():
            parameter.normal_(std=1.5)
        policy.head.bias[0] = -2
    return policy, env, DATA.batch(torch.arange(4), CPU)


def rows(actions):
    return [row[row >= 0].tolist() for row in actions]


@pytest.mark.parametrize("seed", range(6))
@torch.no_grad()
def test_a_wide_beam_equals_exhaustive_search(seed):
    policy, _, batch = make(seed)
    captions = [
        [*words, 0][:LENGTH]
        for length in range(LENGTH + 1)
        for words in itertools.product((3, 4, 5), repeat=length)
    ]
    expected = []
    for owner in range(len(batch)):
        scores = policy.score(batch, torch.full((len(captions),), owner), pad(captions)).sum(1)
        assert scores.exp().sum() == pytest.approx(1, abs=1e-4)
        expected.append(captions[scores.argmax()])
    assert rows(beam_search(policy, batch, LENGTH, 120)[0][:, 0]) == expected


@pytest.mark.parametrize("seed", range(6))
@torch.no_grad()
def test_a_beam_of_one_is_the_greedy_baseline(seed):
    policy, env, batch = make(seed)
    roll_out(policy, env, batch, noise_for(env, batch, 3), greedy=True)
    assert rows(beam_search(policy, batch, LENGTH, 1)[0][:, 0]) == rows(env.actions[2::3])


@torch.no_grad()
def test_the_unknown_word_is_never_written():
    policy, env, batch = make(0)
    banned = torch.tensor(env.vocabulary.banned)
    policy.head.bias[banned] = 100
    sampled = roll_out(policy, env, batch, noise_for(env, batch, 51), greedy=True).actions
    assert not torch.isin(sampled, banned).any()
    for beam in (1, 3, 50):
        assert not torch.isin(beam_search(policy, batch, LENGTH, beam)[0], banned).any()
