"""Multiplying a few rows by one weight, many times over."""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

_FEW_ROWS = 64
_BEYOND_THE_CACHE = 1 << 21


class Product:
    """`F.linear(rows, weight, bias)`, with no gradient, while the weights stay the same.

    A CPU's matrix product first copies the weight into tiles, which for a few rows costs as much
    as the arithmetic. oneDNN can keep those tiles from one word to the next. That pays only for a
    weight that would not stay in the cache.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self.weight, self.bias = weight, bias
        self._gains_from_tiles = (
            weight.is_cpu
            and weight.dtype == torch.float32
            and weight.numel() >= _BEYOND_THE_CACHE
            and torch.backends.mkldnn.is_available()
            and torch.backends.mkldnn.enabled
        )

    def __call__(self, rows: Tensor) -> Tensor:
        if self._gains_from_tiles and rows.ndim == 2 and 1 < len(rows) <= _FEW_ROWS:
            linear = torch.ops.mkldnn._linear_pointwise.default
            return linear(rows, self._tiles, self.bias, "none", [], "")
        return F.linear(rows, self.weight, self.bias)

    @cached_property
    def _tiles(self) -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(self.weight, _FEW_ROWS)
