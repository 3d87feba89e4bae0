"""RLlib's env runner on `rlcap/Caption-v0`. All its episodes share one environment and reward."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers.vector import DictInfoToList
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from torch import Tensor

from rlcap.cluster.luggage import UserCode, unpack
from rlcap.cluster.worker import to_arrays
from rlcap.envs import CaptionVectorEnv
from rlcap.training.reinforce import above_the_others

ENV_ID = "rlcap/Caption-v0"


class Report(NamedTuple):
    """Of a runner's last rollout. Each array has one row a caption."""

    rewards: np.ndarray
    terms: dict[str, np.ndarray]
    actions: np.ndarray
    """Padded with -1 to `max_length`."""
    cpu_seconds: float


class _OnArrays(VectorEnv):
    """The batched environment as RLlib needs it: on NumPy values, with the images' features."""

    metadata = CaptionVectorEnv.metadata
    inner: CaptionVectorEnv
    examples: Tensor

    def __init__(self, num_envs: int, observations: gymnasium.Space, actions: gymnasium.Space):
        self.num_envs = num_envs
        self.single_observation_space, self.single_action_space = observations, actions
        self.observation_space = batch_space(observations, num_envs)
        self.action_space = batch_space(actions, num_envs)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._features = self.inner.data.batch(self.examples, self.inner.device).pooled
        return self._observe(self.inner.reset(options={"examples": self.examples})[0]), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observation, self.rewards, ended, cut, self.info = self.inner.step(actions)
        return self._observe(observation), self.rewards.numpy(), ended.numpy(), cut.numpy(), {}

    def _observe(self, observation: dict[str, Tensor]) -> Any:
        return to_arrays(observation | {"features": self._features})


class CaptionRunner(SingleAgentEnvRunner):
    """`env_config` holds the `spaces`, the `trainer`, and each runner's `shares` of a batch."""

    def make_env(self) -> None:
        given = self.config.env_config
        self._trainer, self._share = given["trainer"], given["shares"][self.worker_index - 1]
        self.num_envs = len(self._share) * self._trainer.samples
        self._arrays = _OnArrays(self.num_envs, *given["spaces"])
        self.env = DictInfoToList(self._arrays)

    def load(self, code: UserCode, luggage: bytes, threads: int) -> None:
        """Apart from the constructor, whose errors would reach the user only as a dead actor."""
        code.install()
        torch.set_num_threads(threads)
        given = unpack(luggage)
        given["reward"] = {name: code.relocate(spec) for name, spec in given["reward"].items()}
        env = gymnasium.make_vec(ENV_ID, self.num_envs, "vector_entry_point", **given)
        assert isinstance(env, CaptionVectorEnv)
        self._arrays.inner = env

    def assign(self, examples: list[int], seed: int, number: int) -> None:
        """The next rollout is this runner's share of a batch of `examples`."""
        self._cpu_started = time.process_time()
        own = torch.tensor(examples)[self._share]
        self._arrays.examples = own.repeat_interleave(self._trainer.samples)
        sequence = np.random.SeedSequence([seed, number, self.worker_index])
        torch.manual_seed(int(sequence.generate_state(1)[0]))

    def sample(self, **settings: Any) -> list[SingleAgentEpisode]:
        """A finished caption idles until the last one ends. PPO must not learn from that."""
        episodes = super().sample(**settings)
        rewards = self._arrays.rewards.view(-1, self._trainer.samples)
        if self._trainer.is_relative:
            rewards = above_the_others(rewards)
        lengths = (self._arrays.inner.actions >= 0).sum(1).tolist()
        return list(map(_ended_at, episodes, lengths, rewards.flatten().tolist()))

    def report(self) -> Report:
        arrays, actions = self._arrays, self._arrays.inner.actions
        missing = (0, 0), (0, arrays.inner.max_length - actions.shape[1])
        return Report(
            arrays.rewards.numpy(),
            to_arrays(arrays.info["terms"]),
            np.pad(actions.numpy(), missing, constant_values=-1),
            time.process_time() - self._cpu_started,
        )

    # RLlib's versions of these two would turn a reward's error into the death of the runner.

    def apply(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return func(self, *args, **kwargs)

    def _try_env_step(self, actions: Any) -> Any:
        assert self.env is not None
        return self.env.step(actions)


def _ended_at(episode: SingleAgentEpisode, length: int, reward: float) -> SingleAgentEpisode:
    episode = episode[:length]
    episode.set_rewards(new_data=reward, at_indices=-1)
    episode.is_terminated = True
    return episode.to_numpy()
