"""Features of boxes, from one feature map of the whole frame."""

from collections.abc import Sequence

import torch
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


def _shares(starts: Tensor, stops: Tensor, cells: int) -> Tensor:
    edges = torch.arange(cells + 1).to(starts) / cells
    return edges.clamp(starts[:, None], stops[:, None]).diff() / (stops - starts)[:, None]
