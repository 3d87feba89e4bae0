"""Turning a loss into a step of the weights."""

from typing import Any

import torch
from torch import Tensor, nn

from rlcap.errors import RlcapError
from rlcap.training.trainer import Trainer

_RAMP_STEPS = 30


class Optimizer:
    """Fused AdamW with gradient clipping. The rate depends only on the update's number."""

    def __init__(self, policy: nn.Module, trainer: Trainer, total_steps: int) -> None:
        self._trainer, self._total_steps = trainer, total_steps
        self._parameters = [p for p in policy.parameters() if p.requires_grad]
        groups: list[dict[str, Any]] = [
            {"params": [p for p in self._parameters if p.ndim > 1]},
            {"params": [p for p in self._parameters if p.ndim <= 1], "weight_decay": 0.0},
        ]
        self._adam = torch.optim.AdamW(
            groups, betas=(0.9, 0.98), weight_decay=trainer.weight_decay, fused=True
        )

    def rate(self, step: int) -> float:
        ramp = min(_RAMP_STEPS, self._total_steps // 10) + 1
        remaining = 1 - step / self._total_steps
        return self._trainer.learning_rate * min((step + 1) / ramp, 1, 2 * remaining)

    def descend(self, loss: Tensor, step: int) -> Tensor:
        """Take update number `step`, counted from 0. Return the gradient's norm."""
        self._adam.zero_grad()
        loss.backward()
        gradients = [p.grad.reshape(-1) for p in self._parameters if p.grad is not None]
        norm = torch.stack([gradient @ gradient for gradient in gradients]).sum().sqrt()
        if not (norm + loss.detach()).isfinite():
            raise RlcapError(
                f"update {step + 1} has a loss or gradient that is not finite, so it was not "
                f"applied; try a learning_rate below {self._trainer.learning_rate:g}"
            )
        if norm > self._trainer.max_gradient_norm:
            nn.utils.clip_grads_with_norm_(self._parameters, self._trainer.max_gradient_norm, norm)
        for group in self._adam.param_groups:
            group["lr"] = self.rate(step)
        self._adam.step()
        return norm

    def tensors(self) -> dict[str, Tensor]:
        state = self._adam.state_dict()["state"]
        return {f"{index}.{key}": value for index in state for key, value in state[index].items()}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        state: dict[int, dict[str, Tensor]] = {}
        for name, value in tensors.items():
            index, key = name.split(".")
            state.setdefault(int(index), {})[key] = value
        self._adam.load_state_dict({**self._adam.state_dict(), "state": state})
