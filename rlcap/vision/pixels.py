"""An image encoder with no weights, for the built-in scenes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from rlcap.graphs.asg import Box
from rlcap.vision.pooling import as_stored, pool_boxes, pool_grid

_SIZE = 64
_DIRECTIONS = 12
_PALETTE = torch.cartesian_prod(*[torch.linspace(0, 1, 3)] * 3)
_AMOUNTS = torch.linspace(0.2, 0.7, 8)[:, None]
_PLACES = torch.eye(4).view(4, 2, 2)  # Attention is blind to order, so a quarter says where it is.


class PixelEncoder:
    """Describes the halves and quarters of a picture by their ink's colour, amount and edges.

    That tells flat shapes on white apart, and needs no download. It is no use on photographs.
    """

    NAME = "pixels"

    def __init__(self) -> None:
        self.description: dict[str, Any] = {"name": self.NAME}

    def resize(self, image: Image.Image) -> np.ndarray:
        return np.asarray(image.resize((_SIZE, _SIZE), Image.Resampling.BILINEAR))

    def encode(
        self, pixels: Sequence[np.ndarray], boxes: Sequence[Sequence[Box]], grid: int = 0
    ) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
        darkness = 1 - torch.from_numpy(np.stack(pixels)).permute(0, 3, 1, 2).contiguous() / 255
        ink = darkness.amax(1, keepdim=True)
        down, right = torch.gradient(F.avg_pool2d(ink, 3, stride=1, padding=1), dim=(2, 3))
        direction = (torch.atan2(down, right) * _DIRECTIONS / (2 * torch.pi)).round().long()
        edges = ink.new_zeros(len(ink), _DIRECTIONS, _SIZE, _SIZE)
        edges.scatter_(1, direction % _DIRECTIONS, torch.hypot(down, right))

        maps = torch.cat([darkness, ink, edges], 1)
        quarters = _describe(F.avg_pool2d(maps, _SIZE // 2))
        views = quarters, quarters.sum(2), quarters.sum(3)
        in_boxes = torch.cat(list(map(pool_boxes, maps, boxes)))
        described = _describe(in_boxes[:, :, None, None]).flatten(1)
        by_image = [part.numpy() for part in described.split(list(map(len, boxes)))]
        cells = torch.cat([quarters, _PLACES.expand(len(quarters), -1, -1, -1)], 1)
        pooled = torch.cat([view.flatten(1) for view in views], 1)
        return pooled.numpy(), by_image, as_stored(pool_grid(cells, grid))


def _describe(means: Tensor) -> Tensor:
    """From the mean darkness, ink and edges of some places, [images, channels, rows, columns]."""
    colour, amount, edges = means.split([3, 1, _DIRECTIONS], 1)
    shades = _soft_bins(colour / amount.clamp(min=1e-6), _PALETTE, 0.25)
    sizes = _soft_bins(amount.sqrt(), _AMOUNTS, 0.05)
    return torch.cat([shades, sizes, F.normalize(edges, dim=1)], 1) * (amount > 0.01)


def _soft_bins(values: Tensor, centres: Tensor, width: float) -> Tensor:
    """From [images, channels, ...] to how near each place is to each centre."""
    distances = (values[:, None] - centres[None, :, :, None, None]).square().sum(2)
    return (distances / (-2 * width**2)).exp()
