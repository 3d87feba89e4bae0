"""Count structure errors with spaCy, as a check on rlcap's parser, which is also the reward.

    rlcap evaluate RUN --per-graph --output results.json
    python benchmarks/structure_errors.py DATA results.json [other_results.json ...]

It needs spaCy and its en_core_web_sm model, and not rlcap.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import spacy
from spacy.tokens import Doc

NOUNS = ("NOUN", "PROPN")
MODIFIERS = ("amod", "compound", "nummod", "acomp", "nmod")
OBJECTS_OF = ("pobj", "dobj", "dative", "poss")


def count_parts(caption: Doc) -> tuple[int, int, int]:
    """Nouns; their modifiers and verbs with no object; and nouns that something governs."""

    def role(word: spacy.tokens.Token) -> str:
        return role(word.head) if word.dep_ == "conj" else word.dep_

    def is_attribute(word: spacy.tokens.Token) -> bool:
        if role(word) in MODIFIERS:
            return True
        reached = [*word.children, *(far for near in word.children for far in near.children)]
        return word.pos_ == "VERB" and not any(other.dep_ in OBJECTS_OF for other in reached)

    nouns = [word for word in caption if word.pos_ in NOUNS and role(word) not in MODIFIERS]
    related = sum(role(noun) in OBJECTS_OF for noun in nouns)
    return len(nouns), sum(map(is_attribute, caption)), related


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="a prepared data set")
    parser.add_argument("results", type=Path, nargs="+")
    options = parser.parse_args()
    nlp = spacy.load("en_core_web_sm", exclude=["ner", "lemmatizer"])
    records = map(json.loads, (options.data / "examples.jsonl").open(encoding="utf-8"))
    references = {record["image_id"]: record["captions"] for record in records}
    known: dict[str, tuple[int, int, int]] = {}

    def count(captions: list[str]) -> np.ndarray:
        texts = [caption.lower().rstrip(" .") for caption in captions]
        new = sorted(set(texts) - known.keys())
        known.update(zip(new, map(count_parts, nlp.pipe(new)), strict=True))
        return np.array([known[text] for text in texts])

    print("objects attributes relations    sum")
    for path in options.results:
        results = json.loads(path.read_text(encoding="utf-8"))
        wanted = count([references[one["image_id"]][one["graph"]] for one in results])
        errors = np.abs(count([one["caption"] for one in results]) - wanted).mean(0)
        print("{:7.3f} {:10.3f} {:9.3f} {:6.3f}".format(*errors, errors.sum()), path)


if __name__ == "__main__":
    main()
