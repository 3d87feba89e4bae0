"""What a run shows in TensorBoard."""

import logging
import textwrap
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from rlcap.data.dataset import Dataset
from rlcap.errors import RlcapError
from rlcap.vision.drawing import Trace, caption_panel, contact_sheet, graph_panel, shrink

logger = logging.getLogger(__name__)


class Board:
    """Averages training curves between points, and shows the same few examples over time."""

    def __init__(self, folder: Path, first_step: int, data: Dataset, examples: list[int]) -> None:
        # What an interrupted run wrote after its last checkpoint is about to be written again.
        self._writer = SummaryWriter(str(folder), purge_step=first_step, flush_secs=2)
        self._pending: dict[str, list[Tensor | float]] = defaultdict(list)
        self._examples = [data.examples[index] for index in examples]
        self._shows_questions = bool(data.features.questions)
        self._pictures: list[Image.Image] = []
        try:
            if data.open_image:
                self._pictures = [shrink(data.open_image(index)) for index in examples]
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

    def mark(self, step: int, tag: str, value: float) -> None:
        self._writer.add_scalar(tag, value, step)

    def show_validation(
        self, step: int, figures: Mapping[str, float], captions: list[str], traces: list[Trace]
    ) -> None:
        for name, value in figures.items():
            self._writer.add_scalar(f"val/{name}", value, step)
        lines = []
        for example, caption in zip(self._examples, captions, strict=False):
            asked = example.questions if self._shows_questions else []
            lines += [example.image, *(f"  question:  {question.text}" for question in asked)]
            lines += [f"  policy:    {caption}"]
            lines += [*(f"  reference: {first}" for first in example.captions[:1]), ""]
        # Indented, it is a code block, so that Markdown and HTML in a caption stay text.
        self._writer.add_text("captions", textwrap.indent("\n".join(lines), "    "), step)
        if self._pictures:
            if traces:
                graphs = (graph for example in self._examples for graph in example.graphs if graph)
                panels = map(graph_panel, self._pictures, graphs, traces)
            else:
                panels = map(caption_panel, self._pictures, captions)
            sheet = np.asarray(contact_sheet(list(panels)))
            self._writer.add_image("photographs", sheet, step, dataformats="HWC")
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
