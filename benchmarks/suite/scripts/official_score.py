"""pycocoevalcap's BLEU, ROUGE-L and CIDEr from raw text, as JSON: RESULTS REFERENCES"""

import json
import sys
from pathlib import Path

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer


def official_scores(results: list[dict], annotations: list[dict]) -> dict[str, float]:
    candidates = {result["image_id"]: [result] for result in results}
    truth = {image: [] for image in candidates}
    for annotation in annotations:
        truth[annotation["image_id"]].append(annotation)
    both = PTBTokenizer().tokenize(truth), PTBTokenizer().tokenize(candidates)
    scores = {f"Bleu_{n}": v for n, v in enumerate(Bleu(4).compute_score(*both, verbose=0)[0], 1)}
    return scores | {
        "ROUGE_L": Rouge().compute_score(*both)[0],
        "CIDEr": Cider().compute_score(*both)[0],
    }


if __name__ == "__main__":
    results, references = (json.loads(Path(name).read_text()) for name in sys.argv[1:])
    print(json.dumps(official_scores(results, references["annotations"])))
