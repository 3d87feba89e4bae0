"""The options of `rlcap prepare`, and the combinations of them that make no sense."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from rlcap.data.sources import Sources
from rlcap.defaults import NO_ENCODER
from rlcap.errors import RlcapError, require_range

if TYPE_CHECKING:
    from rlcap.hardware import Hardware
    from rlcap.vision.detector import DetectorLike


@dataclass(kw_only=True)
class Options:
    """As `rlcap.prepare` describes them."""

    sources: Sources | None
    images: Path | None
    features: list[Path]
    encoder: str | None
    grid: int | None
    entities: Path | None
    box_features: Path | None
    questions: Path | None
    ocr: Path | bool
    predictor: Path | None
    detector: "DetectorLike | None"
    skip_broken: bool
    seed: int
    device: str
    precision: str

    def __post_init__(self) -> None:
        for option, value in {"--encoder": self.encoder, "--grid": self.grid}.items():
            if self.features and value is not None:
                raise RlcapError(
                    f"{option} computes features from --images; leave it out with --features"
                )
        require_range("--grid", 0 if self.grid is None else self.grid, 0, whole=True)
        if not self.sources and (self.entities or self.box_features):
            raise RlcapError(
                "--entities and --box-features give graphs to captions; name those too"
            )
        if self.sources:
            self._check_layout(self.sources)

    @cached_property
    def hardware(self) -> "Hardware":
        from rlcap.hardware import Hardware

        return Hardware.choose(self.device, self.precision)

    @property
    def encodes(self) -> bool:
        return bool(self.images) and not self.features and self.encoder != NO_ENCODER

    @property
    def reads_layout(self) -> bool:
        """Whether the captions are in the asg2cap layout."""
        return bool(self.box_features or (self.sources and self.sources.is_asg2cap))

    @property
    def looks_at_photographs(self) -> bool:
        """Whether a model other than the encoder does."""
        return self.ocr is True or bool(self.predictor or self.detector)

    def check_without_photographs(self, has_scenes: bool) -> None:
        if self.looks_at_photographs:
            raise RlcapError(
                "--ocr, --predictor and --detector read the photographs; give --images"
            )
        for option, value in {"--encoder": self.encoder, "--grid": self.grid}.items():
            if value not in (None, NO_ENCODER):
                raise RlcapError(f"{option} computes features from photographs; give --images")
        if not (self.features or self.ocr or has_scenes or self.encoder == NO_ENCODER):
            raise RlcapError("give a folder of photographs (--images) or of features (--features)")

    def _check_layout(self, sources: Sources) -> None:
        source = sources.paths[0]
        if self.box_features and not source.is_dir():
            raise RlcapError(
                f"--box-features goes with the asg2cap layout's annotation folder, and {source} is "
                "not a folder"
            )
        if self.reads_layout:
            layout = f"{source} is read as the asg2cap layout"
            if len(self.features) != bool(self.box_features):
                raise RlcapError(
                    f"{layout}: give both --features and --box-features, or --images alone"
                )
            if self.entities:
                raise RlcapError(f"{layout}, which has graphs of its own; leave out --entities")
