"""What the built-in metrics have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rlcap.rewards.corpus import Array, Candidates


@dataclass(frozen=True)
class Score:
    """One figure for a set of captions, in a form that can be resampled."""

    signature: str
    per_caption: np.ndarray
    statistics: np.ndarray
    """[parts, captions]: numbers that add up over captions."""
    combine: Callable[[np.ndarray], np.ndarray]
    """From summed statistics [parts, sets] to the figure of each set."""

    @classmethod
    def mean(cls, signature: str, per_caption: np.ndarray) -> "Score":
        """The mean over the captions whose value is not NaN."""
        statistics = np.stack([np.nan_to_num(per_caption), ~np.isnan(per_caption)])
        return cls(signature, per_caption, statistics.astype(np.float64), _ratio)

    @classmethod
    def pooled(cls, signature: str, parts: np.ndarray, wholes: np.ndarray) -> "Score":
        """The sum of the parts over the sum of the wholes, and not a mean of the shares."""
        statistics = np.stack([parts, wholes])
        return cls(signature, _ratio(statistics), statistics, _ratio)

    @property
    def value(self) -> float:
        return float(self.combine(self.statistics.sum(1, keepdims=True))[0])


def _ratio(sums: np.ndarray) -> np.ndarray:
    return sums[0] / np.where(sums[1] > 0, sums[1], np.nan)


class Metric(ABC):
    """Built from a `corpus`. Calling it gives a reward, and `scores` an evaluation."""

    name: str
    """Its key among the scores."""
    signature: str
    """Says which other figures can be compared with its own."""

    @abstractmethod
    def __call__(self, candidates: Candidates) -> Array:
        """One value a caption."""

    def scores(self, candidates: Candidates) -> dict[str, Score]:
        return {self.name: Score.mean(self.signature, np.asarray(self(candidates)))}
