"""The one exception that stands for a user's mistake."""

import math
from numbers import Integral, Real


class RlcapError(Exception):
    """A problem that the user can fix. The command line prints it without a traceback."""


def name_some(items: list[str], limit: int = 5) -> str:
    """List the first few of `items` for an error message, and count the rest."""
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + rest


def require_range(
    name: str, value: object, least: float, below: float = math.inf, *, whole: bool = False
) -> None:
    """Refuse a setting that is not a number from `least` up to `below`."""
    kind = Integral if whole else Real
    if isinstance(value, bool) or not isinstance(value, kind) or not least <= float(value) < below:
        limits = f"at least {least:g}" + ("" if below == math.inf else f" and below {below:g}")
        number = "a whole number" if whole else "a number"
        raise RlcapError(f"{name} must be {number}, {limits}, not {value!r}")


def require_sizes(**settings: int | None) -> None:
    """Each of these settings of a policy is a count. A `*_width` may be left to its default."""
    for name, value in settings.items():
        if value is not None or not name.endswith("_width"):
            require_range(f"policy.{name}", value, 1, whole=True)


def require_shares(**settings: float) -> None:
    for name, value in settings.items():
        require_range(f"policy.{name}", value, 0, below=1)
