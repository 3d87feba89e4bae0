"""The transformer's layers. They work on packed rows, so only attention sees any padding."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rlcap.modeling.layers import Linear
from rlcap.modeling.regions import Groups, Memory, padding_of
from rlcap.modeling.unroll import at_least_float32


def layer_norm(width: int) -> nn.LayerNorm:
    return nn.LayerNorm(width, eps=1e-6)


class EncoderLayer(nn.Module):
    def __init__(self, width: int, heads: int, feedforward_width: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, nn.Dropout(dropout)
        self.own_norm = layer_norm(width)
        self.own_input, self.own_output = Linear(width, 3 * width), Linear(width, width)
        self.feedforward = nn.Sequential(
            layer_norm(width),
            Linear(width, feedforward_width),
            nn.ReLU(),
            Linear(feedforward_width, width),
        )

    def forward(self, regions: Tensor, images: Groups, real: Tensor) -> Tensor:
        return self.read(regions, images, real)[0]

    def read(self, rows: Tensor, groups: Groups, real: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The rows once each has seen its whole group, and the keys and values that they saw."""
        queries, keys, values = groups.pad(self.own_input(self.own_norm(rows))).chunk(3, 2)
        seen = self.attend(queries, keys, values, attn_mask=real[:, None, None])
        return self.finish(rows, groups.pack(seen)), keys, values

    def finish(self, rows: Tensor, seen: Tensor) -> Tensor:
        rows = rows + self.dropout(self.own_output(seen))
        return rows + self.dropout(self.feedforward(rows))

    def attend(self, *parts: Tensor, **masking: Tensor | bool | None) -> Tensor:
        """From queries, keys and values, each [groups, places, width]."""
        seen = F.scaled_dot_product_attention(*map(self.by_head, parts), **masking)  # type: ignore[arg-type]
        return seen.transpose(1, 2).flatten(2)

    def by_head(self, table: Tensor) -> Tensor:
        return table.unflatten(2, (self.heads, -1)).transpose(1, 2)


class Sight(NamedTuple):
    """A word sees those of its group that `mask` allows, or else the earlier ones."""

    groups: Groups
    mask: Tensor | None = None


class DecoderLayer(EncoderLayer):
    def __init__(self, width: int, heads: int, feedforward_width: int, dropout: float) -> None:
        super().__init__(width, heads, feedforward_width, dropout)
        self.image_norm, self.image_input = layer_norm(width), nn.Linear(width, 2 * width)
        self.image_query, self.image_output = Linear(width, width), Linear(width, width)

    def remember(self, regions: Tensor, images: Groups, padding: Tensor) -> Memory:
        keys, values = map(self.by_head, images.pad(self.image_input(regions)).chunk(2, 2))
        keys = keys * keys.shape[3] ** -0.5
        return Memory(values.contiguous(), keys.contiguous(), padding[:, None, None])

    def forward(  # type: ignore[override]
        self, words: Tensor, before: Sight | Tensor, memory: Memory, images: Groups
    ) -> tuple[Tensor, Sight | Tensor, Tensor]:
        """`before` says which of `words` come before each, or is the cache of each one's caption.

        Returns the new words, the new cache, and the attention [examples, heads, rows, regions].
        """
        projected = self.own_input(self.own_norm(words))
        if isinstance(before, Sight):
            groups, mask = before
            parts = groups.pad(projected).chunk(3, 2)
            seen = groups.pack(self.attend(*parts, attn_mask=mask, is_causal=mask is None))
        else:
            query, new = projected[:, None].tensor_split([words.shape[1]], 2)
            before = torch.cat([before, new], 1)
            seen = self.attend(query, *before.chunk(2, 2))[:, 0]
        words = words + self.dropout(self.own_output(seen))

        queries = self.by_head(images.pad(self.image_query(self.image_norm(words))))
        attention = (at_least_float32(queries @ memory.keys.mT) + memory.padding).softmax(3)
        seen = images.pack((attention @ memory.values).transpose(1, 2).flatten(2))
        words = words + self.dropout(self.image_output(seen))
        return words + self.dropout(self.feedforward(words)), before, attention


class JointLayer(EncoderLayer):
    """One layer for inputs, which see each other, and for words, which also see earlier words."""

    def read_inputs(self, rows: Tensor, examples: Groups, real: Tensor) -> tuple[Tensor, Memory]:
        rows, keys, values = self.read(rows, examples, real)
        values, keys = (self.by_head(part).contiguous() for part in (values, keys))
        return rows, Memory(values, keys, padding_of(real)[:, None, None])

    def read_word(
        self, words: Tensor, cache: Tensor, memory: Memory, examples: Groups
    ) -> tuple[Tensor, Tensor]:
        """`cache` has the keys and values of each row's earlier words, and gains this one's."""
        query, new = self.own_input(self.own_norm(words)).tensor_split([words.shape[1]], 1)
        query = query * (words.shape[1] / self.heads) ** -0.5
        cache = torch.cat([cache, new[:, None]], 1)
        keys, values = map(self.by_head, cache.chunk(2, 2))
        on_inputs = self.by_head(examples.pad(query)) @ memory.keys.mT + memory.padding
        on_words = (self.by_head(query[:, None]) @ keys.mT)[:, :, 0]
        weights = torch.cat([examples.pack(on_inputs.transpose(1, 2)), on_words], 2).softmax(2)
        on_inputs, on_words = weights.tensor_split([memory.keys.shape[2]], 2)
        seen = examples.pad(on_inputs).transpose(1, 2) @ memory.values
        seen = examples.pack(seen.transpose(1, 2)) + (on_words[:, :, None] @ values)[:, :, 0]
        return self.finish(words, seen.flatten(1)), cache
