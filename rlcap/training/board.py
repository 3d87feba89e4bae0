"""What a run shows in TensorBoard."""

import logging
import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from rlcap.data.dataset import Dataset
from rlcap.errors import RlcapError

logger = logging.getLogger(__name__)

_SHOWN = 8
_TILE = 192
_STRIP = 76


class Board:
    """Averages training curves between points, and shows the same few examples over time."""

    def __init__(self, folder: Path, first_step: int, data: Dataset, examples: list[int]) -> None:
        # What an interrupted run wrote after its last checkpoint is about to be written again.
        self._writer = SummaryWriter(str(folder), purge_step=first_step, flush_secs=2)
        self._pending: dict[str, list[Tensor | float]] = defaultdict(list)
        self._examples = [data.examples[index] for index in examples[:_SHOWN]]
        self._pictures: list[Image.Image] = []
        try:
            if data.open_image:
                size = _TILE, _TILE
                pictures = map(data.open_image, examples[:_SHOWN])
                self._pictures = [ImageOps.pad(p, size, color="white") for p in pictures]
        except RlcapError as error:  # Training needs only the features.
            logger.warning(f"TensorBoard will show no photographs: {error}")

    def accumulate(self, curves: Mapping[str, Tensor | float]) -> None:
        for tag, value in curves.items():
            self._pending[tag].append(value)

    def plot(self, step: int) -> dict[str, float]:
        """Write, and return, the mean of each curve since its last point."""
        means = {tag: float(sum(values)) / len(values) for tag, values in self._pending.items()}
        self._pending.clear()
        for tag, mean in means.items():
            self._writer.add_scalar(tag, mean, step)
        self._writer.flush()
        return means

    def show_validation(
        self, step: int, figures: Mapping[str, float], captions: Sequence[str]
    ) -> None:
        for name, value in figures.items():
            self._writer.add_scalar(f"val/{name}", value, step)
        lines = []
        for example, caption in zip(self._examples, captions, strict=False):
            lines += [example.image, f"  policy:    {caption}"]
            lines += [f"  reference: {example.captions[0]}", ""]
        # Indented, it is a code block, so that Markdown and HTML in a caption stay text.
        self._writer.add_text("captions", textwrap.indent("\n".join(lines), "    "), step)
        if self._pictures:
            sheet = np.asarray(_contact_sheet(self._pictures, captions))
            self._writer.add_image("photographs", sheet, step, dataformats="HWC")
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()


def _contact_sheet(pictures: Sequence[Image.Image], captions: Sequence[str]) -> Image.Image:
    across, pitch = 4, _TILE + 8
    down = -(-len(pictures) // across)
    sheet = Image.new("RGB", (across * pitch, down * (_TILE + _STRIP)), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)
    for index, (picture, caption) in enumerate(zip(pictures, captions, strict=False)):
        left, top = index % across * pitch, index // across * (_TILE + _STRIP)
        sheet.paste(picture, (left, top))
        text = textwrap.fill(caption, 30, max_lines=4)
        pen.multiline_text((left + 2, top + _TILE + 2), text, "black", font, spacing=2)
    return sheet
