"""rlcap's policies at the benchmark's sizes, briefly trained so that captions end naturally."""

import runpy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import nn

import rlcap
from rlcap.data.dataset import Dataset
from rlcap.envs import CaptionVectorEnv
from rlcap.hardware import Hardware
from rlcap.modeling.policy import Policy
from rlcap.text.copying import CopyVocabulary
from rlcap.text.vocabulary import WordVocabulary
from rlcap.training.checkpoints import Checkpoint
from rlcap.training.job import find_policy, with_defaults
from rlcap.training.learner import Learner
from suite import views
from suite.inputs import MAX_LENGTH, SEED, TRIAL, Inputs

# ImageCaptioning.pytorch's models, at the sizes of its configs. Other policies keep their defaults.
_PLAIN = {"normalize": False, "tie_embeddings": False, "dropout": 0.0, "image_dropout": 0.0}
_SETTINGS: dict[str, dict[str, Any]] = {
    "nic": {"width": 512, "tie_embeddings": False},
    "updown": {**_PLAIN, "width": 1000, "attention_width": 512},
    "transformer": {
        **_PLAIN,
        "width": 512,
        "encoder_layers": 6,
        "decoder_layers": 6,
        "whole_image": False,
    },
}
_SAME_AS_ICP = ("updown", "transformer")
_VIEWS = {
    "asg2caption": views.with_graphs,
    "m4c": views.with_questions,
    "pretrained": views.with_photographs,
}
_WARM_UP_STEPS, _WARM_UP_IMAGES = {"nic": 150}, 32


def settings_of(inputs: Inputs, name: str) -> dict[str, Any]:
    if name == "pretrained":
        # Without its cache, every photograph is new, as in a first epoch.
        return {"model": inputs.model or str(_tiny_model(inputs)), "cache_megabytes": 0}
    settings = _SETTINGS.get(name, {})
    return settings | {"width": 32} if inputs.size == TRIAL else settings


def data_for(inputs: Inputs, name: str) -> Dataset:
    return _VIEWS[name](inputs) if name in _VIEWS else inputs.data


def reward_for(name: str) -> str:
    return "vqa" if name == "m4c" else "cider"


def warm_up_steps(inputs: Inputs, name: str) -> int:
    return 10 if inputs.size == TRIAL else _WARM_UP_STEPS.get(name, 80)


def untrained(inputs: Inputs, name: str, feature_sizes: dict[str, int]) -> Policy:
    kind = find_policy(name)
    settings = with_defaults(kind, settings_of(inputs, name), "policy")
    words = CopyVocabulary(inputs.vocabulary.words) if kind.reads_text else inputs.vocabulary
    torch.manual_seed(SEED)
    return kind(kind.own_vocabulary(settings) or words, feature_sizes, **settings)


def weights_file(inputs: Inputs, name: str) -> Path:
    def make(path: Path) -> None:
        data = data_for(inputs, name)
        policy = untrained(inputs, name, data.features.sizes)
        if name in _SAME_AS_ICP:  # Its models do not standardise their features.
            policy.head.calibrate(data.sample_captions(), policy.vocabulary)
        else:
            policy.calibrate(data)
        if inputs.largest is inputs:
            _warm_up(inputs, name, policy, data)
        else:
            take_commonest_words(policy, weights_file(inputs.largest, name))
        save_weights(policy, path)

    return inputs.cached(f"{name}.safetensors", make)


def warmed(inputs: Inputs, name: str, feature_sizes: dict[str, int]) -> Policy:
    policy = untrained(inputs, name, feature_sizes)
    if not policy.is_pretrained:
        path = weights_file(inputs, name)
        Checkpoint(load_file(path), {}).load_into(policy, path)
    return policy.to(inputs.hardware.device).eval()


def trained_run(inputs: Inputs, name: str) -> Path:
    """A short run with default settings: NIC on the prepared data, or IMP on the scenes."""
    trainer = rlcap.CrossEntropy(steps=warm_up_steps(inputs, "run"), batch_size=_WARM_UP_IMAGES)

    def train(out: Path) -> None:
        data = None if name == "imp" else inputs.prepared()
        rlcap.train(data, out=out, policy=name, trainer=trainer, seed=SEED, validate_every=1000)

    return inputs.cached(f"{name}_run", train)


def save_weights(model: nn.Module, path: Path) -> None:
    save_file({name: one.cpu().contiguous() for name, one in model.state_dict().items()}, path)


@torch.no_grad()
def take_commonest_words(model: nn.Module, weights: Path) -> None:
    """Load the parameters of the same model with a longer vocabulary."""
    larger = load_file(weights)
    for name, parameter in model.named_parameters():
        parameter.copy_(larger[name][tuple(map(slice, parameter.shape))])


def _warm_up(inputs: Inputs, name: str, policy: Policy, data: Dataset) -> None:
    hardware, steps = Hardware.choose(inputs.device), warm_up_steps(inputs, name)
    # Random regions say nothing of the caption, so a few teach as much as all.
    features = replace(data.features, grid=data.features.grid[:, :2, :2])
    few = Dataset(data.source, data.examples[: steps * _WARM_UP_IMAGES], features, None)
    env = CaptionVectorEnv(1, few, "cider", "train", policy.vocabulary, MAX_LENGTH, hardware.device)
    rate = 5e-4 if name == "transformer" else 2e-3
    trainer = rlcap.CrossEntropy(steps=steps, batch_size=_WARM_UP_IMAGES, learning_rate=rate)
    learner = Learner(policy.to(hardware.device), env, trainer, hardware, SEED)
    for number in range(steps):
        learner.step(number)
        if name == "updown":  # Their embeddings go through a ReLU.
            policy.word_vectors().detach().relu_()
    if name in _SAME_AS_ICP:
        # We never teach UNK, which they can write, so let it follow the rarest word.
        weight = policy.head.weight.detach()
        weight[:, WordVocabulary.unknown] = weight[:, -1]


def _tiny_model(inputs: Inputs) -> Path:
    """A SmolVLM with random weights, as the tests make it."""

    def make(folder: Path) -> None:
        tests = runpy.run_path(str(Path(__file__).parents[2] / "tests/tiny_models.py"))
        tests["save_family"]("smolvlm", folder)

    return inputs.cached("tiny_smolvlm", make)
