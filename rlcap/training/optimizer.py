"""Turning gradients into a step of the weights."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from rlcap.errors import RlcapError
from rlcap.training.critics import Critic
from rlcap.training.schedules import share_of_peak
from rlcap.training.trainer import Trainer


class _Group(NamedTuple):
    weights: list[nn.Parameter]
    peak_rate: float
    held_steps: int
    weight_decay: float = 0.0
    model: int = 0
    """0 for the policy, and 1 for its critic."""


class Optimizer:
    """Fused AdamW with gradient clipping. The rate depends only on the update's number.

    It calls PyTorch's function, since the class imports the compiler, which takes a second.
    """

    def __init__(
        self, policy: nn.Module, critic: Critic | None, trainer: Trainer, total_steps: int
    ) -> None:
        self._trainer, self._total_steps = trainer, total_steps
        weights = [p for p in policy.parameters() if p.requires_grad]
        # Each model is clipped on its own, so that a poor critic cannot slow the policy.
        self._models = [weights, list(critic.parameters())] if critic else [weights]
        encoder = getattr(policy, "image_encoder", None)
        in_encoder = set(encoder.parameters()) if encoder else set()
        own = [p for p in weights if p not in in_encoder]
        rate, held = trainer.learning_rate, trainer.held_steps(total_steps)
        self._groups = [
            _Group([p for p in own if p.ndim > 1], rate, held, trainer.weight_decay),
            _Group([p for p in own if p.ndim <= 1], rate, held),
        ]
        if critic:
            self._groups.append(_Group(self._models[1], critic.learning_rate, 0, model=1))
        if encoder:
            tuned = [p for p in weights if p in in_encoder]
            self._groups.append(_Group(tuned, encoder.learning_rate, held))
        self._numbered = [weight for group in self._groups for weight in group.weights]
        self._states: dict[Tensor, dict[str, Tensor]] = {}

    @property
    def weights(self) -> list[nn.Parameter]:
        return [weight for model in self._models for weight in model]

    def rate(self, step: int) -> float:
        return self._rate(self._groups[0], step)

    def forget_gradients(self) -> None:
        for weight in self._numbered:
            weight.grad = None

    @torch.no_grad()
    def descend(self, total: float, tokens: int, step: int) -> float:
        """Take update number `step`, counted from 0, from the gradients of a loss of `total`,
        which is a sum over `tokens`. Return the norm of the policy's mean gradient."""
        gradients = ([p.grad for p in model if p.grad is not None] for model in self._models)
        norms = [_norm(own) / tokens for own in gradients]
        if not math.isfinite(sum(norms) + total):
            raise RlcapError(
                f"update {step + 1} has a loss or gradient that is not finite, so it was not "
                f"applied; try a learning_rate below {self._trainer.learning_rate:g}"
            )
        for group in self._groups:
            excess = max(norms[group.model] / self._trainer.max_gradient_norm, 1)
            self._step(group, self._rate(group, step), divisor=excess * tokens)
        return norms[0]

    def tensors(self) -> dict[str, Tensor]:
        states = (self._states.get(weight, {}) for weight in self._numbered)
        return {f"{n}.{key}": value for n, own in enumerate(states) for key, value in own.items()}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        self._states = {}
        for name, value in tensors.items():
            number, key = name.split(".")
            self._state(self._numbered[int(number)])[key].copy_(value)

    def _step(self, group: _Group, rate: float, divisor: float) -> None:
        if not (moved := [(p, p.grad) for p in group.weights if p.grad is not None]):
            return
        weights, gradients = map(list, zip(*moved, strict=True))
        means, squares, steps = map(
            list, zip(*(self._state(p).values() for p in weights), strict=True)
        )
        adamw(
            *(weights, gradients, means, squares, [], steps),
            fused=True,
            grad_scale=torch.full_like(steps[0], divisor),
            amsgrad=False,
            beta1=0.9,
            beta2=0.98,
            lr=rate,
            weight_decay=group.weight_decay,
            eps=1e-8,
            maximize=False,
        )

    def _state(self, weight: Tensor) -> dict[str, Tensor]:
        if weight not in self._states:
            self._states[weight] = {
                "exp_avg": torch.zeros_like(weight),
                "exp_avg_sq": torch.zeros_like(weight),
                "step": weight.new_zeros((), dtype=torch.float32),
            }
        return self._states[weight]

    def _rate(self, group: _Group, step: int) -> float:
        schedule = self._trainer.schedule
        return group.peak_rate * share_of_peak(schedule, step, self._total_steps, group.held_steps)


def _norm(gradients: Iterable[Tensor]) -> float:
    flat = (gradient.reshape(-1) for gradient in gradients)
    return math.sqrt(sum(one @ one for one in flat))
