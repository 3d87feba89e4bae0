import itertools

import pytest
import torch
from conftest import CPU, dataset_of, noise_for, pad, with_regions

from rlcap.decoding.beam import beam_search
from rlcap.decoding.decoder import Decoder
from rlcap.decoding.rollout import roll_out
from rlcap.envs import CaptionVectorEnv
from rlcap.hardware import Hardware
from rlcap.modeling.ensemble import Ensemble
from rlcap.modeling.prefix_tree import PrefixTree
from rlcap.training.job import find_policy

DATA = with_regions(dataset_of([["a b c"], ["b c"], ["c a"], ["a"]]), [3, 1, 2, 3])
HARDWARE = Hardware.choose("cpu", "fp32")
LENGTH = 4


def make(seed, kind="nic"):
    env = CaptionVectorEnv(data=DATA, max_length=LENGTH)
    torch.manual_seed(seed)
    policy = find_policy(kind)(env.vocabulary, DATA.features.sizes, width=8).eval()
    policy.calibrate(DATA)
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
    captions, scores = every_caption(policy, batch)
    assert scores.exp().sum(1).tolist() == pytest.approx([1] * 4, abs=1e-4)
    expected = [captions[place] for place in scores.argmax(1)]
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


def every_caption(policy, batch):
    captions = [
        [*words, 0][:LENGTH]
        for length in range(LENGTH + 1)
        for words in itertools.product((3, 4, 5), repeat=length)
    ]
    owners = torch.arange(len(batch)).repeat_interleave(len(captions))
    scores = policy.score(batch, owners, pad(captions * len(batch)))
    return captions, scores.sum(1).view(len(batch), -1)


@pytest.mark.parametrize("penalty", [0, 0.7, 2])
@pytest.mark.parametrize(
    "kind", ["nic", "updown", "attend", "attend_hard", "guided", "transformer"]
)
@torch.no_grad()
def test_n_best_lists_equal_exhaustive_search_and_one_beam_is_greedy(kind, penalty):
    policy, env, batch = make(1, kind)
    captions, scores = every_caption(policy, batch)
    places = (scores / torch.tensor(list(map(len, captions))) ** penalty).topk(4).indices
    actions, log_probs = beam_search(policy, batch, LENGTH, 120, penalty, 4)
    assert list(map(rows, actions)) == [[captions[place] for place in own] for own in places]
    torch.testing.assert_close(log_probs, scores.gather(1, places), atol=1e-3, rtol=0)
    roll_out(policy, env, batch, noise_for(env, batch, 1), greedy=True)
    assert rows(beam_search(policy, batch, LENGTH, 1, penalty)[0][:, 0]) == rows(env.actions)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [0.1, 0.4, 0.3, 0.2]),
        ({"temperature": 0.5}, [1 / 30, 16 / 30, 9 / 30, 4 / 30]),
        ({"top_k": 2}, [0, 4 / 7, 3 / 7, 0]),
        ({"top_k": 99}, [0.1, 0.4, 0.3, 0.2]),
        ({"top_p": 0.75}, [0, 4 / 9, 3 / 9, 2 / 9]),
        ({"top_p": 0.01}, [0, 1, 0, 0]),
        ({"temperature": 0.5, "top_k": 3, "top_p": 0.85}, [0, 16 / 25, 9 / 25, 0]),
    ],
)
@torch.no_grad()
def test_samples_follow_the_narrowed_distribution(settings, expected):
    policy, _, _ = make(0)
    chances = torch.tensor([0.1, 1, 1, 0.4, 0.3, 0.2])
    policy.head.weight.zero_()
    policy.head.bias.copy_(chances.log())
    decoder = Decoder(samples=5000, **settings)
    actions, log_probs = decoder(policy, DATA.features, torch.tensor([0]), 2, HARDWARE)
    shares = actions[0, :, 0].bincount(minlength=6)[[0, 3, 4, 5]] / 5000
    assert shares.tolist() == pytest.approx(expected, abs=0.025)
    assert (shares == 0).tolist() == [share == 0 for share in expected]
    torch.testing.assert_close(log_probs, (chances.log()[actions] * (actions >= 0)).sum(2))


@torch.no_grad()
def test_an_ensemble_averages_its_members_probabilities():
    (first, _, batch), (second, _, _) = make(0), make(1, "transformer")
    ensemble = Ensemble([first, second], [DATA.features] * 2)
    given = batch, torch.tensor([0, 0, 3]), pad([[3, 4, 0], [3, 0], [5, 5, 4, 0]])
    expected = ((first.score(*given).exp() + second.score(*given).exp()) / 2).log()
    torch.testing.assert_close(ensemble.score(*given), expected)
    torch.testing.assert_close(PrefixTree.reading(ensemble, *given).log_probs(given[2]), expected)
    captions, scores = every_caption(ensemble, batch)
    best = beam_search(ensemble, batch, LENGTH, 120)[0][:, 0]
    assert rows(best) == [captions[place] for place in scores.argmax(1)]
