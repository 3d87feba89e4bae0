"""An image encoder with no weights, for the built-in scenes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

_SIZE = 64
_CELLS = 2
_DIRECTIONS = 12


class PixelEncoder:
    """Describes each quarter of a picture: how much ink, its colour, and its edges' directions.

    That tells flat shapes on white apart, and needs no download. It is no use on photographs.
    """

    NAME = "pixels"

    def __init__(self) -> None:
        self.description: dict[str, Any] = {"name": self.NAME}

    def resize(self, image: Image.Image) -> np.ndarray:
        return np.asarray(image.resize((_SIZE, _SIZE), Image.Resampling.BILINEAR))

    def encode(self, pixels: Sequence[np.ndarray]) -> np.ndarray:
        darkness = 1 - torch.from_numpy(np.stack(pixels)).permute(0, 3, 1, 2).contiguous() / 255
        ink = darkness.amax(1, keepdim=True)
        down, right = torch.gradient(F.avg_pool2d(ink, 3, stride=1, padding=1), dim=(2, 3))
        direction = (torch.atan2(down, right) * _DIRECTIONS / (2 * torch.pi)).round().long()
        edges = ink.new_zeros(len(ink), _DIRECTIONS, _SIZE, _SIZE)
        edges.scatter_(1, direction % _DIRECTIONS, torch.hypot(down, right))

        colour, amount, edges = (F.avg_pool2d(x, _SIZE // _CELLS) for x in (darkness, ink, edges))
        parts = amount, F.normalize(colour, dim=1), F.normalize(edges, dim=1)
        return torch.cat(parts, 1).flatten(1).numpy()
