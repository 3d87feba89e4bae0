"""Time `rlcap score` and pycocoevalcap as whole processes, and compare their figures.

    python benchmarks/scoring.py [--images 1000 40000] [--agreement REFERENCES RESULTS...]

The timed input is COCO 2014: each image's last human caption against its others.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from common import captions_by_image, coco_annotations, race
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from rlcap.text.tokenizer import tokenize

# Only what these three metrics need, so that its time owes nothing to rlcap.
PYCOCOEVALCAP = """
import json, sys
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

results = {result["image_id"]: [result] for result in json.load(open(sys.argv[1]))}
truth = {image: [] for image in results}
for annotation in json.load(open(sys.argv[2]))["annotations"]:
    truth[annotation["image_id"]].append(annotation)
both = PTBTokenizer().tokenize(truth), PTBTokenizer().tokenize(results)
scores = {f"Bleu_{n}": v for n, v in enumerate(Bleu(4).compute_score(*both, verbose=0)[0], 1)}
scores |= {"ROUGE_L": Rouge().compute_score(*both)[0], "CIDEr": Cider().compute_score(*both)[0]}
print(json.dumps(scores))
"""


def compare(label: str, results: Path, references: Path, rounds: int) -> None:
    ours = ["-m", "rlcap", "score", "--metrics", "cider,bleu,rouge", "--json"]
    scores = {}

    def run(name: str, arguments: list[str]) -> None:
        command = [sys.executable, *arguments, str(results), str(references)]
        scores[name] = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)

    rivals = {
        "rlcap": lambda _: run("rlcap", ours),
        "pycocoevalcap": lambda _: run("pycocoevalcap", ["-c", PYCOCOEVALCAP]),
    }
    seconds = race(rivals, rounds, warm_up=False)
    gap = max(abs(scores["rlcap"][name] - value) for name, value in scores["pycocoevalcap"].items())
    fast, slow = seconds["rlcap"], seconds["pycocoevalcap"]
    print(
        f"{label:16} rlcap {fast:5.2f} s  pycocoevalcap {slow:5.2f} s  {slow / fast:.1f}x  "
        f"largest difference {gap:.7f}",
        flush=True,
    )


def compare_on_humans(images: int, rounds: int) -> None:
    captions = list(captions_by_image(coco_annotations("val")).items())[:images]
    results = [{"image_id": image, "caption": texts[-1]} for image, texts in captions]
    truth = [{"image_id": i, "caption": text} for i, texts in captions for text in texts[:-1]]
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "results.json"), Path(folder, "references.json")
        for path, value in zip(paths, (results, {"annotations": truth}), strict=True):
            path.write_text(json.dumps(value))
        compare(f"{len(captions):,} images", *paths, rounds)


def compare_tokenizers() -> None:
    annotations = [a for s in ("train", "val") for a in coco_annotations(s)["annotations"]]
    official = PTBTokenizer().tokenize({i: [a] for i, a in enumerate(annotations)})
    equal = sum(tokenize(a["caption"]) == official[i][0].split() for i, a in enumerate(annotations))
    print(f"The tokenizers agree on {equal:,} of {len(annotations):,} COCO 2014 captions")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--images", type=int, nargs="*", default=[1000, 40_000])
    parser.add_argument("--agreement", type=Path, nargs="+", default=[], metavar="FILE")
    parser.add_argument("--tokenizer", action="store_true", help="compare the tokenizers too")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for images in options.images:
        compare_on_humans(images, options.rounds)
    for results in options.agreement[1:]:
        compare(results.stem, results, options.agreement[0], 1)
    if options.tokenizer:
        compare_tokenizers()


if __name__ == "__main__":
    main()
