"""Measuring a policy on the validation split."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from rlcap.data.dataset import Dataset
from rlcap.decoding.attention import trace_attention
from rlcap.decoding.decoder import decode
from rlcap.envs import CaptionVectorEnv
from rlcap.evaluation.diagnostics import diagnose
from rlcap.evaluation.graph_scorer import GraphScorer
from rlcap.evaluation.scorer import Scorer, score_answers
from rlcap.hardware import Hardware
from rlcap.modeling.policy import Policy
from rlcap.rewards.episodes import spell
from rlcap.rewards.metric import Score
from rlcap.vision.drawing import Trace

_REWARDS_AT_ONCE = 256
SHOWN = 8


class Captioned(NamedTuple):
    """Greedy captions of some examples."""

    actions: Tensor
    sums: dict[str, float]
    """Of the reward, and of each of its terms."""
    traces: list[Trace]
    """Where a graph policy looked, for at least the examples that are shown."""

    @classmethod
    def join(cls, parts: Sequence["Captioned"]) -> "Captioned":
        sums = {name: sum(part.sums[name] for part in parts) for name in parts[0].sums}
        traces = [trace for part in parts for trace in part.traces]
        return cls(torch.cat([part.actions for part in parts]), sums, traces)


def caption_greedily(
    policy: Policy, env: CaptionVectorEnv, examples: Tensor, hardware: Hardware
) -> Captioned:
    actions = decode(policy, env.data.features, examples, env.max_length, hardware)
    parts = list(map(env.reward, examples.split(_REWARDS_AT_ONCE), actions.split(_REWARDS_AT_ONCE)))
    sums = {"reward": sum(part.total.sum().item() for part in parts)}
    for name in parts[0].terms:
        sums[f"reward/{name}"] = sum(part.terms[name].sum().item() for part in parts)
    shown = env.data.batch(examples[:SHOWN], hardware.device)
    traces = trace_attention(policy, shown, actions[:SHOWN]) if policy.needs_graphs else []
    return Captioned(actions, sums, traces)


class Validation:
    """Scores greedy captions by the run's own reward and by the standard metrics."""

    def __init__(self, env: CaptionVectorEnv, most: int | None = None) -> None:
        self._env, self._answers = env, bool(env.data.features.questions)
        self.examples = env.data.split("val")[:most]
        metrics = ["vqa", "anls"] if self._answers else ["bleu", "rouge", "cider"]
        self._scorer = scorer_of(env.data, self.examples, metrics)
        self._references = [env.data.examples[index].captions for index in self.examples.tolist()]

    def __call__(self, captioned: Captioned) -> tuple[dict[str, float], list[str]]:
        """The figures, and the captions."""
        captions = spell(
            self._env.vocabulary, captioned.actions, self._env.data.features, self.examples
        )
        figures = {name: total / len(captions) for name, total in captioned.sums.items()}
        scores = {name: score.value for name, score in self._scorer(captions).items()}
        figures |= {name: value for name, value in scores.items() if not math.isnan(value)}
        if not self._answers:
            figures |= diagnose(captions, self._env.data.training_words, self._references)
        return figures, captions


def scorer_of(
    data: Dataset, examples: Tensor, metrics: list[str]
) -> Callable[[Sequence[str]], dict[str, Score]]:
    """Scores some examples with their own document frequencies, as pycocoevalcap would.

    Those of a single image make every CIDEr 0, so it borrows the training split's.
    """
    if not data.has_captions:
        return lambda captions: {}
    indices = examples.numpy()
    references = [data.examples[index].captions for index in indices]
    if data.features.questions:
        return partial(score_answers, references, metrics)
    if len(references) > 1:
        scorer = Scorer(references, metrics)
    else:
        training = [example.captions for example in data.examples if example.split == "train"]
        scorer = Scorer(references, metrics, training, "train")
    if (table := data.features.graphs) is None:
        return scorer
    graphs = [table.entries[index].graph for index in indices]
    return GraphScorer(scorer, graphs, table.images[indices])
