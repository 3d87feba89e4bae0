"""Drawing actions from given noise. `torch.multinomial` can cost more than the model."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


def draw(probabilities: Tensor, rows: Tensor, noise: Tensor) -> Tensor:
    """One action for each entry of `rows`, from that row of `probabilities`.

    A cumulative sum over the vocabulary is slow, so the first of two uniform numbers picks
    a block of about its square root, and the second an action within that block.
    """
    width = math.isqrt(probabilities.shape[1])
    blocks = F.pad(probabilities, (0, -probabilities.shape[1] % width)).unflatten(1, (-1, width))
    block = _invert(blocks.sum(2)[rows], noise[:, :1])
    return block * width + _invert(blocks[rows, block], noise[:, 1:])


def _invert(masses: Tensor, uniform: Tensor) -> Tensor:
    cumulative = masses.cumsum(1)
    found = torch.searchsorted(cumulative, uniform * cumulative[:, -1:], right=True)
    return found[:, 0].clamp_(max=masses.shape[1] - 1)  # Only NaN lands beyond the end.
