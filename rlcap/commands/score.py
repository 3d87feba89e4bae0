"""`rlcap score`: any system's captions or answers against references. It does not import torch."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from rlcap.data.example import Example
from rlcap.data.results import Results, holds_answers, read_answers, read_results
from rlcap.data.sources import Reading, Sources, SourcesLike
from rlcap.errors import RlcapError, name_some
from rlcap.evaluation.diagnostics import diagnose
from rlcap.evaluation.report import Report
from rlcap.evaluation.scorer import Scorer, choose_metrics, score_answers
from rlcap.folders import PathLike
from rlcap.rewards.chair import LabelFiles, chair_scorer
from rlcap.rewards.metric import Score

logger = logging.getLogger(__name__)

_FEW_IMAGES = 500


def score(
    results: PathLike,
    references: SourcesLike,
    *,
    metrics: str | Sequence[str] | None = None,
    corpus: SourcesLike | None = None,
    against: PathLike | None = None,
    official: bool = False,
    objects: LabelFiles | None = None,
    synonyms: PathLike | None = None,
    **reading: Any,
) -> Report:
    """Score a COCO results file against caption files or a prepared data set.

    `corpus`, more of either, supplies CIDEr's document frequencies. `against` is a second
    results file for the same images, to compare with in a paired test. `official` runs
    pycocoevalcap instead of rlcap's metrics. `objects`, one or more files of object labels, adds
    CHAIR, and `synonyms` gives further names for those labels.
    """
    if official and (corpus or against or objects):
        raise RlcapError("--official cannot be combined with --corpus, --against or --objects")
    if synonyms is not None and objects is None:
        raise RlcapError("--synonyms gives names for object labels, so it needs --objects")
    sources = Sources(references, how := Reading(**reading))
    examples, given = _read_examples(sources), Results(Path(results).expanduser(), how.encoding)
    other = None if against is None else Results(Path(against).expanduser(), how.encoding)
    asked = any(example.questions for example in examples)
    if asked and (not examples[0].captions or holds_answers(given)):
        if official or corpus or objects:
            raise RlcapError("--official, --corpus and --objects are for captions, not answers")
        return _score_answers(given, examples, metrics, other)
    if not examples[0].captions:
        raise RlcapError(f"{sources} has no captions to score against; give a caption file")
    by_index = read_results(given, examples)
    if missing := [str(e.image_id) for i, e in enumerate(examples) if i not in by_index]:
        logger.warning(
            f"{len(missing):,} of the {len(examples):,} images in {sources} have no result "
            f"and are not scored: {name_some(missing)}"
        )
    image_ids = [examples[index].image_id for index in by_index]
    truth = [examples[index].captions for index in by_index]
    captions, chosen = list(by_index.values()), choose_metrics(metrics, truth)
    if "cider" in chosen and corpus is None:
        _check_frequencies(len(by_index))

    if official:
        from rlcap.evaluation.official import official_report

        report = official_report(
            image_ids, captions, truth, chosen, spice_is_optional=metrics is None
        )
    else:
        rival = None if other is None else _read_rival(other, examples, by_index)
        if corpus is None:
            scorer = Scorer(truth, chosen)
        else:
            scorer = Scorer(truth, chosen, *_read_documents(Sources(corpus, how)))
        scored = [examples[index] for index in by_index]
        chair = None if objects is None else chair_scorer(scored, objects, synonyms)

        def scores(texts: list[str]) -> dict[str, Score]:
            return scorer(texts) | (chair(texts) if chair else {})

        report = Report.of(image_ids, captions, scores(captions), scores(rival) if rival else None)
    report.diagnostics = diagnose(captions, references=truth)
    return report


def _score_answers(
    results: Results,
    examples: Sequence[Example],
    metrics: str | Sequence[str] | None,
    against: Results | None,
) -> Report:
    chosen = choose_metrics(metrics, for_answers=True)
    image_ids, questions = zip(
        *((e.image_id, q) for e in examples for q in e.questions), strict=True
    )
    given = read_answers(results, questions)
    if missing := [str(one.id) for index, one in enumerate(questions) if index not in given]:
        logger.warning(
            f"{len(missing):,} of the {len(questions):,} questions have no answer and are not "
            f"scored: {name_some(missing)}"
        )
    scores = partial(score_answers, [questions[index].answers for index in given], chosen)
    answers, rival = list(given.values()), None
    if against is not None:
        if (other := read_answers(against, questions)).keys() != given.keys():
            raise RlcapError("a paired test needs the same questions in both files")
        rival = scores([other[index] for index in given])
    report = Report.of([image_ids[index] for index in given], answers, scores(answers), rival)
    report.questions = [questions[index].id for index in given]
    return report


def _read_examples(sources: Sources) -> Sequence[Example]:
    if not (prepared := [path for path in sources.paths if (path / "manifest.json").is_file()]):
        return sources.examples()
    if len(sources.paths) > 1:
        raise RlcapError(f"{prepared[0]} is a prepared data set; give it alone")
    from rlcap.data.store import open_data

    return open_data(prepared[0]).examples


def _read_documents(corpus: Sources) -> tuple[list[list[str]], str]:
    """The training split of a corpus that has one, and otherwise all of it; and its name."""
    examples = _read_examples(corpus)
    if not examples[0].captions:
        raise RlcapError(f"--corpus {corpus} has no captions; give a caption file")
    documents = [example for example in examples if example.split == "train"] or examples
    return [one.captions for one in documents], "+".join(path.name for path in corpus.paths)


def _read_rival(other: Results, examples: Sequence[Example], results: dict[int, str]) -> list[str]:
    rival = read_results(other, examples)
    if odd := [str(examples[index].image_id) for index in sorted(rival.keys() ^ results.keys())]:
        raise RlcapError(
            f"a paired test needs the same images in both files, but only one has {name_some(odd)}"
        )
    return [rival[index] for index in results]


def _check_frequencies(images: int) -> None:
    advice = "give --corpus, a caption file or prepared data set, to take them from"
    if images == 1:
        raise RlcapError(
            f"with document frequencies from one image, CIDEr is always 0; {advice}, "
            "or leave cider out of --metrics"
        )
    if images < _FEW_IMAGES:
        logger.warning(
            f"CIDEr's document frequencies come from only {images} images, as in pycocoevalcap. "
            f"The figure ranks systems on these images, but compares with no other; {advice}."
        )
