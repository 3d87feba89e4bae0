"""`rlcap evaluate`: a run's scores on one split."""

from collections.abc import Sequence
from dataclasses import replace

from rlcap.commands.opening import EnsembleLike, as_one, load_policies, open_runs
from rlcap.data.dataset import Dataset
from rlcap.data.store import DataLike
from rlcap.decoding.decoder import Decoder
from rlcap.errors import RlcapError, require_range
from rlcap.evaluation import likelihood
from rlcap.evaluation.diagnostics import diagnose
from rlcap.evaluation.report import Report
from rlcap.evaluation.scorer import choose_metrics
from rlcap.folders import PathLike
from rlcap.hardware import Hardware
from rlcap.rewards.chair import LabelFiles, chair_scorer
from rlcap.rewards.episodes import spell
from rlcap.training.graph_learner import report_coverage
from rlcap.training.graph_run import GraphRun
from rlcap.training.graph_validation import measure_recalls
from rlcap.training.job import PolicyLike
from rlcap.training.run import Run
from rlcap.training.validation import scorer_of
from rlcap.vision.detector import Detector, DetectorLike


def evaluate(
    run: PathLike,
    *,
    ensemble: EnsembleLike = None,
    policy: PolicyLike | None = None,
    split: str = "test",
    data: DataLike = None,
    per_graph: bool = False,
    beam: int | None = None,
    length_penalty: float = 0.0,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int = 0,
    metrics: str | Sequence[str] | None = None,
    objects: LabelFiles | None = None,
    synonyms: PathLike | None = None,
    perplexity: bool = False,
    ranking: int | None = None,
    detector: DetectorLike | None = None,
    checkpoint: str = "best",
    device: str = "auto",
    precision: str = "auto",
) -> Report:
    """Caption every image of a split of the run's data, or of `data`, and score the captions.

    With `per_graph`, which a graph policy implies, each graph gets a caption, and that is
    scored against the graph and its own reference. `ranking` is a number of images, among
    which to rank captions for an image and images for a caption. `objects` are labels, for CHAIR.
    A run of IMP gets its recalls, and with a `detector` those of SGGen too.
    """
    hardware = Hardware.choose(device, precision)
    decoder = Decoder(
        beam=beam,
        length_penalty=length_penalty,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        seed=seed,
    )
    runs = open_runs(run, ensemble, policy)
    if isinstance(runs[0], GraphRun):
        if decoder not in (Decoder(), Decoder(beam=1)) or any(
            [per_graph, metrics, objects, synonyms, perplexity, ranking]
        ):
            raise RlcapError(f"{run} predicts scene graphs, so it takes no option for captions")
        return _recalls(runs[0], data, split, detector, checkpoint, hardware)
    if detector:
        raise RlcapError("--detector is for a run that predicts scene graphs")
    require_range("--ranking", 2 if ranking is None else ranking, 2, whole=True)
    policies = load_policies(runs, checkpoint, hardware.device)
    if ranking and per_graph and not any(one.needs_graphs for one in policies):
        raise RlcapError("with --per-graph, an image would be ranked against itself; leave it out")
    datasets = [one.open_data(data) for one in runs]
    answers, training = bool(datasets[0].features.questions), None
    if not answers and datasets[0].fingerprint == runs[0].data_fingerprint:
        training = datasets[0].training_words
    if per_graph or any(one.needs_graphs for one in policies):
        datasets = [one.per_graph("--per-graph") for one in datasets]
    _require_same_examples(runs, datasets)
    dataset, model = datasets[0], as_one(policies, [one.features for one in datasets])
    examples = dataset.split(split)
    if metrics or perplexity or ranking:
        dataset.require_captions("that score", "--output writes the policy's own")
    if answers and objects:
        raise RlcapError(f"--objects is for captions, and {run} answers questions")
    if ranking and policies[0].reads_text:
        raise RlcapError("--ranking cannot move a caption that copies words to another image")
    scored = [dataset.examples[index] for index in examples.tolist()]
    references = [example.captions for example in scored]
    scorers = [scorer_of(dataset, examples, choose_metrics(metrics, references, answers))]
    if objects or synonyms:
        scorers.append(chair_scorer(scored, objects, synonyms))
    actions, _ = decoder(model, dataset.features, examples, runs[0].max_length, hardware)
    captions = spell(model.vocabulary, actions[:, 0], dataset.features, examples)

    scores = {name: score for scorer in scorers for name, score in scorer(captions).items()}
    ranks = {}
    with hardware.autocast():
        if perplexity:
            scores["perplexity"] = likelihood.perplexity(model, dataset, examples)
        if ranking:
            ranks = likelihood.ranking(model, dataset, examples[:ranking])
    report = Report.of([example.image_id for example in scored], captions, scores)
    report.scores |= ranks
    report.signatures |= dict.fromkeys(ranks, f"ranking|examples:{len(examples[:ranking])}")
    if table := dataset.features.graphs:
        report.graphs = [table.entries[index].caption for index in examples.tolist()]
    if answers:
        report.questions = [example.questions[0].id for example in scored]
    else:
        report.diagnostics = diagnose(captions, training, references)
    return report


def _recalls(
    run: GraphRun,
    data: DataLike,
    split: str,
    detector: DetectorLike | None,
    checkpoint: str,
    hardware: Hardware,
) -> Report:
    model, dataset = run.load_model(checkpoint).to(hardware.device), run.open_data(data)
    examples, detect = dataset.split(split), Detector(detector, hardware) if detector else None
    report_coverage(model.labels, dataset.scenes_of(examples))
    scores, per_predicate, texts = measure_recalls(model, dataset, examples, hardware, detect)
    if detect:
        detect.report()
    image_ids = [dataset.examples[index].image_id for index in examples.tolist()]
    return replace(Report.of(image_ids, texts, scores), per_predicate=per_predicate)


def _require_same_examples(runs: Sequence[Run], datasets: Sequence[Dataset]) -> None:
    """The members of an ensemble may differ in their features, but not in their images."""
    for run, dataset in zip(runs[1:], datasets[1:], strict=True):
        ours, theirs = ([(e.image_id, e.split) for e in d.examples] for d in (datasets[0], dataset))
        if ours != theirs:
            raise RlcapError(
                f"the data of {runs[0].folder} and of {run.folder} differ in their images or "
                "splits; give --data to run the ensemble on one data set"
            )
