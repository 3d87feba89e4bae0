"""Image features from any transformers vision encoder."""

from collections.abc import Sequence
from math import isqrt
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from rlcap.graphs.asg import Box
from rlcap.hardware import Hardware
from rlcap.hub import loading
from rlcap.vision.pooling import as_stored, pool_boxes, pool_grid


class PretrainedEncoder(nn.Module):
    """Turns photographs into one vector each.

    The whole frame is squeezed to the model's input size: a centre crop would cut off
    things that the captions mention. A convolutional model gives the mean of its last
    map, and a transformer its summary token beside the mean of all tokens.
    """

    _mean: Tensor
    _std: Tensor

    def __init__(
        self, name: str, hardware: Hardware, preprocessing: dict[str, Any] | None = None
    ) -> None:
        super().__init__()
        with loading(f"the image encoder {name!r}") as transformers:
            self.model, self._has_pooler = _load_vision_model(transformers, name)
            preprocessing = preprocessing or _read_preprocessing(name)
        self._hardware = hardware
        self._size = preprocessing["width"], preprocessing["height"]
        for key in ("mean", "std"):
            self.register_buffer(f"_{key}", torch.tensor(preprocessing[key]).view(-1, 1, 1), False)
        self.to(hardware.device)
        self.description: dict[str, Any] = {"name": name, "preprocessing": preprocessing}

    def resize(self, image: Image.Image) -> np.ndarray:
        return np.asarray(image.resize(self._size, Image.Resampling.BICUBIC))

    @torch.inference_mode()
    def encode(
        self, pixels: Sequence[np.ndarray], boxes: Sequence[Sequence[Box]], grid: int = 0
    ) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
        with self._hardware.autocast():
            pooled, maps = self(pixels)
        by_image = [vectors.cpu().numpy() for vectors in map(pool_boxes, maps, boxes)]
        return pooled.cpu().numpy(), by_image, as_stored(pool_grid(maps, grid))

    def forward(self, pixels: Sequence[np.ndarray]) -> tuple[Tensor, Tensor]:
        """Each image's vector, and its map [channels, rows, columns]."""
        # Permuted but not copied, this is the channels-last layout that convolutions prefer.
        batch = torch.from_numpy(np.stack(pixels)).to(self._mean.device).permute(0, 3, 1, 2)
        output = self.model(pixel_values=(batch / 255 - self._mean) / self._std)
        hidden = output.last_hidden_state.float()
        if hidden.ndim == 4:
            return hidden.mean((2, 3)), hidden
        summary = output.get("pooler_output") if self._has_pooler else None
        summary = hidden[:, 0] if summary is None else summary.float()
        return torch.cat([summary, hidden.mean(1)], 1), self._patches(hidden)

    def _patches(self, tokens: Tensor) -> Tensor:
        """The tokens as a map. Any summary and register tokens come first, and are left out."""
        (width, height), count = self._size, tokens.shape[1]
        rows, columns = isqrt(count * height // width), isqrt(count * width // height)
        return tokens[:, count - rows * columns :].mT.unflatten(2, (rows, columns))


def _load_vision_model(transformers: Any, name: str) -> tuple[nn.Module, bool]:
    """The model's image tower, and whether its pooler has trained weights."""
    model, report = transformers.AutoModel.from_pretrained(
        name,
        dtype=torch.float32,
        output_loading_info=True,
        use_kernels=False,
        trust_remote_code=False,
    )
    untrained = sorted(key for key in report["missing_keys"] if "pooler" not in key)
    if untrained:
        raise ValueError(f"its checkpoint has no weights for {untrained[0]}")
    model = getattr(model, "vision_model", model)
    if model.main_input_name != "pixel_values":
        raise ValueError("it is not a vision model")
    if hasattr(model.config, "mask_ratio"):  # A masked autoencoder would hide random patches.
        model.config.mask_ratio = 0.0
    return model.eval(), not report["missing_keys"]


def _read_preprocessing(name: str) -> dict[str, Any]:
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    size = processor.crop_size if getattr(processor, "do_center_crop", False) else processor.size
    edge = size.get("shortest_edge")
    normalises = getattr(processor, "do_normalize", False)
    return {
        "width": size.get("width") or edge,
        "height": size.get("height") or edge,
        "mean": list(processor.image_mean) if normalises else [0.0] * 3,
        "std": list(processor.image_std) if normalises else [1.0] * 3,
    }
