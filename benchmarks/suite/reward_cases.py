"""Rewards as a trainer calls them, from action ids to values, and steps of the environment."""

import pickle
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from rlcap.data.dataset import Dataset
from rlcap.envs import CaptionEnv, CaptionVectorEnv
from rlcap.rewards.meteor import has_java
from rlcap.rewards.reward import Reward
from suite import icp, plain_rewards, views
from suite.inputs import MAX_LENGTH, SAMPLES, SEED, Inputs
from suite.measure import Case, Turn
from suite.plain import padded

_DEFAULT_IMAGES, _MOST_ROUNDS = 32, 21
_SIMILARITY = {"fn": "rlcap.rewards.similarity.ImageTextSimilarity", "model": plain_rewards.SIGLIP}


class Calls(NamedTuple):
    """A reward, and the batches that it gets."""

    reward: Any
    view: Callable[[Inputs], Dataset] | None = None
    images: int = _DEFAULT_IMAGES
    each: int = SAMPLES

    def data(self, inputs: Inputs) -> Dataset:
        return self.view(inputs) if self.view else inputs.data

    def batches(self, inputs: Inputs, data: Dataset) -> list[tuple[Tensor, Tensor]]:
        """Each caption's example and actions. The captions are other examples' references."""
        rng, train = np.random.default_rng(SEED), data.split("train")
        vocabulary, texts = inputs.vocabulary, data.training_captions

        def batch() -> tuple[Tensor, Tensor]:
            examples = train[rng.integers(len(train), size=self.images)]
            chosen = rng.integers(len(texts), size=self.images * self.each)
            actions = padded([[*vocabulary.encode(texts[n]), vocabulary.end] for n in chosen])
            return examples.repeat_interleave(self.each), actions

        return [batch() for _ in range((inputs.rounds or _MOST_ROUNDS) + 1)]


def cases(inputs: Inputs) -> Iterator[Case]:
    for images, each in (10, 6), (_DEFAULT_IMAGES, SAMPLES), (50, 6):
        name, calls = f"cider/{images * each}", Calls("cider", None, images, each)
        if inputs.peer:
            yield _case(
                name, calls, "ImageCaptioning.pytorch's scorer", _icp, _MOST_ROUNDS, least_ratio=50
            )
        else:
            yield _case(name, calls, "pycocoevalcap", _official_cider, _MOST_ROUNDS)

    plainly = "plain Python, with no caches"
    directly = "floor: its own parser, called directly"
    others = {
        "bleu": (Calls("bleu"), "pycocoevalcap"),
        "rouge": (Calls("rlcap.rewards.rouge.RougeL"), "pycocoevalcap"),
        "meteor": (Calls("rlcap.rewards.meteor.Meteor"), "pycocoevalcap"),
        "spice": (Calls("spice"), plainly),
        "graph": (Calls("rlcap.rewards.graph.GraphCoverage", views.with_graphs), directly),
        "vqa": (Calls("vqa", views.with_questions), plainly),
        "anls": (Calls("anls", views.with_questions), plainly),
        "chair": (Calls("rlcap.rewards.chair.ChairPenalty", views.with_objects), directly),
    }
    for name, (calls, baseline) in others.items():
        if name != "meteor" or has_java():
            yield _case(name, calls, baseline, partial(_from_text, name), _MOST_ROUNDS)
    calls = Calls({"similarity": _SIMILARITY}, views.with_photographs, images=2)
    theirs = partial(_from_text, "similarity")
    yield _case("similarity", calls, "SigLIP in transformers", theirs, 1, is_sized=False)

    calls = Calls("cider")
    yield Case(
        name="environment",
        input=f"{calls.images * calls.each} episodes, with CIDEr-D",
        ours=partial(_batched_episodes, calls),
        baseline="a loop over single environments",
        theirs=partial(_single_episodes, calls),
        rounds=5,
    )


