"""From ImageCaptioning.pytorch's Up-Down and transformer checkpoints to our policies."""

from collections import Counter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rlcap.errors import RlcapError, name_some
from rlcap.policies.graph_encoder import order_embedding
from rlcap.policies.transformer import Transformer
from rlcap.policies.updown import UpDown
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

UNKNOWN = "UNK"

_UPDOWN_PARTS = ("core.lang_lstm.",)
_TRANSFORMER_PARTS = "model.tgt_embed.", "model.decoder.layers.0.src_attn."
_UPDOWN_WORDS, _TRANSFORMER_WORDS = "embed.0.weight", "model.tgt_embed.0.lut.weight"
_POSITION_TABLE, _POSITIONS = "model.tgt_embed.1.pe", 5000
_MAX_LENGTH = 20


class Words(NamedTuple):
    """Their words, from number 1 on. Their 0 both starts and ends a caption."""

    spellings: list[str]

    @property
    def vocabulary(self) -> WordVocabulary:
        return WordVocabulary(word for word in self.spellings if word != UNKNOWN)

    def place(self, rows: Tensor, zero: int) -> Place:
        """Our `rows`, one an action, in their order. `zero` is the action that their 0 is here."""
        words = rows[WordVocabulary.first_word :]
        if UNKNOWN not in self.spellings:
            return Place([rows[zero, None], words])
        before, after = words.tensor_split([self.spellings.index(UNKNOWN)])
        return Place([rows[zero, None], before, rows[WordVocabulary.unknown, None], after])


def recognises(theirs: Weights) -> bool:
    return has_part(theirs, *_UPDOWN_PARTS, *_TRANSFORMER_PARTS)


def convert_vocabulary(document: Any) -> Words:
    """From cocotalk.json, or from its `ix_to_word` alone."""
    table = document.get("ix_to_word", document) if isinstance(document, dict) else None
    if not table or not isinstance(table, dict) or any(type(w) is not str for w in table.values()):
        raise RlcapError(
            "it has no ix_to_word, which gives each number a word, as cocotalk.json does"
        )
    if "bpe" in document or any(word.endswith("@@") for word in table.values()):
        raise RlcapError("it has BPE subwords, and only models of whole words can be imported")
    numbers = [str(number) for number in range(1, len(table) + 1)]
    if table.keys() != set(numbers):
        raise RlcapError(f"it must use each number from 1 to {len(table)} once")
    if repeated := [word for word, count in Counter(table.values()).items() if count > 1]:
        raise RlcapError(f"it gives several numbers to {name_some(repeated)}")
    return Words([table[number] for number in numbers])


def convert(theirs: Weights, words: Words, heads: int) -> Converted:
    """The policy that these weights belong to, holding every one of them."""
    if any(name.endswith(".running_mean") for name in theirs):
        raise RlcapError("it has batch norms (--use_bn), which our policies lack")
    if has_part(theirs, "logit.0."):
        raise RlcapError("it has several output layers (--logit_layers), and our policies have one")
    is_updown = has_part(theirs, *_UPDOWN_PARTS)
    rows = matrix_shape(theirs, _UPDOWN_WORDS if is_updown else _TRANSFORMER_WORDS)[0]
    if rows - 1 != len(words.spellings):
        raise RlcapError(
            f"it has {rows - 1:,} words, but the vocabulary has {len(words.spellings):,}"
        )
    return _updown(theirs, words) if is_updown else _transformer(theirs, words, heads)


def places(policy: UpDown | Transformer, words: Words) -> dict[str, Place]:
    """By their names."""
    ours, start, end = policy.state_dict(), policy.vocabulary.start, policy.vocabulary.end
    if isinstance(policy, UpDown):
        found, table, output = _updown_places(ours), _UPDOWN_WORDS, "logit"
    else:
        found, table, output = _transformer_places(ours), _TRANSFORMER_WORDS, "model.generator.proj"
    return found | {
        **linear_places(ours, "att_embed.0", "regions.project"),
        table: words.place(ours["embeddings"], start),
        f"{output}.weight": words.place(ours["head.weight"].T, end),
        f"{output}.bias": words.place(ours["head.bias"], end),
    }


def _settings(dropout: float, **sizes: int) -> dict[str, Any]:
    # They drop features after the projection, so the weights never met our dropout before it.
    plain = {"normalize": False, "tie_embeddings": False}
    return {**sizes, **plain, "dropout": dropout, "image_dropout": 0.0}


