"""Putting image features of any encoder on one scale."""

import torch
from torch import Tensor, nn

from rlcap.data.dataset import Dataset

_MOST_EXAMPLES = 10_000


class Standardize(nn.Module):
    """Centres and scales each pooled feature by its statistics in the training split."""

    mean: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def calibrate(self, data: Dataset) -> None:
        train = data.split("train")
        features = data.batch(train[:: len(train) // _MOST_EXAMPLES + 1], self.mean.device).pooled
        variance, self.mean = torch.var_mean(features, dim=0, correction=0)
        # The floor keeps a feature that is nearly constant in training from exploding later.
        self.scale = (variance + 0.1 * variance.mean() + 1e-12).rsqrt()

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) * self.scale
