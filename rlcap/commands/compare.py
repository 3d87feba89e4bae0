"""`rlcap compare`: several runs' scores, with paired tests, against updates and time."""

import logging
from collections.abc import Sequence
from pathlib import Path

from rlcap.commands.evaluate import evaluate
from rlcap.data.store import DataLike
from rlcap.errors import RlcapError
from rlcap.evaluation.bootstrap import Difference, paired_test
from rlcap.evaluation.comparison import Comparison, Point, Row
from rlcap.evaluation.graph_scorer import GRAPH_SCORES
from rlcap.evaluation.report import Report
from rlcap.folders import PathLike
from rlcap.training.checkpoints import Checkpoint
from rlcap.training.curves import Curves
from rlcap.training.graph_run import open_run
from rlcap.training.job import PolicyLike, build_trainer
from rlcap.training.run import Run
from rlcap.training.sweeps import SWEEP_NOTE, is_job, label_runs, runs_in

logger = logging.getLogger(__name__)

_SPICE_CATEGORIES = ("Object", "Attribute", "Relation", "Cardinality", "Color", "Size")
# The scores of each of `evaluate`'s metrics. The metric's own name stands for the first.
_SCORES = {
    "cider": ["CIDEr"],
    "bleu": ["Bleu_4", "Bleu_3", "Bleu_2", "Bleu_1"],
    "rouge": ["ROUGE_L"],
    "meteor": ["METEOR"],
    "vqa": ["VQA"],
    "anls": ["ANLS"],
    "spice": ["SPICE_fast", *(f"SPICE_fast_{name}" for name in _SPICE_CATEGORIES)],
}


def compare(
    *runs: PathLike,
    policy: PolicyLike | None = None,
    split: str = "val",
    metric: str | None = None,
    data: DataLike = None,
    per_graph: bool = False,
    beam: int = 1,
    checkpoint: str = "best",
    device: str = "auto",
    precision: str = "auto",
) -> Comparison:
    """Score each run, or each in a folder of runs, and test it against the first.

    The split is `val` by default, since comparing is choosing.
    """
    opened = _open_runs(runs, checkpoint, policy)
    if len({run.predicts_graphs for run in opened}) > 1:
        raise RlcapError("runs that predict scene graphs can be compared only with each other")
    family, metric = _find_score(metric, opened[0])
    per_graph = _check_pairing(opened, split, data, per_graph)
    if metric in GRAPH_SCORES and not per_graph:
        raise RlcapError(f"{metric} is a score of graphs; give --per-graph")

    rows: list[Row] = []
    reports: list[Report] = []
    for run, label in zip(opened, label_runs(opened), strict=True):
        logger.info(f"Scoring {label} ({len(rows) + 1} of {len(opened)})")
        report = evaluate(
            run.folder,
            policy=policy,
            split=split,
            data=data,
            per_graph=per_graph,
            beam=beam,
            metrics=family,
            checkpoint=checkpoint,
            device=device,
            precision=precision,
        )
        if metric not in report.scores:
            reason = ", which knows only English" if metric in GRAPH_SCORES else ""
            raise RlcapError(
                f"{run.folder} has no {metric}{reason}; choose from {', '.join(report.scores)}"
            )
        difference = _difference(report, reports[0], metric) if reports else None
        rows.append(_row(run, label, checkpoint, report, metric, difference))
        reports.append(report)
    return Comparison(
        metric=metric,
        signature=reports[0].signatures[metric],
        split=split,
        examples=len(reports[0].image_ids),
        checkpoint=checkpoint,
        beam=beam,
        runs=rows,
    )


def _find_score(asked: str | None, run: Run) -> tuple[str | None, str]:
    """The metric to compute, and the score's exact name."""
    if run.predicts_graphs:
        return None, asked or "PredCls_R@50"
    if asked is None:
        asked = "VQA" if run.answers_questions else "CIDEr"
    # The graph scores come with any metric, so they take a cheap one.
    known = [*_SCORES.items(), ("rouge", GRAPH_SCORES)]
    for family, names in known:
        for name in names:
            if asked.lower() in (family, name.lower()):
                return family, name
    choices = ", ".join(name for _, names in known for name in names)
    raise RlcapError(f"there is no metric {asked!r}; choose from {choices}")


