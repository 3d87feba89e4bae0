"""Features of boxes and of a coarse grid, from one feature map of the whole frame."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from rlcap.graphs.asg import Box


def pool_boxes(grid: Tensor, boxes: Sequence[Box]) -> Tensor:
    """The mean of `grid` [channels, rows, columns] under each box: [boxes, channels].

    Boxes are fractions of the frame. A cell counts by the area that the box covers of it.
    """
    if not boxes:
        return grid.new_empty(0, len(grid))
    left, top, right, bottom = grid.new_tensor(boxes, dtype=torch.float64).T
    down, across = _shares(top, bottom, grid.shape[1]), _shares(left, right, grid.shape[2])
    return (down[:, :, None] * across[:, None]).flatten(1).to(grid) @ grid.flatten(1).T


def pool_grid(maps: Tensor, side: int) -> Tensor:
    """From [images, channels, rows, columns] to [images, at most `side`, the same, channels]."""
    cells = min(side, maps.shape[2]), min(side, maps.shape[3])
    return F.adaptive_avg_pool2d(maps, cells).permute(0, 2, 3, 1)


def as_stored(grids: Tensor) -> np.ndarray:
    """Grids are most of a data set's size, so they are kept in float16."""
    largest = torch.finfo(torch.float16).max
    return grids.clamp(-largest, largest).half().cpu().numpy()


def _shares(starts: Tensor, stops: Tensor, cells: int) -> Tensor:
    edges = torch.arange(cells + 1).to(starts) / cells
    return edges.clamp(starts[:, None], stops[:, None]).diff() / (stops - starts)[:, None]
