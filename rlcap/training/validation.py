"""Measuring a policy on the validation split."""

import math
from typing import NamedTuple

from rlcap.data.dataset import Dataset
from rlcap.decoding.attention import trace_attention
from rlcap.decoding.search import decode
from rlcap.envs import CaptionVectorEnv
from rlcap.evaluation.diagnostics import diagnose, normal_forms
from rlcap.evaluation.graph_scorer import GraphScorer
from rlcap.evaluation.scorer import Scorer
from rlcap.hardware import Hardware
from rlcap.modeling.policy import Policy
from rlcap.rewards.episodes import spell
from rlcap.vision.drawing import Trace

_REWARDS_AT_ONCE = 256
_SHOWN = 8


class Validated(NamedTuple):
    figures: dict[str, float]
    captions: list[str]
    traces: list[Trace]
    """Where a graph policy looked, for the examples that are shown."""


class Validation:
    """Greedy captions, scored by the run's own reward and by the standard metrics."""

    def __init__(self, env: CaptionVectorEnv, hardware: Hardware) -> None:
        self._env, self._hardware = env, hardware
        self.examples = env.data.split("val")
        self.shown = self.examples[:_SHOWN]
        self._scorer = split_scorer(env.data, "val", ["bleu", "rouge", "cider"])
        self._training_captions = normal_forms(env.data.training_captions)

    def __call__(self, policy: Policy) -> Validated:
        env = self._env
        actions = decode(policy, env.data.features, self.examples, env.max_length, self._hardware)
        parts = list(
            map(env.reward, self.examples.split(_REWARDS_AT_ONCE), actions.split(_REWARDS_AT_ONCE))
        )
        figures = {"reward": sum(part.total.sum().item() for part in parts) / len(actions)}
        for name in parts[0].terms:
            total = sum(part.terms[name].sum().item() for part in parts)
            figures[f"reward/{name}"] = total / len(actions)
        captions = spell(env.vocabulary, actions)
        scores = {name: score.value for name, score in self._scorer(captions).items()}
        figures |= {name: value for name, value in scores.items() if not math.isnan(value)}
        traces = []
        if policy.needs_graphs:
            shown = env.data.batch(self.shown, self._hardware.device)
            traces = trace_attention(policy, shown, actions[:_SHOWN])
        return Validated(figures | diagnose(captions, self._training_captions), captions, traces)


def split_scorer(data: Dataset, split: str, metrics: list[str]) -> Scorer | GraphScorer:
    """Scores one split with its own document frequencies, as pycocoevalcap would.

    Those of a single image make every CIDEr 0, so it borrows the training split's.
    """
    indices = data.split(split).numpy()
    references = [data.examples[index].captions for index in indices]
    if len(references) > 1:
        scorer = Scorer(references, metrics)
    else:
        training = [example.captions for example in data.examples if example.split == "train"]
        scorer = Scorer(references, metrics, training, "train")
    if (table := data.features.graphs) is None:
        return scorer
    graphs = [table.entries[index].graph for index in indices]
    return GraphScorer(scorer, graphs, table.images[indices])
