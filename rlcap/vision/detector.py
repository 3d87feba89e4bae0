"""Finding boxes in a photograph, with a transformers detector or the user's own function."""

import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from rlcap.errors import RlcapError
from rlcap.graphs.scene import FRAME
from rlcap.hardware import Hardware
from rlcap.hub import load_whole, loading
from rlcap.loading import load_object

logger = logging.getLogger(__name__)

Find = Callable[[Image.Image], Iterable[Mapping[str, Any]]]
DetectorLike = str | Find

_LEAST_SCORE, _MOST_BOXES = 0.7, 20
_SHORT_EDGE, _LONG_EDGE = (480, 800), 1333
_RESNET_DEPTHS = {"resnet50": [3, 4, 6, 3], "resnet101": [3, 4, 23, 3]}


class Detections(NamedTuple):
    boxes: np.ndarray
    """[boxes, 4], in fractions of the frame."""
    names: list[str | None]
    scores: np.ndarray


class Detector:
    """`source` is a model's name or folder, a function, or `file.py:function`.

    A function takes a photograph, and gives `{"box": [x1, y1, x2, y2]}` in pixels for each object,
    with a `name` and a `score` if it has them.
    """

    def __init__(self, source: DetectorLike, hardware: Hardware) -> None:
        if isinstance(source, str):
            source = load_object(source) if ".py:" in source else _Pretrained(source, hardware)
        self._find: Any = source
        self._broken = self._blank = 0

    def __call__(self, image: Image.Image) -> Detections:
        """The best boxes. Where there is none, the whole frame is one."""
        try:
            found = list(self._find(image))
        except Exception as error:
            raise RlcapError(
                f"the detector failed: {error!r} (RLCAP_TRACEBACK=1 shows where)"
            ) from error
        try:
            boxes = np.array([one["box"] for one in found], float).reshape(len(found), 4)
            scores = np.nan_to_num(np.array([one.get("score") for one in found], float), nan=1)
            if ((scores < 0) | (scores > 1)).any():
                raise ValueError("a score is from 0 to 1")
        except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
            raise RlcapError(
                f'the detector must give a {{"box": [x1, y1, x2, y2]}} for each object ({error!r})'
            ) from error
        boxes = (boxes / np.tile(image.size, 2)).clip(0, 1)
        is_whole = ((boxes[:, 2:] - boxes[:, :2]) * image.size > 1).all(1)
        kept = [n for n in np.argsort(-scores, kind="stable") if is_whole[n]][:_MOST_BOXES]
        self._broken += int((~is_whole).sum())
        if not kept:
            self._blank += 1
            return Detections(np.array([FRAME]), [None], np.ones(1))
        names = [found[n].get("name") and str(found[n]["name"]).lower() for n in kept]
        return Detections(boxes[kept], names, scores[kept])

    def report(self) -> None:
        if self._broken:
            logger.warning(
                f"Left out {self._broken:,} of the detector's boxes, which are empty or outside "
                "the photograph. A box is [x1, y1, x2, y2], in pixels."
            )
        if self._blank:
            logger.info(f"Nothing was detected in {self._blank:,} photographs; each is one object.")


class _Pretrained:
    def __init__(self, name: str, hardware: Hardware) -> None:
        with loading(f"the detector {name!r}") as transformers:
            from transformers.models.auto.image_processing_auto import AutoImageProcessor

            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            kind, renamed = transformers.AutoModelForObjectDetection, _without_timm(config)
            self._model = load_whole(kind, name, config=config, key_mapping=renamed)
            self._processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        self._model.to(hardware.device)

    @torch.inference_mode()
    def __call__(self, image: Image.Image) -> list[dict[str, Any]]:
        size = self._processor.size
        if size.get("shortest_edge"):  # Enlarging a small photograph any further shows no more.
            shortest = int(np.clip(min(image.size), *_SHORT_EDGE))
            size = {"shortest_edge": shortest, "longest_edge": _LONG_EDGE}
        inputs = self._processor(images=[image], size=size, return_tensors="pt")
        [found] = self._processor.post_process_object_detection(
            self._model(**inputs.to(self._model.device)), _LEAST_SCORE, [image.size[::-1]]
        )
        rows = zip(*(found[key].tolist() for key in ("boxes", "labels", "scores")), strict=True)
        names = self._model.config.id2label
        return [{"box": box, "name": names[label], "score": score} for box, label, score in rows]


def _without_timm(config: Any) -> dict[str, str] | None:
    """Give DETR transformers' ResNet in place of timm's. Returns how its weights are renamed."""
    import transformers

    depths = _RESNET_DEPTHS.get(getattr(getattr(config, "backbone_config", None), "backbone", ""))
    if config.model_type != "detr" or config.dilation or not depths:
        return None
    config.backbone_config = transformers.ResNetConfig(depths=depths, out_features=["stage4"])
    renamed = {}
    for theirs, shortcut, ours in ("conv", 0, "convolution"), ("bn", 1, "normalization"):
        renamed[rf"\.model\.{theirs}1\."] = f".model.embedder.embedder.{ours}."
        for stage, block in ((s, b) for s, depth in enumerate(depths) for b in range(depth)):
            old, new = rf"\.layer{stage + 1}\.{block}\.", f".encoder.stages.{stage}.layers.{block}."
            renamed[rf"{old}downsample\.{shortcut}\."] = f"{new}shortcut.{ours}."
            renamed |= {rf"{old}{theirs}{n + 1}\.": f"{new}layer.{n}.{ours}." for n in range(3)}
    return renamed
