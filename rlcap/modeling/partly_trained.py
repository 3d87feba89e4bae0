"""A large pretrained model of which only some weights are trained."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, Self

from torch import Tensor, nn


class PartlyTrained(nn.Module):
    """Checkpoints, copies and workers get only the trained weights. `load` gives the rest again.

    It is always in evaluation mode: small batches would spoil a batch norm's statistics.
    """

    def __init__(
        self, load: Callable[[], nn.Module], trained: dict[str, Tensor] | None = None
    ) -> None:
        """`load` gives the model, with `requires_grad` on the weights to train."""
        super().__init__()
        self._load = load
        self.model: Any = load().eval()
        self._trained = {name: None for name, p in self.named_parameters() if p.requires_grad}
        if trained is not None:
            self.load_state_dict(trained)

    def train(self, mode: bool = True) -> Self:
        return self

    def state_dict(self, *, destination: Any = None, prefix: str = "", **_: Any) -> Any:
        state = {} if destination is None else destination
        state.update((prefix + name, self.get_parameter(name).detach()) for name in self._trained)
        return state

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
        present = super().state_dict().items()
        state.update((prefix + name, kept) for name, kept in present if name not in self._trained)

    def __reduce__(self) -> tuple[Any, ...]:
        return PartlyTrained, (self._load, self.state_dict())

    def __deepcopy__(self, memo: dict[int, Any]) -> "PartlyTrained":
        memo |= {id(p): p for name, p in self.named_parameters() if name not in self._trained}
        twin = object.__new__(PartlyTrained)
        vars(twin).update(deepcopy(vars(self), memo))
        return twin
