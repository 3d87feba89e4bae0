"""The result of `compare`, as values, JSON, a table and a picture."""

import json
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from rlcap.errors import RlcapError
from rlcap.evaluation.bootstrap import Difference, Interval
from rlcap.evaluation.report import format_interval, format_score, without_nan
from rlcap.folders import PathLike, require_new_file
from rlcap.text.tables import format_table
from rlcap.text.terminal import printable

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


class Point(NamedTuple):
    """A score, and the training that led to it. A time that was not recorded is NaN."""

    update: int
    seconds: float
    cpu_seconds: float
    score: float


@dataclass(frozen=True, kw_only=True)
class Row:
    """One run of a comparison."""

    label: str
    run: str
    updates: int
    unfinished: bool
    seconds: float
    cpu_seconds: float
    checkpoint: Point
    interval: Interval
    difference: Difference | None
    """This score less the first row's."""
    diagnostics: dict[str, float]
    curve: list[Point]
    """The validations during training."""

    @property
    def score(self) -> float:
        return self.checkpoint.score

    @property
    def title(self) -> str:
        return printable(self.label) + (" (unfinished)" if self.unfinished else "")


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Several runs' scores on the same examples."""

    metric: str
    signature: str
    split: str
    examples: int
    checkpoint: str
    beam: int
    runs: list[Row]

    def to_json(self) -> str:
        runs = [
            without_nan(
                {"label": row.label, "score": row.score}
                | asdict(row)
                | {"checkpoint": row.checkpoint._asdict()}
                | {"curve": tuple(point._asdict() for point in row.curve)}
            )
            for row in self.runs
        ]
        return json.dumps(vars(self) | {"runs": runs}, indent=2)

    def plot(self, path: PathLike) -> None:
        """Draw the curves and the scores in a new PNG, SVG or PDF file."""
        from rlcap.evaluation.chart import save_chart

        path, picture = Path(path), BytesIO()
        require_plot_file(path)
        save_chart(self, picture, path.suffix[1:].lower())  # A failure leaves no file.
        with path.open("xb") as file:
            file.write(picture.getvalue())

    def __str__(self) -> str:
        note = (
            f"{self.examples:,} {self.split} examples, {self.checkpoint} checkpoints, "
            f"beam {self.beam}: {self.signature}"
        )
        if len(self.runs) > 1:
            note += f"\nDifferences are from {self.runs[0].title}."
        return f"{format_table(self._rows())}\n\n{note}"

    def _rows(self) -> Iterator[list[str]]:
        training = ["run", "updates", "checkpoint", "wall", "CPU"]
        scores = [self.metric, "95% interval", "difference", "95% interval", "p"]
        signs = [name for name in ("distinct", "bad_endings") if name in self.runs[0].diagnostics]
        yield training + scores + signs
        for row in self.runs:
            cells = [row.title, str(row.updates), str(row.checkpoint.update)]
            cells += [_duration(row.seconds), _duration(row.cpu_seconds)]
            cells += [format_score(row.score), format_interval(row.interval)]
            if (gap := row.difference) and not math.isnan(gap.difference):
                cells += [format_score(gap.difference, "+"), format_interval(gap.interval)]
                cells += [f"{gap.p_value:.3f}"]
            else:
                cells += ["-"] * 3
            yield cells + [f"{row.diagnostics[name]:.3f}" for name in signs]


def require_plot_file(path: Path) -> None:
    """Check, before any long work, that a plot can be written to `path`."""
    if path.suffix.lower() not in _PLOT_SUFFIXES:
        raise RlcapError(f"cannot plot to {path}; end its name in {', '.join(_PLOT_SUFFIXES)}")
    require_new_file(path)


def _duration(seconds: float) -> str:
    if math.isnan(seconds):
        return "-"
    return f"{seconds:.1f} s" if seconds < 60 else f"{seconds / 60:.1f} min"
