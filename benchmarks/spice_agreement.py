"""Measure how closely SPICE_fast agrees with the official SPICE 1.0, and how fast it is.

    python benchmarks/spice_agreement.py FOLDER

FOLDER holds the official outputs: coco_tuples.jsonl, coco_scores.jsonl and
flickr8k_expert_scores.jsonl. The parser is judged on the half of the images set aside from it.
"""

import argparse
import hashlib
import json
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import kendalltau

from rlcap.graphs.matching import ConceptGraph, spice
from rlcap.graphs.parser import parse
from rlcap.text.tokenizer import tokenize

Row = dict[str, Any]
Tuples = Sequence[Sequence[str]]


class OfficialOutputs:
    """The official parser's tuples and the official scores, split by image."""

    def __init__(self, folder: Path) -> None:
        def read(name: str) -> list[Row]:
            lines = (folder / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
            return [json.loads(line) for line in lines]

        self.tuples = {row["caption"]: row["tuples"] for row in read("coco_tuples")}
        self.coco = read("coco_scores")
        self.flickr8k = [{**row, "set": "Flickr8k"} for row in read("flickr8k_expert_scores")]
        self.set_aside = [
            row
            for row in self.coco + self.flickr8k
            if hashlib.sha256(str(row["image_id"]).encode()).digest()[0] % 2
        ]

    def training_tuples(self) -> dict[str, Tuples]:
        """The captions that occur in no set-aside row. Machine captions recur across images."""
        barred = {tuple(tokenize(caption)) for caption in captions_of(self.set_aside)}
        return {
            caption: tuples
            for caption, tuples in self.tuples.items()
            if tuple(tokenize(caption)) not in barred
        }


def captions_of(rows: Iterable[Row]) -> list[str]:
    return sorted({text for row in rows for text in (row["candidate"], *row["references"])})


@cache
def our_tuples(caption: str) -> Tuples:
    return parse(tokenize(caption)).tuples()


def score_rows(rows: list[Row], tuples_of: Callable[[str], Tuples]) -> np.ndarray:
    def graph(captions: list[str]) -> ConceptGraph:
        return ConceptGraph(parts for caption in captions for parts in tuples_of(caption))

    return np.array([spice(graph([row["candidate"]]), graph(row["references"])) for row in rows])


def report_matcher(official: OfficialOutputs) -> None:
    scores = score_rows(official.coco, official.tuples.__getitem__)
    equal = np.isclose(scores, [row["spice"] for row in official.coco], rtol=0, atol=1e-9)
    print(f"Matcher on official tuples: {equal.sum():,} of {len(equal):,} ({equal.mean():.2%})")


def report_scores(official: OfficialOutputs) -> None:
    print(f"{'Set aside':<10} {'rows':>5} {'Pearson':>8} {'mean':>7} {'official':>9}")
    for name in ("fakecap", "human", "retrieved", "Flickr8k"):
        rows = [row for row in official.set_aside if row["set"] == name]
        ours, theirs = score_rows(rows, our_tuples), np.array([row["spice"] for row in rows])
        pearson = np.corrcoef(ours, theirs)[0, 1]
        print(
            f"{name:<10} {len(rows):>5} {pearson:>8.3f} {ours.mean():>7.4f} {theirs.mean():>9.4f}"
        )

    rows = [row for row in official.set_aside if "ratings" in row]
    ratings = np.ravel([row["ratings"] for row in rows])
    our_tau, their_tau = (
        kendalltau(np.repeat(scores, 3), ratings, variant="c").statistic
        for scores in (score_rows(rows, our_tuples), [row["spice"] for row in rows])
    )
    print(f"Kendall's tau-c with the experts: {our_tau:.3f} (official {their_tau:.3f})")


def report_tuples(official: OfficialOutputs) -> None:
    """F1 of exact strings, pooled over captions. As in scoring, a tuple's ends are objects."""
    captions = captions_of(row for row in official.set_aside if row["set"] != "Flickr8k")
    ours = {(text, *parts) for text in captions for parts in our_tuples(text)}
    emitted = {(text, *parts) for text in captions for parts in official.tuples[text]}
    theirs = emitted | {(text, name) for text, *parts in emitted for name in parts[::2]}

    def f1(wanted: set[tuple[str, ...]], *lengths: int) -> str:
        sides = (ours & wanted, ours, wanted)
        both, said, due = (sum(len(one) - 1 in lengths for one in side) for side in sides)
        return f"{2 * both / (said + due):.3f}"

    print(
        f"Tuple F1 on {len(captions):,} captions: {f1(theirs, 1, 2, 3)} (objects {f1(theirs, 1)},"
        f" attributes {f1(theirs, 2)}, relations {f1(theirs, 3)});"
        f" {f1(emitted, 1, 2, 3)} against the official tuples as emitted"
    )


def report_speed(official: OfficialOutputs) -> None:
    """Process CPU time of a single pass over distinct captions, tokenised beforehand."""
    start = time.process_time()
    ConceptGraph(parse(["a", "dog"]).tuples())
    print(f"Loading the lexicon, weights and WordNet: {time.process_time() - start:.2f} s")

    captions = [tokenize(caption) for caption in official.tuples]
    images = [
        [*map(tokenize, row["references"])] for row in official.coco if row["set"] == "fakecap"
    ]

    def graph(texts: list[list[str]]) -> ConceptGraph:
        return ConceptGraph(parts for words in texts for parts in parse(words).tuples())

    def milliseconds_each(work: Callable[[Any], object], items: Sequence[Any]) -> float:
        start = time.process_time()
        for item in items:
            work(item)
        return 1000 * (time.process_time() - start) / len(items)

    print(f"Parser: {1000 / milliseconds_each(parse, captions):,.0f} captions a second")
    print(f"Parsing and merging five references: {milliseconds_each(graph, images):.2f} ms")
    reference = graph(images[0])
    reward = milliseconds_each(lambda words: spice(graph([words]), reference), captions)
    print(f"Parsing, merging and scoring a candidate: {reward:.3f} ms")


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    arguments.add_argument("folder", type=Path, help="the folder of official SPICE outputs")
    official = OfficialOutputs(arguments.parse_args().folder)
    report_speed(official)  # First, while no word has been looked up yet.
    report_matcher(official)
    report_scores(official)
    report_tuples(official)


if __name__ == "__main__":
    main()
