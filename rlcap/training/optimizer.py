"""Turning gradients into a step of the weights."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from rlcap.errors import RlcapError
from rlcap.training.critics import Critic
from rlcap.training.schedules import share_of_peak
from rlcap.training.trainer import Trainer


class Optimizer:
    """Fused AdamW with gradient clipping. The rate depends only on the update's number."""

    def __init__(
        self, policy: nn.Module, critic: Critic | None, trainer: Trainer, total_steps: int
    ) -> None:
        self._trainer, self._total_steps = trainer, total_steps
        weights = [p for p in policy.parameters() if p.requires_grad]
        # Each model is clipped on its own, so that a poor critic cannot slow the policy.
        self._models = [weights, list(critic.parameters())] if critic else [weights]
        encoder = getattr(policy, "image_encoder", None)
        in_encoder = set(encoder.parameters()) if encoder else set()
        own, rate = [p for p in weights if p not in in_encoder], trainer.learning_rate
        groups: list[dict[str, Any]] = [
            {"params": [p for p in own if p.ndim > 1], "weight_decay": trainer.weight_decay},
            {"params": [p for p in own if p.ndim <= 1]},
        ]
        held = trainer.held_steps(total_steps)
        self._schedules = [(rate, held), (rate, held)]
        if critic:
            groups.append({"params": self._models[1]})
            self._schedules.append((critic.learning_rate, 0))
        if encoder:
            groups.append({"params": [p for p in weights if p in in_encoder]})
            self._schedules.append((encoder.learning_rate, held))
        self._adam = torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=0.0, fused=True)

    @property
    def weights(self) -> list[nn.Parameter]:
        return [weight for model in self._models for weight in model]

    def rate(self, step: int) -> float:
        peak, held = self._schedules[0]
        return peak * self._share(step, held)

    def forget_gradients(self) -> None:
        self._adam.zero_grad()

    def descend(self, total: float, tokens: int, step: int) -> float:
        """Take update number `step`, counted from 0, from the gradients of a loss of `total`,
        which is a sum over `tokens`. Return the norm of the policy's mean gradient."""
        gradients = [[p.grad for p in model if p.grad is not None] for model in self._models]
        norms = [_norm(own) / tokens for own in gradients]
        if not math.isfinite(sum(norms) + total):
            raise RlcapError(
                f"update {step + 1} has a loss or gradient that is not finite, so it was not "
                f"applied; try a learning_rate below {self._trainer.learning_rate:g}"
            )
        for own, norm in zip(gradients, norms, strict=True):
            if own:
                factor = min(self._trainer.max_gradient_norm / (norm or 1), 1) / tokens
                torch._foreach_mul_(own, factor)
        for group, (peak, held) in zip(self._adam.param_groups, self._schedules, strict=True):
            group["lr"] = peak * self._share(step, held)
        self._adam.step()
        return norms[0]

    def tensors(self) -> dict[str, Tensor]:
        state = self._adam.state_dict()["state"]
        return {f"{index}.{key}": value for index in state for key, value in state[index].items()}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        state: dict[int, dict[str, Tensor]] = {}
        for name, value in tensors.items():
            index, key = name.split(".")
            state.setdefault(int(index), {})[key] = value
        self._adam.load_state_dict({**self._adam.state_dict(), "state": state})

    def _share(self, step: int, held: int) -> float:
        return share_of_peak(self._trainer.schedule, step, self._total_steps, held)


def _norm(gradients: Iterable[Tensor]) -> float:
    flat = (gradient.reshape(-1) for gradient in gradients)
    return math.sqrt(sum(one @ one for one in flat))