def _open_runs(paths: Sequence[PathLike], checkpoint: str, policy: PolicyLike | None) -> list[Run]:
    """A run that was named must open. One that came with a sweep or a folder may be left out."""
    runs: list[Run] = []
    for path in (Path(path).expanduser() for path in paths):
        if path.name == SWEEP_NOTE:  # The shell's `SWEEP/*` brings it along.
            continue
        inside, seen = runs_in(path), {run.folder.resolve() for run in runs}
        for folder in [f for f in inside if f.resolve() not in seen] if inside else [path]:
            try:
                run = open_run(folder, policy)
                _saved_update(run, checkpoint)
                runs.append(run)
            except RlcapError as error:
                if not (inside or is_job(folder)):
                    raise
                logger.warning(f"{folder} has failed or not begun, so it is left out: {error}")
    if not runs:
        raise RlcapError("there is no run to compare")
    return runs


def _check_pairing(runs: Sequence[Run], split: str, data: DataLike, per_graph: bool) -> bool:
    """Refuse runs whose examples differ. Returns whether the examples are graphs."""
    by_graph = [
        per_graph or (not run.predicts_graphs and run.policy_class().needs_graphs) for run in runs
    ]
    if len(set(by_graph)) > 1:
        raise RlcapError(
            f"{runs[by_graph.index(True)].folder} captions graphs and "
            f"{runs[by_graph.index(False)].folder} whole images, so they cannot be paired; "
            "give --per-graph to score both on graphs"
        )
    first = _examples(runs[0], split, data, by_graph[0])
    for run in runs[1:]:
        if _examples(run, split, data, by_graph[0]) != first:
            raise RlcapError(
                f"{runs[0].folder} and {run.folder} have different {split} images or references, "
                "so they cannot be paired; give --data to score both on one data set"
            )
    return by_graph[0]


def _examples(run: Run, split: str, data: DataLike, per_graph: bool) -> list[tuple]:
    """What a score depends on. Features are no part of it, so that encoders can be compared."""
    dataset = run.open_data(data)
    dataset = dataset.per_graph("--per-graph") if per_graph else dataset
    examples = (dataset.examples[index] for index in dataset.split(split).tolist())
    return [
        (example.image_id, example.captions, example.graphs, example.scene) for example in examples
    ]


def _difference(report: Report, first: Report, metric: str) -> Difference:
    gaps = report.resampled[metric] - first.resampled[metric]
    return paired_test(report[metric] - first[metric], gaps)


def _row(
    run: Run,
    label: str,
    checkpoint: str,
    report: Report,
    metric: str,
    difference: Difference | None,
) -> Row:
    curves, saved = Curves(run.folder), _saved_update(run, checkpoint)
    try:
        updates = max(saved, _saved_update(run, "last"))
    except RlcapError:  # It is the larger checkpoint, and people delete it.
        updates = max(saved, curves.last_update)
    seconds, cpu_seconds = curves.seconds(updates)
    # A run that was validated graph by graph has a curve on another scale than whole images'.
    is_comparable = any(map(curves.validation, GRAPH_SCORES)) == bool(report.graphs)
    validations = (curves.validation(metric) if is_comparable else {}).items()
    return Row(
        label=label,
        run=str(run.folder),
        updates=updates,
        unfinished=_is_unfinished(run, updates, curves),
        seconds=seconds,
        cpu_seconds=cpu_seconds,
        checkpoint=Point(saved, *curves.seconds(saved), report[metric]),
        interval=report.intervals[metric],
        difference=difference,
        diagnostics=report.diagnostics,
        curve=[Point(at, *curves.seconds(at), score) for at, score in validations if at <= updates],
    )


def _saved_update(run: Run, checkpoint: str) -> int:
    return Checkpoint.load(run.checkpoint_path(checkpoint)).progress["step"]


def _is_unfinished(run: Run, updates: int, curves: Curves) -> bool:
    """False also if it cannot be told without a stranger's code, or the run's own data."""
    trainer = run.config["trainer"]
    patience = trainer.get("patience")
    if patience and curves.validation("since_best").get(updates, 0) >= patience:
        return False
    if trainer["steps"] is not None or not trainer["_target_"].startswith("rlcap.training."):
        return updates < (trainer["steps"] or 0)
    try:
        images = run.open_data().epoch_size
        return updates < build_trainer(trainer, "trainer").total_steps(images)
    except RlcapError:
        return False