def _case(
    name: str,
    calls: Calls,
    baseline: str,
    theirs: Callable[..., Turn],
    rounds: int,
    **rest: Any,
) -> Case:
    return Case(
        name=f"reward/{name}",
        input=f"{calls.images * calls.each} captions a call",
        ours=partial(_ours, calls),
        baseline=baseline,
        theirs=partial(theirs, calls),
        rounds=rounds,
        **rest,
    )


def _turns(work: Callable[..., object], batches: list[tuple[Any, ...]]) -> Turn:
    def turn(number: int) -> None:
        work(*batches[number])

    return turn


def _ours(calls: Calls, inputs: Inputs) -> Turn:
    data, device = calls.data(inputs), inputs.hardware.device
    reward = Reward(calls.reward, data, inputs.vocabulary, device)
    return _turns(reward, [(e, a.to(device)) for e, a in calls.batches(inputs, data)])


def _from_text(name: str, calls: Calls, inputs: Inputs) -> Turn:
    data, vocabulary = calls.data(inputs), inputs.vocabulary
    batches = [(e.tolist(), a) for e, a in calls.batches(inputs, data)]
    met = {example for examples, _ in batches for example in examples}
    score = plain_rewards.build(name, data, met, inputs.hardware.device)

    def reward(examples: list[int], actions: Tensor) -> None:
        score([vocabulary.decode([a for a in row if a > 0]) for row in actions.tolist()], examples)

    return _turns(reward, batches)


def _in_icp_ids(calls: Calls, inputs: Inputs) -> list[tuple[list[np.ndarray], Tensor]]:
    """Each image's references, and the captions."""
    references, numbers = icp.reference_ids(inputs), icp.Renumbered(inputs.vocabulary).numbers
    return [
        ([references[n] for n in examples[:: calls.each].tolist()], numbers[actions])
        for examples, actions in calls.batches(inputs, inputs.data)
    ]


def _icp(calls: Calls, inputs: Inputs) -> Turn:
    batches = _in_icp_ids(calls, replace(inputs))  # The copy takes our examples with it.
    peer = icp.Icp(inputs, "nic")
    return _turns(partial(peer.scorer().get_scores, opt=peer.options), batches)


def _official_cider(calls: Calls, inputs: Inputs) -> Turn:
    from pycocoevalcap.cider.cider_scorer import CiderScorer

    frequencies = pickle.loads(icp.frequency_file(inputs).read_bytes())["document_frequency"]

    def reward(references: list[np.ndarray], actions: Tensor) -> None:
        scorer, texts = CiderScorer(), [[*map(icp.as_text, own)] for own in references]
        for row, caption in enumerate(actions.numpy()):
            scorer += (icp.as_text(caption), texts[row // calls.each])
        scorer.document_frequency = frequencies
        scorer.compute_cider()

    return _turns(reward, _in_icp_ids(calls, inputs))


def _batched_episodes(calls: Calls, inputs: Inputs) -> Turn:
    device = inputs.hardware.device
    env = CaptionVectorEnv(
        1, inputs.data, calls.reward, "train", inputs.vocabulary, MAX_LENGTH, device
    )

    def play(examples: Tensor, actions: Tensor) -> None:
        env.reset(options={"examples": examples})
        for column in actions.to(device).T:
            if env.step(column)[2][0]:
                break

    return _turns(play, calls.batches(inputs, inputs.data))


def _single_episodes(calls: Calls, inputs: Inputs) -> Turn:
    """The steps of a `SyncVectorEnv`, by one environment, so that its tables are built once."""
    env = CaptionEnv(inputs.data, calls.reward, "train", inputs.vocabulary, MAX_LENGTH)

    def play(examples: Tensor, actions: Tensor) -> None:
        for example, row in zip(examples.tolist(), actions.tolist(), strict=True):
            env.reset(options={"example": example})
            for action in row:
                if env.step(action)[2]:
                    break

    return _turns(play, calls.batches(inputs, inputs.data))
