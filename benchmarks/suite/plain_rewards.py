"""What the rewards are timed against: pycocoevalcap, or plain Python that keeps nothing."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import torch
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from rapidfuzz.distance.Levenshtein import normalized_similarity

from rlcap.data.dataset import Dataset
from rlcap.data.example import Example
from rlcap.graphs.coverage import coverage
from rlcap.graphs.matching import ConceptGraph, spice
from rlcap.graphs.parser import parse, parse_literally
from rlcap.rewards.answers import normalize_answer
from rlcap.rewards.object_names import COCO, ObjectNames
from rlcap.text.tokenizer import tokenize

SIGLIP = "google/siglip-base-patch16-224"

Scorer = Callable[[list[str], list[int]], object]
"""Takes captions, and the example of each."""


def build(name: str, data: Dataset, met: Collection[int], device: torch.device) -> Scorer:
    """`met` has every example that it will be asked about."""
    if official := {"bleu": Bleu, "rouge": Rouge, "meteor": Meteor}.get(name):
        return _official(official(), data, met)
    if name == "similarity":
        return _similarity(data, device)
    by_example = {"spice": _spice, "graph": _graph, "vqa": _vqa, "anls": _anls}
    judge = partial(_chair, ObjectNames(COCO, {})) if name == "chair" else by_example[name]

    def score(captions: list[str], examples: list[int]) -> list[float]:
        """An example's references are read once a call."""
        judges = {index: judge(data.examples[index]) for index in set(examples)}
        return [judges[index](caption) for caption, index in zip(captions, examples, strict=True)]

    return score


def _official(metric: Any, data: Dataset, met: Collection[int]) -> Scorer:
    references = {n: [" ".join(tokenize(text)) for text in data.examples[n].captions] for n in met}

    def score(captions: list[str], examples: list[int]) -> object:
        truth = {row: references[index] for row, index in enumerate(examples)}
        return metric.compute_score(truth, {row: [text] for row, text in enumerate(captions)})

    return score


def _spice(example: Example) -> Callable[[str], float]:
    wanted = ConceptGraph([t for text in example.captions for t in parse(tokenize(text)).tuples()])
    return lambda caption: spice(ConceptGraph(parse(caption.split()).tuples()), wanted)


def _graph(example: Example) -> Callable[[str], float]:
    return lambda text: coverage(words := text.split(), parse_literally(words), example.graphs[0])


def _vqa(example: Example) -> Callable[[str], float]:
    normalize = normalize_answer.__wrapped__
    answers = list(map(normalize, example.captions))

    def accuracy(caption: str) -> float:
        ours = normalize(caption)
        agreeing = answers.count(ours)
        return sum(min((agreeing - (one == ours)) / 3, 1) for one in answers) / len(answers)

    return accuracy


def _anls(example: Example) -> Callable[[str], float]:
    answers = [answer.lower().strip() for answer in example.captions]

    def similarity(caption: str) -> float:
        best = max(normalized_similarity(caption, answer) for answer in answers)
        return best if best >= 0.5 else 0.0

    return similarity


def _chair(names: ObjectNames, example: Example) -> Callable[[str], float]:
    present = set(example.columns["objects"]).union(*map(names, example.captions))
    return lambda caption: -sum(label not in present for label in names(caption))


def _similarity(data: Dataset, device: torch.device) -> Scorer:
    import transformers

    model = transformers.AutoModel.from_pretrained(SIGLIP).to(device)
    processor = transformers.AutoProcessor.from_pretrained(SIGLIP)

    @torch.no_grad()
    def score(captions: list[str], examples: list[int]) -> object:
        images = [data.open_image(index) for index in dict.fromkeys(examples)]
        inputs = processor(text=captions, images=images, padding="max_length", return_tensors="pt")
        return model(**inputs.to(device)).logits_per_text

    return score
