"""How much a score owes to the choice of images."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rlcap.rewards.metric import Score

RESAMPLES = 1000
_DRAWS_AT_ONCE = 1 << 20

Interval = tuple[float, float]


@dataclass(frozen=True)
class Difference:
    """One system's score less another's, on the same images."""

    difference: float
    interval: Interval
    p_value: float
    """Two-sided, from the paired bootstrap."""


def resample(scores: Sequence[Score]) -> np.ndarray:
    """Each score on the same seeded draws of images with replacement: [scores, RESAMPLES]."""
    statistics = np.concatenate([score.statistics for score in scores])
    images = statistics.shape[1]
    rng = np.random.default_rng(0)
    pieces, sums = min(RESAMPLES * images // _DRAWS_AT_ONCE + 1, RESAMPLES), []
    for part in np.array_split(range(RESAMPLES), pieces):
        times_drawn = [
            np.bincount(rng.integers(images, size=images), minlength=images) for _ in part
        ]
        sums.append(statistics @ np.array(times_drawn, np.float64).T)
    starts = np.cumsum([len(score.statistics) for score in scores])[:-1]
    by_score = np.split(np.concatenate(sums, axis=1), starts)
    return np.stack([score.combine(own) for score, own in zip(scores, by_score, strict=True)])


def interval(resampled: np.ndarray) -> Interval:
    """The middle 95%."""
    defined = resampled[~np.isnan(resampled)]
    if not len(defined):
        return np.nan, np.nan
    # np.quantile gives the same, but its first call imports numpy.ma.
    low, high = np.interp([0.025, 0.975], np.linspace(0, 1, len(defined)), np.sort(defined))
    return float(low), float(high)


def paired_test(observed: float, resampled: np.ndarray) -> Difference:
    """How often chance alone moves the difference as far as it was seen to be from 0."""
    defined = resampled[~np.isnan(resampled)]
    as_far = np.abs(defined - observed) >= abs(observed) - 1e-12
    return Difference(observed, interval(resampled), float((as_far.sum() + 1) / (len(defined) + 1)))
