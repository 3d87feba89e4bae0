"""The benchmark's Markdown table."""

from suite.measure import Case, Measured

_COLUMNS = (
    "Path",
    "Interface",
    "Input",
    "rlcap",
    "Baseline",
    "Its time",
    "Ratio",
    "Target",
    "rlcap's peak",
    "Its peak",
    "Share of matmul speed",
)


def header() -> str:
    return f"{_line(*_COLUMNS)}\n{'|---' * len(_COLUMNS)}|"


def row(case: Case, label: str, ours: Measured, theirs: Measured) -> str:
    """The ratio is the baseline's time over rlcap's."""
    ratio = theirs.seconds / ours.seconds
    target = ""
    if case.least_ratio:
        target = f"{case.least_ratio:g}x, {_verdict(ratio >= case.least_ratio)}"
    if case.most_seconds:
        target = f"{case.most_seconds:g} s, {_verdict(ours.seconds <= case.most_seconds)}"
    return _line(
        f"`{case.name}`",
        case.interface,
        label,
        _time(ours),
        case.baseline,
        _time(theirs),
        f"{ratio:.2f}x" if ratio < 10 else f"{ratio:.0f}x",
        target,
        *(f"{side.peak_bytes / 2**20:,.0f} MiB" for side in (ours, theirs)),
        "" if ours.matrix_share is None else f"{ours.matrix_share:.0%}",
    )


def failed_row(case: Case, label: str) -> str:
    cells = f"`{case.name}`", case.interface, label, "**failed**", case.baseline
    return _line(*cells, *[""] * (len(_COLUMNS) - len(cells)))


def _time(side: Measured) -> str:
    taken = f"{side.seconds:.2f} s" if side.seconds >= 0.9995 else f"{side.seconds * 1e3:.3g} ms"
    return taken if side.words is None else f"{taken} ({side.words:.1f} words)"


def _verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"
