"""One named, weighted function of a reward: calling it by parameter name, and checking it."""

import inspect
import logging
import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlcap.errors import RlcapError
from rlcap.rewards.episodes import Episodes, Setting
from rlcap.rewards.metric import Metric
from rlcap.rewards.specs import TermSpec

logger = logging.getLogger(__name__)

_CONSTRUCTOR_INPUTS = ("data", "device", "corpus")


class Term:
    """A class is built once, with the settings. Anything else gets them at every call."""

    def __init__(self, name: str, spec: TermSpec, setting: Setting) -> None:
        self.name, self.weight = name, spec.weight
        self._settings = dict(spec.settings)
        with _building(name):
            self.function: Any = spec.load()
            if inspect.isclass(self.function):
                wanted = _wanted(self.function, _CONSTRUCTOR_INPUTS, self._settings)
                inputs = {key: getattr(setting, key) for key in wanted}
                self.function, self._settings = self.function(**inputs, **self._settings), {}
            called = self.function
            if isinstance(called, torch.nn.Module):
                called = called.to(setting.device).eval().forward
            self.inputs = _wanted(
                called, [*setting.inputs, *sorted(setting.columns)], self._settings
            )
        for shadowed in setting.columns & set(setting.inputs) & set(self.inputs):
            logger.warning(f"The reward {name!r} gets rlcap's {shadowed!r}, not the data's column.")
        self._is_ours = type(self.function).__module__.startswith("rlcap.rewards.")
        self.signature: str = getattr(self.function, "signature", spec.reference or "from Python")

    def __call__(self, episodes: Episodes) -> Tensor:
        """One finite value a caption, on the training device."""
        try:
            result = self._call(episodes)
        except (Exception, SystemExit) as error:
            where = self._culprit(episodes, type(error))
            raise RlcapError(
                f"the reward {self.name!r} failed on {where}: {_explain(error)}"
            ) from error
        # Our own metrics need no check, which would stall a GPU.
        if self._is_ours:
            return torch.as_tensor(result, dtype=torch.float32, device=episodes.device)
        return self._check(result, episodes).to(episodes.device)

    def _call(self, episodes: Episodes) -> Any:
        inputs = {name: episodes.provide(name) for name in self.inputs}
        if isinstance(self.function, Metric) and self._is_ours:
            return self.function(**inputs)
        # A model inside a reward is not being trained, and chooses its own precision.
        with torch.no_grad(), torch.autocast(episodes.device.type, enabled=False):
            return self.function(**inputs, **self._settings)

    def _culprit(self, episodes: Episodes, kind: type[BaseException]) -> str:
        """Try the captions one by one, to name the one that the reward fails on."""
        for row, caption in enumerate(episodes.captions):
            try:
                self._call(episodes.only(row))
            except (Exception, SystemExit) as error:
                if type(error) is kind:
                    what = f"the caption {caption!r}" if caption else "an empty caption"
                    return f"{what} for the image {episodes.image_ids[row]}"
        return f"a batch that starts with {episodes.captions[0]!r}"

    def _check(self, result: Any, episodes: Episodes) -> Tensor:
        def refuse(what: str, row: int | None = None) -> RlcapError:
            where = f"{len(episodes)} captions, starting with" if row is None else "the caption"
            return RlcapError(
                f"the reward {self.name!r} returned {what} for {where} "
                f"{episodes.captions[row or 0]!r}; it must return one finite number a caption"
            )

        values = result.tolist() if isinstance(result, Tensor | np.ndarray) else result
        if not isinstance(values, list | tuple):
            raise refuse(f"{values!r:.60}")
        if len(values) != len(episodes):
            raise refuse(f"{len(values)} values")
        largest = torch.finfo(torch.float32).max
        numbers = []
        for row, value in enumerate(values):
            number = (
                value.tolist() if isinstance(value, Tensor | np.ndarray | np.generic) else value
            )
            if not isinstance(number, int | float) or not abs(number) <= largest:
                raise refuse(f"{number!r:.60}", row)
            numbers.append(number)
        return torch.tensor(numbers, dtype=torch.float32)


def needs(name: str, spec: TermSpec, input: str) -> bool:
    """Whether a term cannot do without an input. That must be known before any term is built."""
    with _building(name):
        called = spec.load()
        if inspect.isclass(called):
            called = called.forward if issubclass(called, torch.nn.Module) else called.__call__
        elif isinstance(called, torch.nn.Module):
            called = called.forward
        asked = inspect.signature(called).parameters.get(input)
    return asked is not None and asked.default is asked.empty and input not in spec.settings


@contextmanager
def _building(name: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise RlcapError(f"the reward {name!r} cannot be used: {_explain(error)}") from error


def _wanted(
    function: Callable[..., Any], offered: Collection[str], settings: Collection[str]
) -> list[str]:
    """Which of the `offered` inputs `function` names. It must take `settings`, and no more."""
    parameters = inspect.signature(function).parameters.values()
    named = {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    takes_any = any(p.kind == p.VAR_KEYWORD for p in parameters)
    for name in settings:
        if name not in named and not takes_any:
            raise RlcapError(f"it has no setting {name!r} (it takes: {', '.join(named)})")
    for name, parameter in named.items():
        if parameter.default is parameter.empty and name not in offered and name not in settings:
            raise RlcapError(
                f"it asks for {name!r}, which is neither one of its settings nor an input "
                f"({', '.join(offered)})"
            )
    return [name for name in named if name in offered and name not in settings]


def _explain(error: BaseException) -> str:
    """The error, and the first line of the user's own code that led to it."""
    if isinstance(error, RlcapError):
        return str(error)
    ours = Path(__file__).resolve().parent
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if Path(frame.filename).resolve().parent != ours
        and not any(plumbing in frame.filename for plumbing in ("importlib", "contextlib"))
    ]
    frames = [frame for frame in frames if frame.filename == frames[0].filename]
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{place}"
