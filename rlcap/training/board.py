"""What a run shows in TensorBoard."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from PIL import Image
from torch import Tensor

from rlcap.data.dataset import Dataset
from rlcap.errors import RlcapError
from rlcap.text.terminal import printable
from rlcap.training.events import EventLog
from rlcap.vision.drawing import Trace, caption_panel, contact_sheet, graph_panel, shrink

logger = logging.getLogger(__name__)


class Board:
    """Averages training curves between points, and shows the same few examples over time."""

    def __init__(self, folder: Path, first_step: int, data: Dataset, examples: list[int]) -> None:
        self._events = EventLog(folder, first_step)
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
        self._events.add_scalars(step, means)
        return means

    def mark(self, step: int, tag: str, value: float) -> None:
        self._events.add_scalars(step, {tag: value})

    def show_validation(
        self, step: int, figures: Mapping[str, float], captions: list[str], traces: list[Trace]
    ) -> None:
        self._events.add_scalars(step, {f"val/{name}": figures[name] for name in figures})
        lines = []
        for example, caption in zip(self._examples, captions, strict=False):
            asked = example.questions if self._shows_questions else []
            lines += [example.image, *(f"  question:  {question.text}" for question in asked)]
            lines += [f"  policy:    {caption}"]
            lines += [*(f"  reference: {first}" for first in example.captions[:1]), ""]
        self._events.add_markdown(step, "captions", as_plain_text(lines))
        if self._pictures:
            if traces:
                graphs = (graph for example in self._examples for graph in example.graphs if graph)
                panels = map(graph_panel, self._pictures, graphs, traces)
            else:
                panels = map(caption_panel, self._pictures, captions)
            self._events.add_image(step, "photographs", contact_sheet(list(panels)))

    def sync(self) -> None:
        self._events.sync()


def as_plain_text(lines: Iterable[str]) -> str:
    """A Markdown code block, in which nothing is markup. Only a line break could end it."""
    return "\n".join(f"    {printable(line)}" for line in lines)
