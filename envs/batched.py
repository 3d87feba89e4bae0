"""The batched environment, on tensors. rlcap's trainers collect through it."""

import math
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor

from rlcap.data.dataset import Dataset, evenly_spaced
from rlcap.data.store import DataLike, open_data
from rlcap.errors import RlcapError, require_range
from rlcap.rewards.episodes import spell
from rlcap.rewards.reward import Reward, examples_for
from rlcap.rewards.specs import RewardLike, parse_reward
from rlcap.text.vocabulary import Vocabulary, WordVocabulary

Observation = dict[str, Tensor]

_LENGTH_WITHOUT_CAPTIONS = 32


class CaptionVectorEnv(VectorEnv):
    """Many episodes of `CaptionEnv` at once. Its docstring has the contract.

    All episodes end on one step. A finished caption idles until then, and its actions are
    ignored, so the reward is called once a batch. `info["writing"]` says which captions still
    take actions, and the last step's `info["terms"]` has each term of the reward.

    `reset` takes two options:

    - `examples`: each episode's example. Their number becomes `num_envs`.
    - `prefix`: first actions, [episodes, time], padded with -1. Episodes move in lockstep, so
      the batch starts after the shortest prefix, and longer ones override the actions given.
    """

    metadata: ClassVar[dict[str, Any]] = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # type: ignore[misc]

    def __init__(
        self,
        num_envs: int = 1,
        data: DataLike = None,
        reward: RewardLike = "cider",
        split: str = "train",
        vocabulary: Vocabulary | None = None,
        max_length: int | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        reward = parse_reward(reward)
        self.data = examples_for(reward, open_data(data))
        if vocabulary is None:
            self.data.require_captions(
                "a new vocabulary", "give the vocabulary of a trained policy"
            )
        self.vocabulary = vocabulary or self.data.build_vocabulary(bool(self.data.features.ocr))
        if max_length is None:
            max_length = natural_length(self.data, self.vocabulary)
        require_range("max_length", max_length, 1, whole=True)
        self.max_length = max_length
        self.device = torch.device(device)
        self.reward = Reward(reward, self.data, self.vocabulary, self.device)
        self._pool = self.data.split(split).numpy()
        self.single_action_space = spaces.Discrete(len(self.vocabulary))
        self.single_observation_space = spaces.Dict(
            example=spaces.Discrete(len(self.data.examples)),
            token=spaces.Discrete(len(self.vocabulary)),
            position=spaces.Discrete(max_length + 1),
        )
        self._resize(num_envs)
        self._position: int | None = None

    @property
    def actions(self) -> Tensor:
        """The actions so far, [episodes, time], and -1 after a caption's end."""
        return self._actions[:, : self._position]

    def captions(self) -> list[str]:
        """The text so far."""
        return spell(self.vocabulary, self.actions, self.data.features, self._examples)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        examples, prefix = read_options(options, "examples", "prefix")
        if examples is None:
            examples = self.np_random.choice(self._pool, self.num_envs)
        self._examples = torch.as_tensor(examples, dtype=torch.long, device="cpu")
        if not 0 <= self._examples.min() <= self._examples.max() < len(self.data.examples):
            raise RlcapError(f"an example must be from 0 to {len(self.data.examples) - 1}")
        if len(self._examples) != self.num_envs:
            self._resize(len(self._examples))

        self._observed_examples = self._examples.to(self.device)
        self._actions = torch.full((self.num_envs, self.max_length), -1, device=self.device)
        self._tokens = torch.full_like(self._observed_examples, self.vocabulary.start)
        self._writing = torch.ones_like(self._tokens, dtype=torch.bool)
        self._position, self._prefix_length, self._over = 0, 0, False
        if prefix is not None:
            self._start_from(torch.as_tensor(prefix, dtype=torch.long, device=self.device))
        return self._observe(), {"writing": self._writing}

    def step(self, actions: Any) -> tuple[Observation, Tensor, Tensor, Tensor, dict[str, Any]]:
        if self._position is None:
            raise ResetNeeded("call reset before step")
        rewards = torch.zeros(self.num_envs, device=self.device)
        never = torch.zeros_like(rewards, dtype=torch.bool)
        if self._over:
            observation, info = self.reset()
            return observation, rewards, never, never, info

        actions = torch.as_tensor(actions, dtype=torch.long, device=self.device)
        if actions.shape != self._writing.shape:
            raise RlcapError(f"step takes {self.num_envs} actions, not {list(actions.shape)}")
        if (self._writing & ((actions < 0) | (actions >= len(self.vocabulary)))).any():
            raise RlcapError(f"an action must be from 0 to {len(self.vocabulary) - 1}")
        if self._position < self._prefix_length:
            given = self._actions[:, self._position]
            actions = torch.where(given >= 0, given, actions)
        self._actions[:, self._position] = actions.where(self._writing, -1)
        self._tokens = actions.where(self._writing, self.vocabulary.end)
        self._position += 1
        self._writing = (self._tokens != self.vocabulary.end) & (self._position < self.max_length)
        self._over = not self._writing.any()
        if not self._over:
            return self._observe(), rewards, never, never, {"writing": self._writing}
        earned = self.reward(self._examples, self.actions)
        info = {"writing": self._writing, "terms": earned.terms}
        return self._observe(), earned.total, ~never, never, info

    def _observe(self) -> Observation:
        position = torch.full_like(self._tokens, self._position or 0)
        return {"example": self._observed_examples, "token": self._tokens, "position": position}

    def _start_from(self, prefix: Tensor) -> None:
        lengths = (prefix >= 0).cumprod(1).sum(1)
        if (
            lengths.max() >= self.max_length
            or lengths.sum() != (prefix >= 0).sum()
            or ((prefix == self.vocabulary.end) | (prefix >= len(self.vocabulary))).any()
        ):
            raise RlcapError(
                f"a prefix holds fewer than {self.max_length} actions, no end action, "
                "and padding only at its end"
            )
        self._position, self._prefix_length = int(lengths.min()), int(lengths.max())
        self._actions[:, : self._prefix_length] = prefix[:, : self._prefix_length]
        if self._position:
            self._tokens = prefix[:, self._position - 1].clone()

    def _resize(self, num_envs: int) -> None:
        self.num_envs = num_envs
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.observation_space = batch_space(self.single_observation_space, num_envs)


def read_options(options: dict[str, Any] | None, *names: str) -> list[Any]:
    if unknown := (options or {}).keys() - set(names):
        raise RlcapError(f"reset takes the options {' and '.join(names)}, not {min(unknown)}")
    return [(options or {}).get(name) for name in names]


def natural_length(data: Dataset, vocabulary: Vocabulary) -> int:
    """The number of actions in which 99% of the training captions can be written and ended."""
    if not data.has_captions:
        return _LENGTH_WITHOUT_CAPTIONS
    if type(vocabulary) is WordVocabulary:  # Those have been counted already.
        lengths = evenly_spaced(data.training_words.lengths)
    else:
        lengths = [len(vocabulary.encode(caption)) for caption in data.sample_captions()]
    return math.ceil(np.quantile(lengths, 0.99)) + 1
