"""The one reader of captions, for `prepare` and `score`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rlcap.data.captions import read_captions
from rlcap.data.example import Example
from rlcap.data.splits import assign_splits
from rlcap.folders import PathLike

SourcesLike = PathLike | Sequence[PathLike]


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What a file cannot say of itself."""

    encoding: str = "utf-8"
    image_column: str | None = None
    caption_column: str | None = None
    split_column: str | None = None


class Sources:
    """Some caption files or folders, read as one."""

    def __init__(self, given: SourcesLike, reading: Reading) -> None:
        listed = given if isinstance(given, list | tuple) else [given]
        self.paths = [Path(one).expanduser() for one in listed]
        self.reading = reading

    def examples(self) -> list[Example]:
        """One an image, with the splits that the files give."""
        return read_captions(self.paths[0])

    def split(self, examples: list[Example], seed: int) -> list[Example]:
        """Give every example a split."""
        return assign_splits(examples, self.paths[0], seed)

    def photographs(self) -> Path | None:
        """The folder of the photographs, where the format says which it is."""
        return None

    def unpack_photographs(self, folder: Path) -> bool:
        """Write out any photographs that the files hold, each as `folder / example.image`."""
        return False
