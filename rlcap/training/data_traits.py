"""What a run remembers of its data: enough to know it again, and to tell what else fits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from rlcap.data.dataset import Dataset
from rlcap.data.text_tables import OcrTable
from rlcap.errors import RlcapError

_WIDTHS = {"pooled": "{}", "regions": "{} a region", "boxes": "{} a box", "ocr": "{} an OCR token"}
_OCR_KINDS = {None: "no OCR tokens", True: "OCR boxes", False: "OCR tokens without boxes"}


@dataclass(frozen=True, kw_only=True)
class DataTraits:
    """The fields are keys of run.json. Those with a default may be absent there."""

    encoder: dict[str, Any] | None = None
    feature_sizes: dict[str, int]
    grid_side: int = 0
    ocr_boxes: bool = False
    data_fingerprint: str
    features_digest: str = ""
    data_is_prepared: bool = True

    @classmethod
    def of(cls, data: Dataset) -> Self:
        return cls(
            encoder=data.encoder,
            feature_sizes=data.features.sizes,
            grid_side=data.features.grid_side,
            ocr_boxes=bool(data.features.ocr and data.features.ocr.has_boxes),
            data_fingerprint=data.fingerprint,
            features_digest=_features_digest(data),
            data_is_prepared=data.is_stored,
        )

    @classmethod
    def read(cls, manifest: Mapping[str, Any]) -> Self:
        return cls(**{key: manifest[key] for key in cls.__annotations__ if key in manifest})

    def describe(self, data: Dataset) -> bool:
        """Whether this is the same data. Features count whole where both sides have a digest."""
        digests = {self.features_digest, _features_digest(data)} - {""}
        return data.fingerprint == self.data_fingerprint and len(digests) <= 1

    def require_same_ocr(self, ocr: OcrTable | None, source: object, run: Path) -> None:
        """M4C goes by its tokens' boxes or by their order, and is lost with the other."""
        ours = self.ocr_boxes if "ocr" in self.feature_sizes else None
        theirs = ocr.has_boxes if ocr and any(ocr.tokens) else ours if ocr else None
        if ours != theirs:
            raise RlcapError(
                f"{run} was trained on {_OCR_KINDS[ours]}, but {source} has {_OCR_KINDS[theirs]}"
            )

    def require_same_features(self, data: Dataset, used: Sequence[str], run: Path) -> None:
        sizes = data.features.sizes
        if ("questions" in sizes) != ("questions" in self.feature_sizes):
            task = "caption" if "questions" in sizes else "answer questions"
            raise RlcapError(f"{run} was trained to {task}, and {data.source} is not for that")
        same_encoder = not self.encoder or not data.encoder or self.encoder == data.encoder
        if not same_encoder or any(self.feature_sizes[kind] != sizes.get(kind) for kind in used):
            raise RlcapError(
                f"the run {run} was trained on {_features(self.encoder, self.feature_sizes)}, "
                f"but {data.source} has {_features(data.encoder, sizes)}"
            )


def _features_digest(data: Dataset) -> str:
    return getattr(data, "whole", data).features_digest  # A view leaves it to the whole.


def _features(encoder: Mapping[str, Any] | None, sizes: Mapping[str, int]) -> str:
    widths = " and ".join(text.format(sizes[k]) for k, text in _WIDTHS.items() if k in sizes)
    return f"{encoder['name'] if encoder else 'ready-made'} features of width {widths}"
