"""`rlcap evaluate`: a run's scores on one split."""

from collections.abc import Sequence

from rlcap.data.store import DataLike, open_data
from rlcap.decoding.search import decode
from rlcap.errors import RlcapError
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
    beam: int = 1,
    metrics: str | Sequence[str] | None = None,
    checkpoint: str = "best",
    device: str = "auto",
    precision: str = "auto",
) -> Report:
    """Caption every image of a split of the run's data, or of `data`, and score the captions."""
    opened, hardware = Run(run), Hardware.choose(device, precision)
    policy = opened.load_policy(checkpoint).to(hardware.device)
    dataset = open_data(opened.data if data is None else data)
    is_own_data = dataset.fingerprint == opened.data_fingerprint
    if data is None and not is_own_data:
        raise RlcapError(
            f"the data {dataset.source} has changed since {run} was trained on it; "
            "to evaluate on it all the same, name it with --data"
        )
    opened.check_fits(dataset)
    examples = dataset.split(split)
    scorer = split_scorer(dataset, split, choose_metrics(metrics))
    actions = decode(policy, dataset.features, examples, opened.max_length, hardware, beam)
    captions = spell(opened.vocabulary, actions)

    image_ids = [dataset.examples[index].image_id for index in examples.tolist()]
    report = Report.of(image_ids, captions, scorer(captions))
    training = normal_forms(dataset.training_captions) if is_own_data else None
    report.diagnostics = diagnose(captions, training)
    return report
