"""What every form of ready features provides, and the shapes that one image's may have."""

from collections.abc import Sequence
from math import prod
from typing import Any, Protocol

import numpy as np

from rlcap.data.example import Example
from rlcap.errors import RlcapError

FEATURE_KEYS = ("feat", "feats", "feature", "features", "x")
MOST_VALUES = 1 << 26  # For one image: 300 times what 100 regions of 2,048 numbers take.


class Stored(Protocol):
    """One image's features, not yet read. `str` gives their place, for messages."""

    def stamp(self) -> object:
        """Changes whenever the features do."""

    def width(self) -> int:
        """Makes every check that needs no decoding."""

    def read(self) -> np.ndarray:
        """float32, [regions, width]. A vector is one region."""


class FeatureSource(Protocol):
    """`str` gives its files, for messages."""

    def locate(self, examples: Sequence[Example]) -> Sequence[Stored | None]: ...


def width_of(shape: Sequence[int], dtype: np.dtype[Any], place: object) -> int:
    if len(shape) == 3 and shape[0] == shape[1] != shape[2]:  # A grid, as ResNets give.
        sides = [side for side in (shape[0] ** 2, shape[2]) if side != 1]
    else:
        sides = [side for side in shape if side != 1]
    if dtype.kind not in "fiub" or not 0 < prod(shape) <= MOST_VALUES or len(sides) > 2:
        raise RlcapError(
            f"{place} holds {dtype} values of shape {tuple(shape)}; expected a vector of numbers, "
            f"one row a region, or a grid [side, side, width], of at most {MOST_VALUES:,} in all"
        )
    return sides[-1] if sides else 1


def as_rows(array: np.ndarray, place: object) -> np.ndarray:
    width = width_of(array.shape, array.dtype, place)
    return finite(array.reshape(-1, width), place)


def finite(values: np.ndarray, place: object) -> np.ndarray:
    if values.dtype != np.float32:
        with np.errstate(over="ignore"):
            values = values.astype(np.float32)
    if not np.isfinite(values).all():
        raise RlcapError(f"{place} holds NaN or infinite values")
    return values