def _updown(theirs: Weights, words: Words) -> Converted:
    width, regions = matrix_shape(theirs, "att_embed.0.weight")
    sizes = {"pooled": matrix_shape(theirs, "fc_embed.0.weight")[1], "regions": regions}
    settings = _settings(
        width=width,
        attention_width=matrix_shape(theirs, "ctx2att.weight")[0],
        embedding_width=matrix_shape(theirs, _UPDOWN_WORDS)[1],
        dropout=0.5,
    )
    policy = UpDown(words.vocabulary, sizes, **settings)
    fill(policy, places(policy, words), theirs, {})
    policy.word_vectors().detach().relu_()  # They apply this at every look-up.
    return Converted(policy, settings, _MAX_LENGTH)


def _updown_places(ours: Weights) -> dict[str, Place]:
    return {
        **linear_places(ours, "fc_embed.0", "image.project"),
        **two_lstm_places(ours, "core.att_lstm", "core.lang_lstm", "from_image"),
        **linear_places(ours, "ctx2att", "attend.key"),
        **linear_places(ours, "core.attention.h2att", "attend.query"),
        "core.attention.alpha_net.weight": Place([ours["attend.score"][None]]),
        "core.attention.alpha_net.bias": Place([torch.zeros(1)]),  # A softmax ignores it.
    }


def _transformer(theirs: Weights, words: Words, heads: int) -> Converted:
    width, regions = matrix_shape(theirs, "att_embed.0.weight")
    if width % heads:
        raise RlcapError(
            f"its width, {width}, cannot be split among {heads} heads; give its num_att_heads "
            "as --heads"
        )
    settings = _settings(
        width=width,
        encoder_layers=count_layers(theirs, "model.encoder.layers"),
        decoder_layers=count_layers(theirs, "model.decoder.layers"),
        heads=heads,
        feedforward_width=matrix_shape(theirs, "model.decoder.layers.0.feed_forward.w_1.weight")[0],
        whole_image=False,
        dropout=0.1,
    )
    policy = Transformer(words.vocabulary, {"regions": regions}, **settings)
    positions = order_embedding(torch.arange(_POSITIONS) + 1, policy.word_vectors())
    fill(policy, places(policy, words), theirs, {_POSITION_TABLE: positions[None]})
    return Converted(policy, settings, _MAX_LENGTH)


def _transformer_places(ours: Weights) -> dict[str, Place]:
    found: dict[str, Place] = {}
    for stack in ("encoder", "decoder"):
        found |= _norm_places(ours, f"model.{stack}.norm", f"{stack}_norm")
        for depth in range(count_layers(ours, stack)):
            layer, own = f"model.{stack}.layers.{depth}", f"{stack}.{depth}"
            norms = ["own_norm", "feedforward.0"]
            found |= _attention_places(ours, f"{layer}.self_attn", f"{own}.own")
            if stack == "decoder":
                norms.insert(1, "image_norm")
                found |= _attention_places(ours, f"{layer}.src_attn", f"{own}.image")
            for number, norm in enumerate(norms):
                found |= _norm_places(ours, f"{layer}.sublayer.{number}.norm", f"{own}.{norm}")
            found |= linear_places(ours, f"{layer}.feed_forward.w_1", f"{own}.feedforward.1")
            found |= linear_places(ours, f"{layer}.feed_forward.w_2", f"{own}.feedforward.3")
    return found


def _attention_places(ours: Weights, layer: str, own: str) -> dict[str, Place]:
    """Their four layers make queries, keys, values and outputs. We join some of them."""
    width = len(ours["head.weight"])
    found: dict[str, Place] = {}
    for kind in ("weight", "bias"):
        joined = (ours.get(f"{own}_{part}.{kind}") for part in ("query", "input", "output"))
        blocks = [block for one in joined if one is not None for block in one.split(width)]
        found |= {f"{layer}.linears.{n}.{kind}": Place([block]) for n, block in enumerate(blocks)}
    return found


def _norm_places(ours: Weights, norm: str, own: str) -> dict[str, Place]:
    """They divide by the unbiased standard deviation, which is the same as a smaller gain."""
    gain = ours[f"{own}.weight"]
    return {
        f"{norm}.a_2": Place([gain], scale=(1 - 1 / len(gain)) ** 0.5),
        f"{norm}.b_2": Place([ours[f"{own}.bias"]]),
    }
