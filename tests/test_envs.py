import gymnasium
import numpy as np
import pytest
import torch
from conftest import dataset_of, pad
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

from rlcap import RlcapError
from rlcap.envs import CaptionEnv, CaptionVectorEnv, WithFeatures

DATA = dataset_of([["a dog runs"], ["a cat sits down"], ["the dog sits"]], val=[["a cat"]])


def play(env, actions, **options):
    env.reset(options=options)
    for action in actions:
        observation, reward, terminated, truncated, info = env.step(action)
        assert not truncated
        if terminated:
            return reward, info["caption"]
        assert (reward, observation["token"]) == (0, action)
    raise AssertionError("the episode did not end")


@pytest.mark.filterwarnings("error")
def test_the_registered_environment_passes_check_env():
    check_env(gymnasium.make("rlcap/Caption-v0").unwrapped)


def test_make_takes_data_and_reward(data):
    env = gymnasium.make(
        "rlcap/Caption-v0", data=data, reward=lambda tokens: list(map(len, tokens))
    )
    vocabulary = env.unwrapped.vocabulary
    actions = [*vocabulary.encode("a red circle"), vocabulary.end]
    assert play(env, actions) == (3, "a red circle")


def test_features_come_from_a_wrapper():
    env = WithFeatures(CaptionEnv(DATA))
    observation, _ = env.reset(options={"example": 2})
    assert observation in env.observation_space
    np.testing.assert_array_equal(observation["features"], DATA.features.pooled[2])


def test_episodes_start_from_the_chosen_split():
    env = CaptionEnv(DATA)
    assert {int(env.reset(seed=seed)[0]["example"]) for seed in range(30)} == {0, 1, 2}
    assert CaptionEnv(DATA, split="val").reset()[0]["example"] == 3


def test_a_prefix_counts_as_written():
    env = CaptionEnv(DATA)
    actions = [*env.vocabulary.encode("a dog runs"), 0]
    observation, _ = env.reset(options={"example": 0, "prefix": actions[:2]})
    assert (observation["token"], observation["position"]) == (actions[1], 2)
    whole = play(env, actions, example=0)
    assert play(env, actions[2:], example=0, prefix=actions[:2]) == whole
    assert play(env, actions, example=0, prefix=[]) == whole
    assert whole[0] == pytest.approx(10)


def test_misuse_is_refused():
    env = CaptionEnv(DATA, max_length=3)
    with pytest.raises(ResetNeeded):
        env.step(3)
    for options in ({"prefix": [3, 0]}, {"prefix": [3, 3, 3]}, {"example": 9}, {"exampel": 0}):
        with pytest.raises(RlcapError):
            env.reset(options=options)
    env.reset()
    with pytest.raises(RlcapError):
        env.step(99)
    batched = CaptionVectorEnv(2, DATA)
    batched.reset()
    for actions in ([3], [3, -2]):
        with pytest.raises(RlcapError):
            batched.step(actions)
    assert env.action_masks().tolist()[:4] == [True, False, False, True]


@given(
    st.lists(
        st.tuples(st.lists(st.integers(0, 6), min_size=4, max_size=4), st.integers(0, 3)),
        min_size=1,
        max_size=5,
    )
)
def test_the_batch_equals_single_episodes(rows):
    single, batched = CaptionEnv(DATA, max_length=4), CaptionVectorEnv(data=DATA, max_length=4)
    examples = [row % 3 for row in range(len(rows))]
    prefixes = [actions[: min(cut, [*actions, 0].index(0))] for actions, cut in rows]
    observation, _ = batched.reset(options={"examples": examples, "prefix": pad(prefixes)})
    actions = torch.tensor([actions for actions, _ in rows])
    for row, prefix in enumerate(prefixes):
        actions[row, : len(prefix)] = 5  # The prefix overrides these.
    for time in range(observation["position"][0], 4):
        _, rewards, terminated, _, _ = batched.step(actions[:, time])
        if terminated.any():
            break
    assert terminated.all()
    expected = [play(single, row[0], example=e) for row, e in zip(rows, examples, strict=True)]
    assert rewards.tolist() == pytest.approx([reward for reward, _ in expected])
    assert batched.captions() == [caption for _, caption in expected]


def test_the_batch_calls_its_reward_once_and_then_resets_itself():
    calls = []

    def reward(captions):
        calls.append(captions)
        return [1] * len(captions)

    env = gymnasium.make_vec("rlcap/Caption-v0", 2, data=DATA, reward=reward)
    calls.clear()
    env.reset(seed=0)
    assert env.step([0, 3])[4]["writing"].tolist() == [False, True]
    assert env.step([4, 0])[1].tolist() == [1, 1]
    assert calls == [["", "a"]]
    observation, rewards, terminated, _, _ = env.step([3, 3])
    assert observation["position"].tolist() == rewards.tolist() == terminated.tolist() == [0, 0]
