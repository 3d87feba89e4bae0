"""Several metrics over one set of images."""

import logging
import pkgutil
from collections.abc import Sequence

from rlcap.defaults import ANSWER_METRICS, METRICS
from rlcap.errors import RlcapError
from rlcap.rewards.corpus import Candidates, Corpus
from rlcap.rewards.meteor import JAVA_ADVICE, has_java
from rlcap.rewards.metric import Metric, Score
from rlcap.text.language import References, is_english

logger = logging.getLogger(__name__)

_ENGLISH_ONLY = ("meteor", "spice")


def choose_metrics(
    metrics: str | Sequence[str] | None, references: References = (), for_answers: bool = False
) -> list[str]:
    """Check the names asked for. By default, take all that can run here on these references."""
    known = ANSWER_METRICS if for_answers else METRICS
    if metrics is None:
        if not for_answers and not is_english(references):
            logger.info(
                "METEOR, SPICE_fast and bad_endings are left out, since they know only English "
                "and the references are in another language."
            )
            return [name for name in METRICS if name not in _ENGLISH_ONLY]
        if for_answers or has_java():
            return list(known)
        logger.info(f"METEOR is left out, since it needs Java: {JAVA_ADVICE}.")
        return [name for name in METRICS if name != "meteor"]
    asked = metrics.split(",") if isinstance(metrics, str) else metrics
    names = [name.strip().lower() for name in asked]
    for name in names or [""]:
        if name not in known:
            kind = "answers" if for_answers else "captions"
            raise RlcapError(
                f"there is no metric {name!r} for {kind}; choose from {', '.join(known)}"
            )
    return [name for name in known if name in names]


def score_answers(
    references: References, metrics: Sequence[str], answers: Sequence[str]
) -> dict[str, Score]:
    built = (pkgutil.resolve_name(ANSWER_METRICS[name])() for name in metrics)
    return {metric.name: metric.score(answers, references) for metric in built}


class Scorer:
    """Scores one caption an image as pycocoevalcap does: whole words, and no end token."""

    def __init__(
        self,
        references: References,
        metrics: Sequence[str],
        documents: References | None = None,
        documents_name: str = "corpus",
    ) -> None:
        """CIDEr's frequencies come from `documents`, or else from the `references`."""
        if documents is None:
            self.corpus = Corpus(references)
        else:
            self.corpus = Corpus(
                [*references, *documents],
                documents=range(len(references), len(references) + len(documents)),
                documents_name=documents_name,
            )
        # Each is imported only if asked for: the SPICE parser takes a moment to load.
        self._metrics: list[Metric] = [
            pkgutil.resolve_name(METRICS[name])(self.corpus) for name in metrics
        ]

    def __call__(self, captions: Sequence[str]) -> dict[str, Score]:
        return self.score(self.corpus.candidates(captions))

    def score(self, candidates: Candidates) -> dict[str, Score]:
        return {
            name: score
            for metric in self._metrics
            for name, score in metric.scores(candidates).items()
        }
