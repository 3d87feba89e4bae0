"""Choosing an image encoder and running it over files."""

import hashlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from PIL import Image
from tqdm import tqdm

from rlcap.errors import RlcapError
from rlcap.graphs.asg import Box
from rlcap.hardware import Hardware
from rlcap.vision.images import open_image
from rlcap.vision.pixels import PixelEncoder
from rlcap.vision.pretrained import PretrainedEncoder


class Encoder(Protocol):
    description: dict[str, Any]
    """The arguments with which `load_encoder` gives the same encoder again."""

    def resize(self, image: Image.Image) -> np.ndarray: ...

    def encode(
        self, pixels: Sequence[np.ndarray], boxes: Sequence[Sequence[Box]], grid: int = 0
    ) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
        """For each resized image: one vector, one a box, and a grid of at most `grid` cells a side.

        All come from a single pass.
        """


def load_encoder(
    hardware: Hardware, name: str, preprocessing: dict[str, Any] | None = None
) -> Encoder:
    """`name` is a model on the Hugging Face hub, a folder that holds one, or `pixels`."""
    if name == PixelEncoder.NAME:
        return PixelEncoder()
    if Path(name).is_dir():
        name = str(Path(name).resolve())
    return PretrainedEncoder(name, hardware, preprocessing)


def weights_digest(encoder: Encoder) -> str:
    """A name says too little: the model that it stands for can be trained further."""
    digest = hashlib.sha256()
    if isinstance(encoder, torch.nn.Module):
        for weight in encoder.state_dict().values():
            digest.update(weight.cpu().contiguous().numpy().data)
    return digest.hexdigest()


def batch_size(device: torch.device) -> int:
    return 8 if device.type == "cpu" else 128  # A small batch stays in a CPU's cache.


def encode_files(
    encoder: Encoder,
    files: Sequence[Path],
    boxes: Sequence[Sequence[Box]],
    device: torch.device,
    grid: int = 0,
    broken: dict[Path, str] | None = None,
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Each file's vector, those of its boxes, and its grid.

    Threads decode the next batch while the encoder works on this one. Given `broken`, a file that
    cannot be read is noted there with the reason, and a blank takes its place.
    """
    size = batch_size(device)

    def load(file: Path) -> np.ndarray:
        try:
            return encoder.resize(open_image(file))
        except RlcapError as error:
            if broken is None:
                raise
            broken[file] = str(error)
            return encoder.resize(Image.new("RGB", (1, 1)))

    bar = tqdm(desc="Encoding", total=len(files), unit="image", disable=None, delay=1)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool, bar:
        upcoming = pool.map(load, files[:size])
        for start in range(size, len(files) + size, size):
            pixels = list(upcoming)
            upcoming = pool.map(load, files[start : start + size])
            yield from zip(*encoder.encode(pixels, boxes[start - size : start], grid), strict=True)
            bar.update(len(pixels))
