"""Measuring a policy on the validation split."""

from rlcap.data.dataset import Dataset
from rlcap.decoding.search import decode
from rlcap.envs import CaptionVectorEnv
from rlcap.evaluation.diagnostics import diagnose, normal_forms
from rlcap.evaluation.scorer import Scorer
from rlcap.hardware import Hardware
from rlcap.modeling.policy import Policy
from rlcap.rewards.episodes import spell

_REWARDS_AT_ONCE = 256


class Validation:
    """Greedy captions, scored by the run's own reward and by the standard metrics."""

    def __init__(self, env: CaptionVectorEnv, hardware: Hardware) -> None:
        self._env, self._hardware = env, hardware
        self.examples = env.data.split("val")
        self._scorer = split_scorer(env.data, "val", ["bleu", "rouge", "cider"])
        self._training_captions = normal_forms(env.data.training_captions)

    def __call__(self, policy: Policy) -> tuple[dict[str, float], list[str]]:
        """The figures, and the captions."""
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
        figures |= {name: score.value for name, score in self._scorer(captions).items()}
        return figures | diagnose(captions, self._training_captions), captions


def split_scorer(data: Dataset, split: str, metrics: list[str]) -> Scorer:
    """Scores one split with its own document frequencies, as pycocoevalcap would.

    Those of a single image make every CIDEr 0, so it borrows the training split's.
    """
    references = [data.examples[index].captions for index in data.split(split).tolist()]
    if len(references) > 1:
        return Scorer(references, metrics)
    training = [example.captions for example in data.examples if example.split == "train"]
    return Scorer(references, metrics, training, "train")
