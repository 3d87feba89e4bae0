"""Putting image features of any encoder on one scale."""

import torch
from torch import Tensor, nn

from rlcap.data.dataset import Dataset, evenly_spaced
from rlcap.data.features import Batch


class Standardize(nn.Module):
    """Centres and scales each feature by its statistics in the training split."""

    mean: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def fit(self, features: Tensor) -> None:
        variance, self.mean = torch.var_mean(features, dim=0, correction=0)
        # The floor keeps a feature that is nearly constant in training from exploding later.
        self.scale = (variance + 0.1 * variance.mean() + 1e-12).rsqrt()

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) * self.scale


def training_sample(data: Dataset, device: torch.device, most: int = 10_000) -> Batch:
    """Evenly spaced training examples, enough for statistics."""
    return data.batch(evenly_spaced(data.split("train"), most), device)
