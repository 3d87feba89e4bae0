"""VQA accuracy of answers that ignore the question.

python benchmarks/answer_baselines.py DATA
"""

import argparse
from collections import Counter

import rlcap
from rlcap.rewards.answers import VqaAccuracy


def commonest(words: list[str]) -> str:
    return Counter(words).most_common(1)[0][0] if words else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--split", default="test")
    options = parser.parse_args()
    data = rlcap.open_data(options.data).per_question()
    examples = [data.examples[index] for index in data.split(options.split)]
    usual = commonest(data.training_captions)
    baselines = {
        f"the most common answer ({usual!r})": [usual] * len(examples),
        "the image's most common OCR word": [
            commonest([token.word for token in one.ocr or ()]) for one in examples
        ],
    }
    for name, answers in baselines.items():
        score = VqaAccuracy().score(answers, [example.captions for example in examples])
        print(f"{score.value:.4f}  {name}")


if __name__ == "__main__":
    main()
