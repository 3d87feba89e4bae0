"""The picture of a comparison."""

import math
import textwrap
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
from matplotlib import colormaps, style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rlcap.vision.fonts import fitting_font

if TYPE_CHECKING:
    from rlcap.evaluation.comparison import Comparison, Point, Row

_STYLE = {
    "text.parse_math": False,  # A `$` in a run's name is text.
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 11,
    "axes.titlelocation": "left",
    "grid.color": "0.92",
    "lines.linewidth": 1.6,
    "lines.markersize": 8,
    "lines.markeredgecolor": "white",
}
_MARKERS = "osD^vPX"
_LINES = ("-", "--", ":", "-.")
_LABEL_WIDTH = 40


def save_chart(comparison: "Comparison", file: BinaryIO, kind: str) -> None:
    font = fitting_font("".join(row.title for row in comparison.runs))
    with style.context(["default", _STYLE, {"font.family": ["sans-serif", font.name]}]):
        _draw(comparison).savefig(file, format=kind, dpi=150)


def _draw(comparison: "Comparison") -> Figure:
    rows = comparison.runs
    labels = [textwrap.fill(row.title, _LABEL_WIDTH) for row in rows]
    lines = max(label.count("\n") + 1 for label in labels)
    height = max(4.2, 1 + len(rows) * (0.12 + 0.18 * lines))
    figure = Figure(figsize=(14, height), layout="constrained")
    grid = {"width_ratios": [4, 4, 3], "wspace": 0.06}
    by_updates, by_time, scores = figure.subplots(1, 3, gridspec_kw=grid)
    by_time.sharey(by_updates)

    _draw_curves(by_updates, comparison, lambda point: point.update)
    by_updates.set(title="By updates", xlabel="Updates", ylabel=f"Validation {comparison.metric}")
    by_updates.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    if any(math.isnan(row.cpu_seconds) for row in rows):
        _draw_curves(by_time, comparison, lambda point: point.seconds / 60)
        by_time.set(title="By time", xlabel="Training time (wall minutes)")
    else:
        _draw_curves(by_time, comparison, lambda point: point.cpu_seconds / 60)
        by_time.set(title="By time", xlabel="Training time (CPU minutes)")
    _crop_untrained_starts(by_updates, rows)
    _draw_scores(scores, comparison, labels)
    return figure


def _look(index: int) -> dict[str, Any]:
    """When the ten colours come round again, the line and the marker differ."""
    return {
        "color": colormaps["tab10"](index % 10),
        "linestyle": _LINES[index // 10 % len(_LINES)],
        "marker": _MARKERS[index % len(_MARKERS)],
    }


def _draw_curves(axes: Axes, comparison: "Comparison", place: Callable[["Point"], float]) -> None:
    """Each run's validations, with a marker on the checkpoint that was scored."""
    for index, row in enumerate(comparison.runs):
        # With no curve, a score stands in only if it is a validation score too.
        points = row.curve or ([row.checkpoint] if comparison.split == "val" else [])
        if points:
            axes.plot(
                [place(point) for point in points],
                [point.score for point in points],
                markevery=[point.update == row.checkpoint.update for point in points],
                **_look(index),
            )
    if not axes.lines:
        axes.text(0.5, 0.5, "No validation curves", ha="center", transform=axes.transAxes)
        axes.tick_params(labelleft=False, labelbottom=False)
    axes.update_datalim([(0, 0)], updatey=False)


def _crop_untrained_starts(axes: Axes, rows: Sequence["Row"]) -> None:
    """A score near 0 at update 0 would flatten the part where the runs differ."""
    scores = [y for line in axes.lines for y in np.asarray(line.get_ydata())]
    trained = [
        point.score for row in rows for point in row.curve or [row.checkpoint] if point.update
    ]
    shown = [score for score in scores if score >= min(trained, default=0) / 2]
    if len(shown) < len(scores) and len(set(shown)) > 1:
        margin = (max(shown) - min(shown)) / 15
        axes.set_ylim(min(shown) - margin, max(shown) + margin)


def _draw_scores(axes: Axes, comparison: "Comparison", labels: Sequence[str]) -> None:
    """The scores and their intervals. The names beside them serve as the legend."""
    axes.axvline(comparison.runs[0].score, color="0.6", linestyle=":", linewidth=1)
    for index, row in enumerate(comparison.runs):
        axes.plot(row.interval, [index, index], markevery=[], **_look(index))
        axes.plot(row.score, index, **_look(index))
    axes.set_yticks(range(len(labels)), labels)
    axes.tick_params(axis="y", length=0, labelleft=False, labelright=True)
    axes.spines["left"].set_visible(False)
    axes.set(
        title=f"{comparison.checkpoint.capitalize()} checkpoint, with 95% interval",
        xlabel=f"{comparison.metric} on {comparison.examples:,} {comparison.split} examples",
        ylim=(len(labels) - 0.5, -0.5),
    )
