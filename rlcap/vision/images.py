"""Opening photographs."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageOps

from rlcap.errors import RlcapError, name_some

T = TypeVar("T")

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"})


def open_image(path: Path) -> Image.Image:
    """Read a photograph as a viewer shows it: upright, in RGB, white where transparent."""
    with _opened(path) as stored:
        image = ImageOps.exif_transpose(stored)
    if image.mode.startswith("I;16"):  # Pillow would clip these to white instead of scaling.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def image_size(path: Path) -> tuple[int, int]:
    """The width and height that `open_image` gives, without decoding the photograph."""
    with _opened(path) as stored:
        lies_on_its_side = stored.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return stored.size[::-1] if lies_on_its_side else stored.size


def is_readable(path: Path) -> bool:
    """By its header."""
    try:
        return bool(image_size(path))
    except RlcapError:
        return False


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as stored:
            yield stored
    except (OSError, Image.DecompressionBombError) as error:
        raise RlcapError(f"cannot read the image {path}: {error}") from error


def try_images(open_one: Callable[[T], object], which: Sequence[T]) -> None:
    """Name the broken photographs together, before any long work."""

    def problem(one: T) -> str | None:
        try:
            open_one(one)
        except RlcapError as error:
            return str(error)
        return None

    with ThreadPoolExecutor() as pool:
        if problems := list(filter(None, pool.map(problem, which))):
            raise RlcapError(name_some(problems))


def find_images(folder: Path) -> list[Path]:
    """Every photograph in or below `folder`, by name. Hidden files and folders are left out."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in IMAGE_SUFFIXES
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
