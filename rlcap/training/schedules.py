"""How the learning rate changes over a run."""

import math
from collections.abc import Callable

_RAMP_STEPS = 30

SCHEDULES: dict[str, Callable[[float], float]] = {
    "trapezoid": lambda done: min(1, 2 * (1 - done)),
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "constant": lambda done: 1,
}


def share_of_peak(schedule: str, step: int, total_steps: int, held: int = 0) -> float:
    """Every schedule rises briefly first, while Adam's estimates are rough.

    For weights that are `held` still for some steps, the rise comes after those.
    """
    ramp = min(_RAMP_STEPS, total_steps // 10) + 1
    return min(max(step - held + 1, 0) / ramp, SCHEDULES[schedule](step / total_steps))
