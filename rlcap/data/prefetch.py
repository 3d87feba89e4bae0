"""Reading the features of the next batches while the device works on these."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from rlcap.data.features import Batch, Features, place_regions


class Prefetcher:
    """Its batches all have as many regions, and come from pinned memory."""

    def __init__(self, features: Features, device: torch.device, with_regions: bool) -> None:
        self._features, self._device, self._with_regions = features, device, with_regions
        starts = features.region_starts
        self._most_regions = 0 if starts is None else int(np.diff(starts).max())
        self._thread = ThreadPoolExecutor(1)
        self._ordered: dict[tuple[int, ...], Future[list[Tensor]]] = {}

    def batches(self, wanted: Sequence[Tensor], upcoming: Sequence[Tensor]) -> list[Batch]:
        """A batch for each of `wanted`, which are examples. `upcoming` will be wanted next."""
        orders = [self._order(examples) for examples in wanted]
        self._ordered = {tuple(examples.tolist()): self._order(examples) for examples in upcoming}
        return [self._place(one, order.result()) for one, order in zip(wanted, orders, strict=True)]

    def _order(self, examples: Tensor) -> Future[list[Tensor]]:
        ordered = self._ordered.get(tuple(examples.tolist()))
        return ordered or self._thread.submit(self._read, examples)

    def _read(self, examples: Tensor) -> list[Tensor]:
        images = self._features.images(examples.numpy())
        parts = [torch.from_numpy(self._features.pooled[images])]
        if self._with_regions:
            parts += self._features.read_regions(images, self._most_regions)
        if self._device.type != "cuda":
            return parts
        with torch.cuda.device(self._device):
            return [part.pin_memory() for part in parts]

    def _place(self, examples: Tensor, parts: list[Tensor]) -> Batch:
        pooled, *regions = (part.to(self._device, non_blocking=True) for part in parts)
        given = {"regions": place_regions(regions, self._device)} if regions else {}
        return Batch(self._features, examples, self._device).seen_as(pooled=pooled, **given)
