"""`rlcap evaluate`: a run's scores on one split."""

from collections.abc import Sequence

from rlcap.data.store import DataLike
from rlcap.decoding.search import decode
from rlcap.evaluation.diagnostics import diagnose, normal_forms
from rlcap.evaluation.report import Report
from rlcap.evaluation.scorer import choose_metrics
from rlcap.folders import PathLike
from rlcap.hardware import Hardware
from rlcap.rewards.episodes import spell
from rlcap.training.run import Run
from rlcap.training.validation import split_scorer


def evaluate(
    run: PathLike,
    *,
    split: str = "test",
    data: DataLike = None,
    per_graph: bool = False,
    beam: int = 1,
    metrics: str | Sequence[str] | None = None,
    checkpoint: str = "best",
    device: str = "auto",
    precision: str = "auto",
) -> Report:
    """Caption every image of a split of the run's data, or of `data`, and score the captions.

    With `per_graph`, which a graph policy implies, each graph gets a caption, and that is
    scored against the graph and its own reference.
    """
    opened, hardware = Run(run), Hardware.choose(device, precision)
    policy = opened.load_policy(checkpoint).to(hardware.device)
    dataset = opened.open_data(data)
    training = None
    if dataset.fingerprint == opened.data_fingerprint:
        training = normal_forms(dataset.training_captions)
    if per_graph:
        dataset = dataset.per_graph("--per-graph")
    examples = dataset.split(split)
    scorer = split_scorer(dataset, split, choose_metrics(metrics))
    actions = decode(policy, dataset.features, examples, opened.max_length, hardware, beam)
    captions = spell(opened.vocabulary, actions)

    image_ids = [dataset.examples[index].image_id for index in examples.tolist()]
    report = Report.of(image_ids, captions, scorer(captions))
    if table := dataset.features.graphs:
        report.graphs = [table.entries[index].caption for index in examples.tolist()]
    report.diagnostics = diagnose(captions, training)
    return report
