"""One record of a data set."""

from dataclasses import dataclass, field
from typing import Any

from rlcap.graphs.asg import Graph

SPLITS = ("train", "val", "test")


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
