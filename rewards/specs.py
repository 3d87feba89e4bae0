"""The ways to name a reward, brought to one form."""

import inspect
import math
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any

from rlcap.errors import RlcapError
from rlcap.loading import anchor, load_object, read_preset, reference_to

RewardLike = str | Callable[..., Any] | Mapping[str, Any]

_RESERVED = ("sample", "baseline", "advantage", "equal_groups")
_PATH_SETTINGS = {
    "rlcap.rewards.chair.ChairPenalty": ("objects", "synonyms"),
    "rlcap.rewards.judge.Judge": ("rubric",),
    "rlcap.rewards.similarity.ImageTextSimilarity": ("model",),
}


@dataclass(frozen=True)
class TermSpec:
    """A term as the user gave it: `{"fn": ..., "weight": ..., **settings}`."""

    fn: str | Callable[..., Any]
    weight: float = 1.0
    settings: Mapping[str, Any] = field(default_factory=dict)
    elsewhere: Callable[[Any], Callable[[], Any]] | None = None
    """Sets other processes to work on some episodes, and gives a way to wait for their values."""

    @property
    def reference(self) -> str | None:
        """The text that loads `fn` again, unless it lives only in this process."""
        return self.fn if isinstance(self.fn, str) else reference_to(self.fn)

    def load(self) -> Callable[..., Any]:
        return load_object(self.fn) if isinstance(self.fn, str) else self.fn

    def source(self) -> str | None:
        """The text of the file that defines a user's term, or failing that of the term."""
        defined = inspect.unwrap(self.load())
        defined = getattr(defined, "func", defined)  # A functools.partial.
        if not inspect.isroutine(defined) and not inspect.isclass(defined):
            defined = type(defined)
        if defined.__module__.startswith("rlcap."):
            return None
        has_file = Path(getattr(sys.modules.get(defined.__module__), "__file__", "")).is_file()
        try:
            return inspect.getsource(sys.modules[defined.__module__] if has_file else defined)
        except (OSError, TypeError):
            return f"# Python kept no source for {defined.__qualname__}.\n"

    def to_config(self) -> dict[str, Any]:
        return {"fn": self.reference, "weight": self.weight, **self.settings}


def parse_reward(reward: RewardLike) -> dict[str, TermSpec]:
    """From a preset's name, a function, its reference, or a mapping of names to terms."""
    if isinstance(reward, str) and reward.isidentifier():
        reward = read_preset("reward", reward)
    elif isinstance(reward, str):
        reward = {reward.replace(":", ".").rpartition(".")[2]: reward}
    elif callable(reward):
        reward = {getattr(reward, "__name__", type(reward).__name__).strip("<>"): reward}
    if not isinstance(reward, Mapping) or not reward:
        raise RlcapError(f"a reward is a preset, a function or a map of terms, not {reward!r}")
    specs = {name: _parse_term(name, term) for name, term in reward.items()}
    if not any(spec.weight for spec in specs.values()):
        raise RlcapError("every term of the reward has weight 0, so there is nothing to learn")
    return specs


def _parse_term(name: str, term: Any) -> TermSpec:
    if isinstance(term, TermSpec):
        return term
    if name in _RESERVED or not str(name).replace("-", "_").isidentifier():
        raise RlcapError(f"{name!r} cannot name a reward; choose another plain word")
    settings = dict(term) if isinstance(term, Mapping) else {"fn": term}
    fn, weight = settings.pop("fn", None), settings.pop("weight", 1.0)
    if not isinstance(fn, str) and not callable(fn):
        raise RlcapError(f"the reward {name!r} needs a function: +reward.{name}.fn=file.py:name")
    if not isinstance(weight, Real) or not math.isfinite(weight):
        raise RlcapError(f"the weight of the reward {name!r} must be a number, not {weight!r}")
    for key in _PATH_SETTINGS.get(fn, ()) if isinstance(fn, str) else ():
        if key in settings:
            settings[key] = _anchor_paths(settings[key])
    return TermSpec(anchor(fn) if isinstance(fn, str) else fn, float(weight), settings)


def _anchor_paths(value: Any) -> Any:
    """So that `resume=` finds the same files from any folder."""
    if isinstance(value, list | tuple):
        return list(map(_anchor_paths, value))
    is_path = isinstance(value, str | os.PathLike) and os.path.exists(value)  # noqa: PTH110 - Any text.
    return str(Path(value).resolve()) if is_path else value
