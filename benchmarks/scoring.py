"""Do `rlcap score` and pycocoevalcap agree? `run.py` has their times.

python benchmarks/scoring.py [--agreement REFERENCES RESULTS...] [--tokenizer]
"""

import argparse
import json
from pathlib import Path

from common import coco_annotations
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer
from suite.scripts.official_score import official_scores

import rlcap
from rlcap.text.tokenizer import tokenize


def compare_scores(results: Path, references: Path) -> None:
    ours = rlcap.score(results, references, metrics="cider,bleu,rouge").scores
    captions, truth = (json.loads(path.read_text()) for path in (results, references))
    theirs = official_scores(captions, truth["annotations"])
    gap = max(abs(ours[name] - value) for name, value in theirs.items())
    print(f"{results.stem}: the largest difference is {gap:.7f}", flush=True)


def compare_tokenizers() -> None:
    annotations = [a for s in ("train", "val") for a in coco_annotations(s)["annotations"]]
    official = PTBTokenizer().tokenize({i: [a] for i, a in enumerate(annotations)})
    equal = sum(tokenize(a["caption"]) == official[i][0].split() for i, a in enumerate(annotations))
    print(f"The tokenizers agree on {equal:,} of {len(annotations):,} COCO 2014 captions")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--agreement", type=Path, nargs="+", default=[], metavar="FILE")
    parser.add_argument("--tokenizer", action="store_true", help="compare the tokenizers")
    options = parser.parse_args()
    if len(options.agreement) < 2 and not options.tokenizer:
        parser.error("give --agreement REFERENCES RESULTS..., or --tokenizer")
    for results in options.agreement[1:]:
        compare_scores(results, options.agreement[0])
    if options.tokenizer:
        compare_tokenizers()


if __name__ == "__main__":
    main()
