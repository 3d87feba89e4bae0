"""An image encoder whose last blocks learn with the policy."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import dropwhile
from typing import Any

import torch
from torch import nn

from rlcap.data.features import Batch, as_regions
from rlcap.errors import RlcapError
from rlcap.hardware import Hardware
from rlcap.modeling.partly_trained import PartlyTrained
from rlcap.vision.pixels import PixelEncoder
from rlcap.vision.pooling import pool_boxes, pool_grid
from rlcap.vision.pretrained import PretrainedEncoder


class TunedEncoder(nn.Module):
    """Makes a batch's features from its photographs, as `prepare` did, but with gradients."""

    def __init__(self, description: Mapping[str, Any] | None, blocks: int, rate: float) -> None:
        super().__init__()
        if description is None or description["name"] == PixelEncoder.NAME:
            raise RlcapError(
                "tune_encoder needs data that was prepared from --images by a pretrained encoder"
            )
        self.learning_rate = rate
        self.encoder = PartlyTrained(partial(_load, dict(description), blocks))

    def forward(self, batch: Batch) -> Batch:
        encoder = self.encoder.model
        pooled, maps = encoder(list(map(encoder.resize, batch.photographs)))
        parts = {"pooled": pooled, "regions": as_regions(pool_grid(maps, batch.features.grid_side))}
        if batch.features.graphs is not None and batch.features.graphs.features is not None:
            boxes = batch.graphs.boxes.split(batch.graphs.real.sum(1).tolist())
            in_boxes = map(pool_boxes, maps, (own.tolist() for own in boxes))
            parts["graphs"] = replace(batch.graphs, features=torch.cat(list(in_boxes)).float())
        return batch.seen_as(**parts)


def _load(description: dict[str, Any], blocks: int) -> nn.Module:
    encoder = PretrainedEncoder(hardware=Hardware.choose("cpu", "fp32"), **description)
    stacks = [module for module in encoder.modules() if isinstance(module, nn.ModuleList)]
    # The largest stack holds a transformer's layers, or a convolutional model's stages.
    stack = max(
        stacks, key=lambda one: sum(p.numel() for p in one.parameters()), default=nn.ModuleList()
    )
    if blocks > len(stack):
        raise RlcapError(
            f"tune_encoder={blocks}, but {description['name']} has {len(stack)} blocks"
        )
    first = next(stack[-blocks].parameters())
    encoder.requires_grad_(False)
    for weight in dropwhile(lambda weight: weight is not first, encoder.parameters()):
        weight.requires_grad_()
    return encoder
