"""A slow term of the reward, computed by actors of its own."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import ray
import torch
from torch import Tensor

from rlcap.cluster.errors import after_losing, plain_errors
from rlcap.cluster.luggage import unpack
from rlcap.rewards.episodes import Episodes, Setting
from rlcap.rewards.term import Term


@ray.remote(num_cpus=1, max_restarts=-1, max_task_retries=3)
class RewardActor:
    def __init__(self, stored: "list[ray.ObjectRef[Any]]", name: str) -> None:
        """`stored` holds the user's code and the luggage, which the crew keeps for restarts."""
        code, luggage = ray.get(stored)
        code.install()
        torch.set_num_threads(1)
        self._code, self._luggage, self._name = code, luggage, name
        self._built: tuple[Setting, Term] | None = None

    @torch.no_grad()
    def score(self, examples: np.ndarray, actions: np.ndarray) -> np.ndarray:
        if self._built is None:  # Here, an error reaches the caller as itself.
            given = unpack(self._luggage)
            setting = Setting(given["data"], given["policy"].vocabulary, torch.device("cpu"))
            spec = self._code.relocate(given["reward"][self._name])
            self._built = setting, Term(self._name, spec, setting)
        setting, term = self._built
        return term(Episodes(setting, torch.tensor(examples), torch.tensor(actions))).numpy()


class RewardPool:
    """Shares each batch of captions among the actors."""

    def __init__(self, name: str, actors: Sequence[Any], give_way: Callable[[], None]) -> None:
        self._name, self._actors, self._give_way = name, actors, give_way

    def __call__(self, episodes: Episodes) -> Callable[[], Tensor]:
        examples, actions = episodes.indices.numpy(), episodes.actions.cpu().numpy()
        # An example's captions stay together, for a reward that compares them.
        groups = np.split(np.arange(len(examples)), np.flatnonzero(np.diff(examples)) + 1)
        parts = np.array_split(np.arange(len(groups)), min(len(self._actors), len(groups)))
        slices = [slice(groups[part[0]][0], groups[part[-1]][-1] + 1) for part in parts]
        pending = [
            actor.score.remote(examples[rows], actions[rows])
            for actor, rows in zip(self._actors, slices, strict=False)
        ]

        def collect() -> Tensor:
            self._give_way()
            with plain_errors(after_losing(f"the reward {self._name!r} kept losing its actors")):
                values = np.concatenate(ray.get(pending))
            return torch.from_numpy(values).to(episodes.device)

        return collect
