"""A slow term of the reward, computed by actors of its own."""

import itertools
import os
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import ray
import torch
from torch import Tensor

from rlcap.cluster.errors import after_losing, plain_errors
from rlcap.cluster.luggage import unpack
from rlcap.errors import RlcapError
from rlcap.rewards.episodes import Episodes, Setting
from rlcap.rewards.term import Term

_SECONDS_FOR_RESTARTS = (2, 4, 8, 16, 32)


class Pool(NamedTuple):
    name: str
    actors: Sequence[Any]
    stored: list[Any]
    """Ray's references to the user's code and the luggage."""


@ray.remote(num_cpus=1, max_restarts=-1)
class RewardActor:
    """It builds its term at its first call, and so again after a restart."""

    _built: tuple[Setting, Term] | None = None

    @torch.no_grad()
    def score(self, name: str, stored: list[Any], examples: np.ndarray, actions: np.ndarray) -> Any:
        if self._built is None:
            code, luggage = ray.get(stored)
            code.install()
            torch.set_num_threads(1)
            given = unpack(luggage, "data", "vocabulary", "reward")
            setting = Setting(given["data"], given["vocabulary"], torch.device("cpu"))
            self._built = setting, Term(name, code.relocate(given["reward"][name]), setting)
        setting, term = self._built
        return term(Episodes(setting, torch.tensor(examples), torch.tensor(actions))).numpy()


class PooledTerm:
    """Shares each batch of captions among a pool's actors."""

    def __init__(self, pool: Pool, give_way: Callable[[], None]) -> None:
        self._pool, self._give_way = pool, give_way
        # Workers that all began with the first actor would leave the last ones idle.
        self._turn = itertools.count(os.getpid())

    def __call__(self, episodes: Episodes) -> Callable[[], Tensor]:
        examples, actions = episodes.indices.numpy(), episodes.actions.cpu().numpy()
        # An example's captions stay together, for a reward that compares them.
        firsts = np.flatnonzero(np.diff(examples, prepend=-1))
        shares = np.array_split(firsts, min(len(self._pool.actors), len(firsts)))
        cuts = [share[0] for share in shares[1:]]
        parts = list(zip(np.split(examples, cuts), np.split(actions, cuts), strict=True))
        pending = list(map(self._submit, parts))

        def collect() -> Tensor:
            self._give_way()
            values = np.concatenate(list(map(self._wait, pending, parts)))
            return torch.from_numpy(values).to(episodes.device)

        return collect

    def _submit(self, part: tuple[np.ndarray, np.ndarray]) -> Any:
        name, actors, stored = self._pool
        return actors[next(self._turn) % len(actors)].score.remote(name, stored, *part)

    def _wait(self, task: Any, part: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        """A lost actor's work goes to each of the others, and then waits for a restart."""
        for seconds in [*[0] * len(self._pool.actors), *_SECONDS_FOR_RESTARTS]:
            try:
                with plain_errors():
                    return ray.get(task)
            except ray.exceptions.RayActorError:
                time.sleep(seconds)
                task = self._submit(part)
        raise RlcapError(after_losing(f"the reward {self._pool.name!r} lost all its actors"))
