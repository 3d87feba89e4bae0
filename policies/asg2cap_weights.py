"""From a checkpoint of asg2cap, the code that ASG2Caption's authors released, to our policy."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rlcap.errors import RlcapError, name_some
from rlcap.policies.asg2caption import ASG2Caption
from rlcap.policies.graph_encoder import order_embedding
from rlcap.text.vocabulary import WordVocabulary

SPECIAL_WORDS = {"<BOS>": 0, "<EOS>": 1, "<UNK>": 2}

_WORDS = "decoder.embedding.we.weight"
_ORDER_TABLE = "attn_encoder.attr_order_embeds"
_ORDERS = 20
_COCO_LENGTH, _VISUAL_GENOME_LENGTH = 25, 15


class Converted(NamedTuple):
    policy: ASG2Caption
    settings: dict[str, Any]
    max_length: int


class Place(NamedTuple):
    """Where one of their tensors goes: views of our weights, which make it up along `axis`."""

    parts: list[Tensor]
    axis: int = 0

    def read(self) -> Tensor:
        return torch.cat(self.parts, self.axis)

    def add(self, tensor: Tensor) -> None:
        pieces = tensor.split([part.shape[self.axis] for part in self.parts], self.axis)
        for part, piece in zip(self.parts, pieces, strict=True):
            part.add_(piece)


def convert_vocabulary(word2int: Any) -> WordVocabulary:
    if not isinstance(word2int, dict) or any(type(n) is not int for n in word2int.values()):
        raise RlcapError("it is no word2int.json, which gives each word a whole number")
    if not SPECIAL_WORDS.items() <= word2int.items():
        raise RlcapError(f"it must have the entries {SPECIAL_WORDS}")
    if sorted(word2int.values()) != list(range(len(word2int))):
        raise RlcapError(f"it must use each number from 0 to {len(word2int) - 1} once")
    return WordVocabulary(sorted(word2int, key=word2int.__getitem__)[len(SPECIAL_WORDS) :])


def convert(theirs: Mapping[str, Tensor], vocabulary: WordVocabulary) -> Converted:
    """The variant that these weights belong to, holding every one of them."""
    if (words := _shape(theirs, _WORDS)[0]) != len(vocabulary):
        raise RlcapError(f"it has {words:,} words, but the vocabulary has {len(vocabulary):,}")
    settings = _infer_settings(theirs)
    policy = ASG2Caption(vocabulary, _infer_feature_sizes(theirs, settings), **settings)
    destinations = places(policy)
    expected = {name: place.read() for name, place in destinations.items()}
    if policy.encoder.roles is not None:  # They store this constant, and we compute it.
        expected[_ORDER_TABLE] = order_embedding(torch.arange(_ORDERS), policy.encoder.roles)
    _check_fits(theirs, expected)

    for parameter in policy.parameters():
        parameter.detach().zero_()
    for name, place in destinations.items():
        place.add(theirs[name])
    # No length limit is stored, but only their Visual Genome models lack the projection.
    max_length = _COCO_LENGTH if settings["project"] else _VISUAL_GENOME_LENGTH
    return Converted(policy, settings, max_length)


def places(policy: ASG2Caption) -> dict[str, Place]:
    """By their names. Each of their LSTMs has two biases, which share one place."""
    ours, encoder = policy.state_dict(), policy.encoder
    words, width = ours["head.weight"].T, len(ours["head.weight"])
    from_language, from_itself = ours["attention_lstm.weight"].split(width, 1)
    language_inputs, language_hidden = ours["language_lstm.weight"].split(2 * width, 1)
    attention_inputs = [from_language, ours["from_overview.weight"], ours["from_word.weight"]]
    found = {
        _WORDS: Place([words[1:2], words[:1], words[2:]]),  # Start and end change places.
        "decoder.attn_lstm.weight_ih": Place(attention_inputs, axis=1),
        "decoder.attn_lstm.weight_hh": Place([from_itself]),
        "decoder.lang_lstm.weight_ih": Place([language_inputs]),
        "decoder.lang_lstm.weight_hh": Place([language_hidden]),
    }
    for bias in ("bias_ih", "bias_hh"):
        found[f"decoder.attn_lstm.{bias}"] = Place([ours["from_overview.bias"]])
        found[f"decoder.lang_lstm.{bias}"] = Place([ours["language_lstm.bias"]])
    if encoder.roles is not None:
        found["attn_encoder.node_embedding.weight"] = Place([ours["encoder.roles"]])
    for depth in range(len(encoder.layers)):
        stack = ours[f"encoder.layers.{depth}.weight"]
        found[f"attn_encoder.layers.{depth}.loop_weight"] = Place([stack[0]])
        found[f"attn_encoder.layers.{depth}.weight"] = Place([stack[1:]])

    for layer, (axis, *own_layers) in _linear_layers(len(encoder.layers)).items():
        for kind, along in (("weight", axis), ("bias", 0)):
            if parts := [ours[name] for own in own_layers if (name := f"{own}.{kind}") in ours]:
                found[f"{layer}.{kind}"] = Place(parts, along)
    return found


def _linear_layers(graph_layers: int) -> dict[str, tuple[int, *tuple[str, ...]]]:
    """Each of theirs: the axis along which we split its weight, and our layers."""
    return {
        _projection(graph_layers): (0, "encoder.project"),
        "mp_encoder.ft_embed": (0, "overview.0"),
        "decoder.attn_linear_context": (0, "content.key"),
        "decoder.attn.linear_query": (0, "content.query"),
        "decoder.attn.attn_w": (0, "content.score"),
        "decoder.address_layer.0": (0, "flow_gates.0"),
        "decoder.address_layer.2": (0, "flow_gates.2"),
        "decoder.sentinal_layer.0": (0, "update.sentinel.0"),
        "decoder.sentinal_layer.2": (0, "update.sentinel.2"),
        "decoder.memory_update_layer.0": (1, "update.from_hidden", "update.from_node"),
        "decoder.memory_update_layer.2": (0, "update.erase", "update.add"),
    }


def _projection(graph_layers: int) -> str:
    return "attn_encoder.first_embedding.0" if graph_layers else "attn_encoder.ft_embed"


def _infer_settings(theirs: Mapping[str, Tensor]) -> dict[str, Any]:
    """Any one weight of a part counts, so that a damaged model is not taken for a simpler one."""

    def has(*prefixes: str) -> bool:
        return any(name.startswith(prefixes) for name in theirs)

    graph_layers = 0
    while has(f"attn_encoder.layers.{graph_layers}."):
        graph_layers += 1
    return {
        "width": min(_shape(theirs, "decoder.attn_linear_context.weight")),
        "roles": has("attn_encoder.node_embedding.", _ORDER_TABLE),
        "graph_layers": graph_layers,
        "content": True,
        "flow": has("decoder.address_layer."),
        "update": has("decoder.memory_update_layer.", "decoder.sentinal_layer."),
        "project": not graph_layers or has(_projection(graph_layers)),
        "geometry": False,
        "normalize": False,
        "dropout": 0.5,
        "image_dropout": 0.0,
    }


def _infer_feature_sizes(theirs: Mapping[str, Tensor], settings: dict[str, Any]) -> dict[str, int]:
    if settings["project"]:
        boxes = _shape(theirs, f"{_projection(settings['graph_layers'])}.weight")[1]
    else:
        boxes = _shape(theirs, "attn_encoder.layers.0.loop_weight")[0]
    image_and_graph = _shape(theirs, "mp_encoder.ft_embed.weight")[1]
    return {"pooled": max(image_and_graph - settings["width"], 1), "boxes": boxes}


def _shape(theirs: Mapping[str, Tensor], name: str) -> torch.Size:
    if name not in theirs:
        raise RlcapError(f"it lacks {name}, so it is no whole asg2cap model")
    if theirs[name].ndim != 2 or not theirs[name].numel():
        raise RlcapError(f"{name} has the shape {list(theirs[name].shape)}, not that of a matrix")
    return theirs[name].shape


def _check_fits(theirs: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> None:
    if missing := sorted(expected.keys() - theirs.keys()):
        raise RlcapError(f"it lacks {name_some(missing)}")
    if left_over := sorted(theirs.keys() - expected.keys()):
        raise RlcapError(
            f"it has weights that ASG2Caption has no place for: {name_some(left_over)}"
        )
    for name, like in expected.items():
        if theirs[name].shape != like.shape:
            raise RlcapError(
                f"{name} has the shape {list(theirs[name].shape)}, "
                f"where the other weights call for {list(like.shape)}"
            )
    table = expected.get(_ORDER_TABLE)
    if table is not None and not torch.allclose(theirs[_ORDER_TABLE], table, atol=0.01):
        raise RlcapError(f"{_ORDER_TABLE} is not asg2cap's table of sines and cosines")
