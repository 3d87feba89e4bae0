"""Moving another project's weights, by their names, into one of our policies."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rlcap.errors import RlcapError, name_some
from rlcap.modeling.policy import Policy

Weights = Mapping[str, Tensor]


class Converted(NamedTuple):
    policy: Policy
    settings: dict[str, Any]
    max_length: int


class Place(NamedTuple):
    """Where one of their tensors goes: views of our weights, which make it up along `axis`."""

    parts: list[Tensor]
    axis: int = 0
    scale: float = 1.0
    """Ours is theirs times this."""

    def read(self) -> Tensor:
        return torch.cat(self.parts, self.axis) / self.scale

    def add(self, tensor: Tensor) -> None:
        pieces = tensor.split([part.shape[self.axis] for part in self.parts], self.axis)
        for part, piece in zip(self.parts, pieces, strict=True):
            part.add_(piece, alpha=self.scale)


def linear_places(ours: Weights, layer: str, *own_layers: str, axis: int = 0) -> dict[str, Place]:
    """One linear layer of theirs, whose weight we split along `axis` over `own_layers`."""
    found = {}
    for kind, along in (("weight", axis), ("bias", 0)):
        if parts := [ours[name] for own in own_layers if (name := f"{own}.{kind}") in ours]:
            found[f"{layer}.{kind}"] = Place(parts, along)
    return found


def two_lstm_places(ours: Weights, attending: str, speaking: str, image: str) -> dict[str, Place]:
    """Up-Down's LSTMs, where `image` is our layer that reads the whole image.

    Each of their LSTMs has two biases, which share one place.
    """
    width = len(ours["head.weight"])
    from_language, from_itself = ours["attention_lstm.weight"].split(width, 1)
    language_inputs, language_hidden = ours["language_lstm.weight"].split(2 * width, 1)
    attention_inputs = [from_language, ours[f"{image}.weight"], ours["from_word.weight"]]
    found = {
        f"{attending}.weight_ih": Place(attention_inputs, axis=1),
        f"{attending}.weight_hh": Place([from_itself]),
        f"{speaking}.weight_ih": Place([language_inputs]),
        f"{speaking}.weight_hh": Place([language_hidden]),
    }
    for bias in ("bias_ih", "bias_hh"):
        found[f"{attending}.{bias}"] = Place([ours[f"{image}.bias"]])
        found[f"{speaking}.{bias}"] = Place([ours["language_lstm.bias"]])
    return found


def has_part(theirs: Weights, *prefixes: str) -> bool:
    """Any one weight of a part counts, so that a damaged model is not taken for a simpler one."""
    return any(name.startswith(prefixes) for name in theirs)


def count_layers(theirs: Weights, stack: str) -> int:
    layers = 0
    while has_part(theirs, f"{stack}.{layers}."):
        layers += 1
    return layers


def matrix_shape(theirs: Weights, name: str) -> torch.Size:
    if name not in theirs:
        raise RlcapError(f"it lacks {name}, so it is no whole model")
    if theirs[name].ndim != 2 or not theirs[name].numel():
        raise RlcapError(f"{name} has the shape {list(theirs[name].shape)}, not that of a matrix")
    return theirs[name].shape


def fill(policy: Policy, places: Mapping[str, Place], theirs: Weights, sinusoids: Weights) -> None:
    """Give `policy` their weights, every one of which must fit.

    `sinusoids` are the tables that they store and we compute.
    """
    expected = {name: place.read().shape for name, place in places.items()}
    _check_fits(theirs, expected | {name: table.shape for name, table in sinusoids.items()}, policy)
    for name, table in sinusoids.items():
        if not torch.allclose(theirs[name], table, atol=0.01):
            raise RlcapError(f"{name} is not the original's table of sines and cosines")
    for parameter in policy.parameters():
        parameter.detach().zero_()
    for name, place in places.items():
        place.add(theirs[name])


def _check_fits(theirs: Weights, expected: Mapping[str, torch.Size], policy: Policy) -> None:
    if missing := sorted(expected.keys() - theirs.keys()):
        raise RlcapError(f"it lacks {name_some(missing)}")
    if left_over := sorted(theirs.keys() - expected.keys()):
        raise RlcapError(
            f"it has weights that {type(policy).__name__} has no place for: {name_some(left_over)}"
        )
    for name, shape in expected.items():
        if theirs[name].shape != shape:
            raise RlcapError(
                f"{name} has the shape {list(theirs[name].shape)}, "
                f"where the other weights call for {list(shape)}"
            )
        if not theirs[name].is_floating_point():
            raise RlcapError(f"{name} is not a plain tensor of real numbers")
        if not theirs[name].isfinite().all():
            raise RlcapError(f"{name} is not finite")
