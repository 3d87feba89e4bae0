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
    shares = cell_shares(grid.new_tensor(boxes, dtype=torch.float64), *grid.shape[1:])
    return shares.to(grid) @ grid.flatten(1).T


def cell_shares(boxes: Tensor, rows: int, columns: int) -> Tensor:
    """How much of each box lies in each cell, [boxes, cells]."""
    left, top, right, bottom = boxes.T
    return (
        _shares(top, bottom, rows)[:, :, None] * _shares(left, right, columns)[:, None]
    ).flatten(1)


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
