"""Drawing actions from given noise. `torch.multinomial` can cost more than the model."""

import math
import sys

import torch
import torch.nn.functional as F
from torch import Tensor


def narrow(
    probabilities: Tensor, temperature: float | None, top_k: int | None, top_p: float | None
) -> Tensor:
    """Weights to draw from: sharpened, then only the `top_k` best, then only their nucleus.

    That is the fewest actions that hold `top_p` of what is left (Holtzman et al. 2020).
    """
    if temperature is not None:
        probabilities = (probabilities.log() / temperature).softmax(1)
    if top_k is None and top_p is None:
        return probabilities
    top, actions = probabilities.topk(min(top_k or sys.maxsize, probabilities.shape[1]))
    if top_p is not None:
        top *= top.cumsum(1) - top < top_p * top.sum(1, keepdim=True)
    return torch.zeros_like(probabilities).scatter_(1, actions, top)


def draw(probabilities: Tensor, rows: Tensor, noise: Tensor) -> Tensor:
    """One action for each entry of `rows`, from that row of `probabilities`.

    A cumulative sum over the vocabulary is slow, so the first of two uniform numbers picks
    a block of about its square root, and the second an action within that block.
    """
    width = math.isqrt(probabilities.shape[1])
    blocks = F.pad(probabilities, (0, -probabilities.shape[1] % width)).unflatten(1, (-1, width))
    block = _invert(blocks.sum(2)[rows], noise[:, :1])
    return block * width + _invert(blocks[rows, block], noise[:, 1:])


def likeliest(scores: Tensor) -> Tensor:
    """`argmax(1)`, for which NumPy takes a tenth of PyTorch's time on a CPU."""
    return torch.from_numpy(scores.numpy().argmax(1)) if scores.is_cpu else scores.argmax(1)


def _invert(masses: Tensor, uniform: Tensor) -> Tensor:
    cumulative = masses.cumsum(1)
    found = torch.searchsorted(cumulative, uniform * cumulative[:, -1:], right=True)
    return found[:, 0].clamp_(max=masses.shape[1] - 1)  # Only NaN lands beyond the end.
