"""The single environment, on NumPy values, for trainers from outside rlcap."""

from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded

from rlcap.data.store import DataLike
from rlcap.envs.batched import CaptionVectorEnv, Observation, read_options
from rlcap.rewards.specs import RewardLike
from rlcap.text.copying import CopyVocabulary
from rlcap.text.vocabulary import Vocabulary


class CaptionEnv(gymnasium.Env):
    """Write a caption for one image, a word at a time.

    Actions
        `Discrete(len(vocabulary))`. `vocabulary.end` ends the caption. The tokens that
        `action_masks()` rules out are written as a word that matches nothing. Where the data
        has OCR tokens, `vocabulary.first_slot + n` copies the example's token n.
    Observations
        `example`, the image's index in `data`; `token`, the last action or `vocabulary.start`;
        and `position`, the number of actions so far. `WithFeatures` adds the image's features.
    Starting state
        A random example of `split`. `reset` takes the options `example`, an index, and
        `prefix`, a list of actions that are already written.
    Rewards
        0 until the last step, which pays `reward` for the whole caption. That step's `info`
        holds the `caption` and each of the reward's `terms`.
    Episode end
        It terminates on the end action or after `max_length` actions. The limit is part of
        the task, so nothing is ever truncated. A caption that is cut off has no end token.
    Version history
        v0: the first version.
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["ansi"], "render_fps": 4}  # type: ignore[misc]

    def __init__(
        self,
        data: DataLike = None,
        reward: RewardLike = "cider",
        split: str = "train",
        vocabulary: Vocabulary | None = None,
        max_length: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        self._batch = CaptionVectorEnv(1, data, reward, split, vocabulary, max_length)
        self.data = self._batch.data
        self.vocabulary = self._batch.vocabulary
        self.max_length = self._batch.max_length
        self.action_space = self._batch.single_action_space
        self.observation_space = self._batch.single_observation_space
        self.render_mode = render_mode
        self._writing, self._example = False, 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, np.int64], dict[str, Any]]:
        super().reset(seed=seed)
        self._batch.np_random = self.np_random
        example, prefix = (
            None if value is None else np.array([value])
            for value in read_options(options, "example", "prefix")
        )
        observation, _ = self._batch.reset(options={"examples": example, "prefix": prefix})
        self._writing, self._example = True, int(observation["example"])
        return _first(observation), {}

    def step(self, action: Any) -> tuple[dict[str, np.int64], float, bool, bool, dict[str, Any]]:
        if not self._writing:
            raise ResetNeeded("no caption is being written; call reset")
        observation, rewards, terminated, _, info = self._batch.step([int(action)])
        self._writing = not terminated.item()
        if self._writing:
            return _first(observation), 0.0, False, False, {}
        terms = {name: values.item() for name, values in info["terms"].items()}
        info = {"caption": self._batch.captions()[0], "terms": terms}
        return _first(observation), rewards.item(), True, False, info

    def action_masks(self) -> np.ndarray:
        """Which actions are worth taking."""
        own = self.data.features.bind(self.vocabulary, self._example)
        useless = own.idle if isinstance(own, CopyVocabulary) else []
        return ~np.isin(np.arange(len(own)), [*own.banned, *useless])

    def render(self) -> Any:
        """The caption so far."""
        return self._batch.captions()[0] if self.render_mode else None


class WithFeatures(gymnasium.ObservationWrapper, gymnasium.utils.RecordConstructorArgs):
    """Adds the example's pooled image features to each observation, as `features`."""

    def __init__(self, env: gymnasium.Env) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)
        self._features = env.get_wrapper_attr("data").features
        features = spaces.Box(-np.inf, np.inf, self._features.pooled.shape[1:], np.float32)
        assert isinstance(env.observation_space, spaces.Dict)
        self.observation_space = spaces.Dict({**env.observation_space, "features": features})

    def observation(self, observation: dict[str, Any]) -> dict[str, Any]:
        image = self._features.images(observation["example"])
        return {**observation, "features": np.array(self._features.pooled[image])}


def _first(observation: Observation) -> dict[str, np.int64]:
    return {key: np.int64(values.item()) for key, values in observation.items()}
