"""Learned baselines: the reward to expect before each action, from the policy's own outputs."""

from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_HIDDEN = 128


class Critic(nn.Module, ABC):
    """Its gradient never reaches the policy.

    How high an image's captions score depends on references that no policy sees. So a critic may
    also get a `hint`: an estimate from other captions of the image, which it learns to weigh.
    No hint may depend on the action that is judged, and so it adds no bias.
    """

    def __init__(self, learning_rate: float) -> None:
        super().__init__()
        self.learning_rate = learning_rate
        self.trust = nn.Parameter(torch.ones(()))

    def forward(self, outputs: Tensor, hint: Tensor | None) -> Tensor:
        """From [examples, samples, time, width] to [examples, samples, time]."""
        with torch.autocast(outputs.device.type, enabled=False):
            values = self.regress(F.normalize(outputs.to(self.trust.dtype), dim=-1))
        return values if hint is None else values + self.trust * hint

    @abstractmethod
    def regress(self, outputs: Tensor) -> Tensor: ...


class LinearCritic(Critic):
    """MIXER's: a linear regressor for each time step."""

    def __init__(self, width: int, max_length: int, learning_rate: float) -> None:
        super().__init__(learning_rate)
        self.weight = nn.Parameter(torch.zeros(max_length, width))
        self.bias = nn.Parameter(torch.zeros(max_length))

    def regress(self, outputs: Tensor) -> Tensor:
        time = outputs.shape[2]
        return (outputs * self.weight[:time]).sum(3) + self.bias[:time]


class MlpCritic(Critic):
    def __init__(self, width: int, learning_rate: float) -> None:
        super().__init__(learning_rate)
        self.hidden, self.value = nn.Linear(width, _HIDDEN), nn.Linear(_HIDDEN, 1)
        nn.init.normal_(self.hidden.weight, std=0.5)  # Its inputs have length 1.
        nn.init.zeros_(self.value.weight)
        nn.init.zeros_(self.value.bias)

    def regress(self, outputs: Tensor) -> Tensor:
        return self.value(self.hidden(outputs).relu())[..., 0]
