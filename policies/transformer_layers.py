"""The transformer's layers. They work on packed rows, so only attention sees any padding."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rlcap.modeling.layers import Linear
from rlcap.modeling.regions import Groups, Memory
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
        projected = images.pad(self.own_input(self.own_norm(regions)))
        seen = self.attend(*projected.chunk(3, 2), attn_mask=real[:, None, None])
        regions = regions + self.dropout(self.own_output(images.pack(seen)))
        return regions + self.dropout(self.feedforward(regions))

    def attend(self, *parts: Tensor, **masking: Tensor | bool) -> Tensor:
        """From queries, keys and values, each [groups, places, width]."""
        seen = F.scaled_dot_product_attention(*map(self.by_head, parts), **masking)  # type: ignore[arg-type]
        return seen.transpose(1, 2).flatten(2)

    def by_head(self, table: Tensor) -> Tensor:
        return table.unflatten(2, (self.heads, -1)).transpose(1, 2)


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
        self, words: Tensor, before: Groups | Tensor, memory: Memory, images: Groups
    ) -> tuple[Tensor, Groups | Tensor, Tensor]:
        """`before` groups `words` into whole captions, or is the cache of each one's caption.

        Returns the new words, the new cache, and the attention [examples, heads, rows, regions].
        """
        projected = self.own_input(self.own_norm(words))
        if isinstance(before, Groups):
            seen = before.pack(self.attend(*before.pad(projected).chunk(3, 2), is_causal=True))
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
