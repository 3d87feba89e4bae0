"""Five captions for automatic graphs, beside another run's five beams, from pixels alone.

    python benchmarks/diverse_captions.py ASG_RUN NIC_RUN [--predictor IMP_RUN]

The photographs and references are the first of a split of NIC_RUN's data.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import numpy as np

import rlcap
from rlcap.evaluation.diversity import DIVERSITY, diversity
from rlcap.evaluation.scorer import Scorer
from rlcap.graphs.matching import ConceptGraph, spice
from rlcap.graphs.parser import parse
from rlcap.rewards.frequencies import DocumentFrequencies
from rlcap.text.tokenizer import tokenize
from rlcap.training.run import Run

CAPTIONS = 5


def pooled_spice(captions: list[str], references: list[str]) -> float:
    graphs = (
        [t for text in own for t in parse(tokenize(text)).tuples()]
        for own in (captions, references)
    )
    return spice(*map(ConceptGraph, graphs))


def report(name: str, results: list[dict], references: list[list[str]]) -> None:
    by_image = defaultdict(list)
    for result in results:
        by_image[result["image"]].append(result["caption"])
    groups, scorer = list(by_image.values()), Scorer(references, ["cider"])
    owners = np.repeat(np.arange(len(groups)), list(map(len, groups)))
    candidates = scorer.corpus.candidates([text for own in groups for text in own], owners)
    frequencies = DocumentFrequencies(scorer.corpus)
    rows = (np.flatnonzero(owners == image) for image in range(len(groups)))
    varied = np.nanmean([diversity(candidates, frequencies, own) for own in rows], 0)
    figures = dict(zip(DIVERSITY, varied, strict=True)) | {
        "captions": len(owners) / len(groups),
        "CIDEr": scorer.score(candidates)["CIDEr"].value,
        "SPICE_fast of the first": np.mean(
            [*map(pooled_spice, (g[:1] for g in groups), references)]
        ),
        "pooled": np.mean([*map(pooled_spice, groups, references)]),
    }
    print(f"{name}: " + ", ".join(f"{key} {value:.3f}" for key, value in figures.items()))
    print("\n".join(f"    {text}" for text in groups[0]), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("asg_run")
    parser.add_argument("nic_run")
    parser.add_argument("--predictor")
    parser.add_argument("--split", default="test")
    parser.add_argument("--images", type=int, default=200)
    options = parser.parse_args()
    data = Run(options.nic_run).open_data()
    folder = json.loads(Path(data.source, "manifest.json").read_text(encoding="utf-8"))["images"]
    examples = [data.examples[index] for index in data.split(options.split)[: options.images]]
    files, references = [Path(folder, e.image) for e in examples], [e.captions for e in examples]
    graphs = rlcap.caption(options.asg_run, *files, diverse=CAPTIONS, predictor=options.predictor)
    report("automatic graphs", graphs, references)
    report("beams", rlcap.caption(options.nic_run, *files, n_best=CAPTIONS), references)


if __name__ == "__main__":
    main()
