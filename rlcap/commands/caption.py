"""`rlcap caption`: captions for new photographs."""

from pathlib import Path

import numpy as np
import torch

from rlcap.data.dataset import Features
from rlcap.decoding.search import decode
from rlcap.errors import RlcapError, require_range
from rlcap.folders import PathLike
from rlcap.hardware import Hardware
from rlcap.rewards.episodes import spell
from rlcap.training.run import Run
from rlcap.vision.encoders import encode_files, load_encoder
from rlcap.vision.images import find_images


def caption(
    run: PathLike,
    *images: PathLike,
    beam: int = 1,
    checkpoint: str = "best",
    device: str = "auto",
    precision: str = "auto",
) -> list[dict[str, str]]:
    """An `{"image", "caption"}` for each photograph, and for each one in or below a folder."""
    opened, hardware = Run(run), Hardware.choose(device, precision)
    require_range("the beam", beam, 1, whole=True)
    if opened.encoder is None:
        raise RlcapError(
            f"{run} was trained on ready-made features, so it has no encoder for photographs; "
            "prepare their features as a data set and use `rlcap evaluate --data --output`"
        )
    files = [file for image in images for file in _files(Path(image))]
    if not files:
        return []
    policy = opened.load_policy(checkpoint).to(hardware.device)
    encoder = load_encoder(hardware, **opened.encoder)
    encoded = encode_files(encoder, files, [[]] * len(files), hardware.device)
    features = Features(np.stack([vector for vector, _ in encoded]))
    actions = decode(policy, features, torch.arange(len(files)), opened.max_length, hardware, beam)
    captions = spell(opened.vocabulary, actions)
    return [{"image": str(f), "caption": c} for f, c in zip(files, captions, strict=True)]


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise RlcapError(f"{path} does not exist")
    files = find_images(path) if path.is_dir() else [path]
    if not files:
        raise RlcapError(f"{path} holds no photographs")
    return files
