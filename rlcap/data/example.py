"""One record of a data set."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rlcap.graphs.asg import Box, Graph

SPLITS = ("train", "val", "test")


class Question(NamedTuple):
    id: int | str
    text: str
    answers: list[str]
    columns: dict[str, Any] | None = None


class OcrToken(NamedTuple):
    word: str
    box: Box | None
    """In fractions of the frame."""


@dataclass(slots=True)
class Example:
    """An image and its reference captions."""

    image: str
    """The photograph's file name, or its path below the image folder."""
    image_id: int | str
    """The id that results are filed under: the caption file's own, else `image`."""
    captions: list[str]
    split: str | None = None
    columns: dict[str, Any] = field(default_factory=dict)
    """The record's other keys. Rewards receive them by name."""
    graphs: list[Graph | None] = field(default_factory=list)
    """One for each caption, or none at all. A data set's stay on disk until `per_graph`."""
    questions: list[Question] = field(default_factory=list)
    ocr: list[OcrToken] | None = None
    """The words that the image shows, unless nothing has looked for them."""
    scene: Graph | None = None
    """The graph of the whole image. A data set's stay on disk until `per_scene`."""
    is_drawn: bool = field(default=False, compare=False)
    """While it is being prepared: whether a draw, and not the user, held it out."""


Placed = tuple[str, Example]
"""A record with its place in the file, for error messages."""
