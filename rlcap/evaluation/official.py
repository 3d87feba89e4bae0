"""Scores from pycocoevalcap itself, for `--official`."""

import logging
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib.resources import files
from subprocess import CalledProcessError
from typing import Any
from unittest.mock import patch

from rlcap.errors import RlcapError
from rlcap.evaluation.report import Report
from rlcap.rewards.meteor import JAVA_ADVICE, JAVA_LOCALE, has_java
from rlcap.text.language import References, require_english

logger = logging.getLogger(__name__)

_CORENLP = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")


def official_report(
    image_ids: Sequence[int | str],
    captions: Sequence[str],
    references: References,
    metrics: Sequence[str],
    *,
    spice_is_optional: bool,
) -> Report:
    require_english("the tokenizer of --official", references)
    if not has_java():
        raise RlcapError(f"--official needs Java: {JAVA_ADVICE}")
    library = files("pycocoevalcap.spice") / "lib"
    # Building its Spice without these files would download them.
    if "spice" in metrics and not all((library / name).is_file() for name in _CORENLP):
        problem = f"the official SPICE needs {' and '.join(_CORENLP)} in {library}"
        if not spice_is_optional:
            raise RlcapError(problem)
        logger.info(f"SPICE is left out: {problem}.")
        metrics = [name for name in metrics if name != "spice"]

    report = Report(image_ids, captions, {}, {}, {})
    options = " ".join([os.environ.get("JAVA_TOOL_OPTIONS", ""), *JAVA_LOCALE])
    # It prints as it goes, which would spoil --json.
    with redirect_stdout(sys.stderr), patch.dict(os.environ, JAVA_TOOL_OPTIONS=options):
        try:
            truth, results = _tokenize(references), _tokenize([[text] for text in captions])
            for metric in metrics:
                for name, value, per_image in _compute(metric, truth, results):
                    report.scores[name] = float(value)
                    report.per_image[name] = [float(score) for score in per_image]
                    report.signatures[name] = "pycocoevalcap"
        except (OSError, ValueError, CalledProcessError) as error:
            raise RlcapError(f"pycocoevalcap failed: {error}") from error
    return report


def _tokenize(texts: References) -> dict[int, list[str]]:
    from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

    # Any kind of line break in a caption would shift all later captions to other images.
    records = {
        index: [{"caption": " ".join(text.split())} for text in group]
        for index, group in enumerate(texts)
    }
    tokenized = PTBTokenizer().tokenize(records)
    if sum(map(len, tokenized.values())) != sum(map(len, texts)):
        raise ValueError("its tokenizer did not return every caption")
    return tokenized


def _compute(metric: str, truth: Any, results: Any) -> list[tuple[str, float, Sequence[float]]]:
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider
    from pycocoevalcap.meteor.meteor import Meteor
    from pycocoevalcap.rouge.rouge import Rouge
    from pycocoevalcap.spice.spice import Spice

    if metric == "bleu":
        values, per_image = Bleu(4).compute_score(truth, results, verbose=0)
        return [(f"Bleu_{n + 1}", values[n], per_image[n]) for n in range(4)]
    if metric == "spice":
        value, per_image = Spice().compute_score(truth, results)
        return [("SPICE", value, [categories["All"]["f"] for categories in per_image])]
    name, scorer = {
        "rouge": ("ROUGE_L", Rouge),
        "cider": ("CIDEr", Cider),
        "meteor": ("METEOR", Meteor),
    }[metric]
    value, per_image = scorer().compute_score(truth, results)
    return [(name, value, per_image)]
