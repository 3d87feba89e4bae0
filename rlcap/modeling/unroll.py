"""What the layers of a policy remember while it reads one batch of captions, word by word."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")

_current: ContextVar["Unroll | None"] = ContextVar("unroll", default=None)


class Unroll:
    """One pass over time, during which the weights stay the same.

    Inside `active()`, rlcap's layers share work between time steps. Outside it they are
    the plain layers that they stand for, with the same results and gradients.
    """

    def __init__(self, upcoming_tokens: Tensor | None = None, fixed: bool = False) -> None:
        self.upcoming_tokens = upcoming_tokens
        """Every token that the pass will read, when the captions are known beforehand."""
        self.fixed = fixed
        """Whether every example keeps as many rows, and no shape may depend on the words."""
        self.outputs: dict[object, list[Tensor]] | None = None
        """If a policy sets this, each `Linear` keeps here what it gives without a gradient. Its
        next call with one must have all those rows in order, and needs no product."""
        self._memories: dict[object, Any] = {}

    @staticmethod
    def current() -> "Unroll | None":
        return _current.get()

    @contextmanager
    def active(self) -> Iterator[None]:
        previous = _current.set(self)
        try:
            yield
        finally:
            _current.reset(previous)

    def remember(self, key: object, make: Callable[[], T]) -> T:
        """Call `make` once a pass for each `key`."""
        if key not in self._memories:
            self._memories[key] = make()
        return self._memories[key]


def for_products(tensor: Tensor) -> Tensor:
    """`tensor`, outside autograd, in the format that autocast would multiply it in."""
    kind = tensor.device.type
    autocasting = torch.is_autocast_enabled(kind)
    return tensor.detach().to(torch.get_autocast_dtype(kind) if autocasting else tensor.dtype)


def at_least_float32(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))
