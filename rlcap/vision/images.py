"""Opening photographs."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from rlcap.errors import RlcapError

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"})


def open_image(path: Path) -> Image.Image:
    """Read a photograph as a viewer shows it: upright, in RGB, white where transparent."""
    try:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored)
    except (OSError, Image.DecompressionBombError) as error:
        raise RlcapError(f"cannot read the image {path}: {error}") from error
    if image.mode.startswith("I;16"):  # Pillow would clip these to white instead of scaling.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def find_images(folder: Path) -> list[Path]:
    """Every photograph in or below `folder`, by name. Hidden files are left out."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")
    )
