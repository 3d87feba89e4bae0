"""From a checkpoint of asg2cap, the code that ASG2Caption's authors released, to our policy."""

from typing import Any

import torch

from rlcap.errors import RlcapError
from rlcap.policies.asg2caption import ASG2Caption
from rlcap.policies.graph_encoder import order_embedding
from rlcap.policies.weight_places import (
    Converted,
    Place,
    Weights,
    count_layers,
    fill,
    has_part,
    linear_places,
    matrix_shape,
    two_lstm_places,
)
from rlcap.text.vocabulary import WordVocabulary

SPECIAL_WORDS = {"<BOS>": 0, "<EOS>": 1, "<UNK>": 2}

_WORDS = "decoder.embedding.we.weight"
_ORDER_TABLE = "attn_encoder.attr_order_embeds"
_ORDERS = 20
_COCO_LENGTH, _VISUAL_GENOME_LENGTH = 25, 15


def recognises(theirs: Weights) -> bool:
    return has_part(theirs, "mp_encoder.", "attn_encoder.")


def convert_vocabulary(word2int: Any) -> WordVocabulary:
    if not isinstance(word2int, dict) or any(type(n) is not int for n in word2int.values()):
        raise RlcapError("it is no word2int.json, which gives each word a whole number")
    if not SPECIAL_WORDS.items() <= word2int.items():
        raise RlcapError(f"it must have the entries {SPECIAL_WORDS}")
    if sorted(word2int.values()) != list(range(len(word2int))):
        raise RlcapError(f"it must use each number from 0 to {len(word2int) - 1} once")
    return WordVocabulary(sorted(word2int, key=word2int.__getitem__)[len(SPECIAL_WORDS) :])


def convert(theirs: Weights, vocabulary: WordVocabulary) -> Converted:
    """The variant that these weights belong to, holding every one of them."""
    if (words := matrix_shape(theirs, _WORDS)[0]) != len(vocabulary):
        raise RlcapError(f"it has {words:,} words, but the vocabulary has {len(vocabulary):,}")
    settings = _infer_settings(theirs)
    policy = ASG2Caption(vocabulary, _infer_feature_sizes(theirs, settings), **settings)
    sinusoids = {}
    if policy.encoder.roles is not None:
        sinusoids[_ORDER_TABLE] = order_embedding(torch.arange(_ORDERS), policy.encoder.roles)
    fill(policy, places(policy), theirs, sinusoids)
    # No length limit is stored, but only their Visual Genome models lack the projection.
    max_length = _COCO_LENGTH if settings["project"] else _VISUAL_GENOME_LENGTH
    return Converted(policy, settings, max_length)


def places(policy: ASG2Caption) -> dict[str, Place]:
    """By their names."""
    ours, encoder = policy.state_dict(), policy.encoder
    found = two_lstm_places(ours, "decoder.attn_lstm", "decoder.lang_lstm", "from_overview")
    words = ours["head.weight"].T
    found[_WORDS] = Place([words[1:2], words[:1], words[2:]])  # Start and end change places.
    if encoder.roles is not None:
        found["attn_encoder.node_embedding.weight"] = Place([ours["encoder.roles"]])
    for depth in range(len(encoder.layers)):
        stack = ours[f"encoder.layers.{depth}.weight"]
        found[f"attn_encoder.layers.{depth}.loop_weight"] = Place([stack[0]])
        found[f"attn_encoder.layers.{depth}.weight"] = Place([stack[1:]])

    for layer, (axis, *own_layers) in _linear_layers(len(encoder.layers)).items():
        found |= linear_places(ours, layer, *own_layers, axis=axis)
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


def _infer_settings(theirs: Weights) -> dict[str, Any]:
    graph_layers = count_layers(theirs, "attn_encoder.layers")
    return {
        "width": min(matrix_shape(theirs, "decoder.attn_linear_context.weight")),
        "roles": has_part(theirs, "attn_encoder.node_embedding.", _ORDER_TABLE),
        "graph_layers": graph_layers,
        "content": True,
        "flow": has_part(theirs, "decoder.address_layer."),
        "update": has_part(theirs, "decoder.memory_update_layer.", "decoder.sentinal_layer."),
        "project": not graph_layers or has_part(theirs, _projection(graph_layers)),
        "geometry": False,
        "normalize": False,
        "dropout": 0.5,
        "image_dropout": 0.0,
    }


def _infer_feature_sizes(theirs: Weights, settings: dict[str, Any]) -> dict[str, int]:
    if settings["project"]:
        boxes = matrix_shape(theirs, f"{_projection(settings['graph_layers'])}.weight")[1]
    else:
        boxes = matrix_shape(theirs, "attn_encoder.layers.0.loop_weight")[0]
    image_and_graph = matrix_shape(theirs, "mp_encoder.ft_embed.weight")[1]
    return {"pooled": max(image_and_graph - settings["width"], 1), "boxes": boxes}
