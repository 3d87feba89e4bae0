"""The result of `evaluate` and `score`, as values, JSON and a table."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rlcap.evaluation.bootstrap import Difference, Interval, interval, paired_test, resample
from rlcap.folders import PathLike
from rlcap.rewards.metric import Score
from rlcap.text.tables import format_table


@dataclass
class Report:
    """Scores by pycocoevalcap's names, so that `report["CIDEr"]` works."""

    image_ids: Sequence[int | str]
    captions: Sequence[str]
    scores: dict[str, float]
    per_image: dict[str, list[float]]
    signatures: dict[str, str]
    intervals: dict[str, Interval] = field(default_factory=dict)
    """95% bootstrap intervals over images."""
    differences: dict[str, Difference] = field(default_factory=dict)
    """These scores less those of the system they were compared with."""
    diagnostics: dict[str, float] = field(default_factory=dict)
    graphs: Sequence[int] = ()
    """Where each caption is for a graph: the place of that graph's caption among its image's."""
    questions: Sequence[int | str] = ()
    """Where the captions are answers: the ids of their questions."""
    per_predicate: dict[str, dict[str, float]] = field(default_factory=dict)
    """For each recall of scene graphs: the share of each predicate's triples."""
    resampled: dict[str, np.ndarray] = field(default_factory=dict, repr=False, compare=False)
    """Each score on the bootstrap's draws, which are the same for any report on these images."""

    @classmethod
    def of(
        cls,
        image_ids: Sequence[int | str],
        captions: Sequence[str],
        scores: Mapping[str, Score],
        rival: Mapping[str, Score] | None = None,
    ) -> "Report":
        report = cls(
            image_ids,
            captions,
            scores={name: score.value for name, score in scores.items()},
            per_image={name: score.per_caption.tolist() for name, score in scores.items()},
            signatures={name: score.signature for name, score in scores.items()},
        )
        if not scores:
            return report
        resampled = resample([*scores.values(), *(rival or {}).values()])
        for row, name in enumerate(scores):
            report.resampled[name] = resampled[row]
            report.intervals[name] = interval(resampled[row])
            if rival:
                gaps = resampled[row] - resampled[len(scores) + row]
                report.differences[name] = paired_test(report[name] - rival[name].value, gaps)
        return report

    def __getitem__(self, name: str) -> float:
        return self.scores[name]

    def to_json(self) -> str:
        details = {
            "images": len(set(self.image_ids)),
            "graphs": len(self.graphs),
            "questions": len(self.questions),
            "intervals": self.intervals,
            "differences": {name: asdict(gap) for name, gap in self.differences.items()},
            "diagnostics": self.diagnostics,
            "per_predicate": self.per_predicate,
            "signatures": self.signatures,
        }
        present = {key: value for key, value in details.items() if value}
        return json.dumps(without_nan(self.scores | present), indent=2)

    def write_results(self, path: PathLike) -> None:
        """The captions as COCO results, or the answers as VQA's."""
        key = "answer" if self.questions else "caption"
        results = [self._key(row) | {key: text} for row, text in enumerate(self.captions)]
        with Path(path).open("x", encoding="utf-8") as file:
            json.dump(results, file, indent=1)

    def write_per_image(self, path: PathLike) -> None:
        with Path(path).open("x", encoding="utf-8") as file:
            for row in range(len(self.image_ids)):
                scores = {name: values[row] for name, values in self.per_image.items()}
                file.write(json.dumps(self._key(row) | without_nan(scores)) + "\n")

    def _key(self, row: int) -> dict[str, Any]:
        parts = {"image_id": self.image_ids, "graph": self.graphs, "question_id": self.questions}
        return {key: values[row] for key, values in parts.items() if values}

    def __str__(self) -> str:
        signs = ", ".join(
            f"{name} {value:.3g}" if isinstance(value, float) else f"{name} {value}"
            for name, value in self.diagnostics.items()
        )
        units = {"graphs of": self.graphs, "questions on": self.questions}
        counts = [f"{len(values):,} {unit} " for unit, values in units.items() if values]
        images = f"{''.join(counts)}{len(set(self.image_ids)):,} images"
        return f"{format_table(self._rows())}\n\n{images}{signs and ': '}{signs}"

    def _rows(self) -> Iterator[list[str]]:
        compared = ["difference", "95% interval", "p"] if self.differences else []
        yield ["metric", "score", "95% interval", *compared, "signature"]
        for name, value in self.scores.items():
            row = [name, format_score(value), format_interval(self.intervals.get(name))]
            if gap := self.differences.get(name):
                row += [
                    format_score(gap.difference, "+"),
                    format_interval(gap.interval),
                    f"{gap.p_value:.3f}",
                ]
            yield [*row, self.signatures[name]]


def format_score(value: float, sign: str = "") -> str:
    return "-" if math.isnan(value) else f"{value:{sign}.4f}"


def format_interval(interval: Interval | None) -> str:
    if interval is None or math.isnan(interval[0]):
        return "-"
    return f"{interval[0]:.4f} to {interval[1]:.4f}"


def without_nan(value: Any) -> Any:
    """JSON has no NaN. A SPICE category that the references lack becomes null."""
    if isinstance(value, dict):
        return {key: without_nan(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [without_nan(item) for item in value]
    return None if isinstance(value, float) and math.isnan(value) else value
