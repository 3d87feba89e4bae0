"""Opening photographs."""

import hashlib
import struct
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from rlcap.errors import RlcapError, name_some
from rlcap.limits import IMAGE_PIXELS

T = TypeVar("T")

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"})
_RUN_GHOSTSCRIPT = ("EPS", "IPTC")  # Pillow goes by content, so a .jpg could be one of these.
_WHOLE_ENDINGS = (b"\xff\xd9", b"IEND\xaeB`\x82")  # Of a JPEG and of a PNG.
_BAD_EXIF = (SyntaxError, TypeError, ValueError, struct.error)  # A viewer shows these all the same.

# Pillow's own limit is lower than ours, and has no setting but this one.
Image.MAX_IMAGE_PIXELS = IMAGE_PIXELS
warnings.simplefilter("error", Image.DecompressionBombWarning)
# These are about damaged metadata, and name no file.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Tiff|Jpeg)ImagePlugin")


def open_image(path: Path) -> Image.Image:
    """Read a photograph as a viewer shows it: upright, in RGB, white where transparent."""
    with _opened(path) as image:
        image.load()
        with suppress(*_BAD_EXIF):
            ImageOps.exif_transpose(image, in_place=True)
        image.info.pop("exif", None)
        if image.mode[0] in "IF":  # Pillow would clip these to white instead of scaling.
            image = _in_eight_bits(image)
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return image.convert("RGB")


def image_size(path: Path) -> tuple[int, int]:
    """The width and height that `open_image` gives, from the header where the format allows."""
    with _opened(path) as stored:
        if stored.format == "TIFF":  # Pillow turns these itself, as it loads them.
            stored.load()
        with suppress(*_BAD_EXIF):
            if stored.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8):  # On its side.
                return stored.height, stored.width
        return stored.size


def check_image(path: Path, decode: bool) -> str:
    """Refuse a broken photograph, and give a digest of the file.

    Without `decode`, a sound header and ending are trusted, which costs a tenth as much.
    """
    with _opened(path), path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:32]
        file.seek(max(file.tell() - max(map(len, _WHOLE_ENDINGS)), 0))
        looks_whole = file.read().endswith(_WHOLE_ENDINGS)
    if decode or not looks_whole:
        open_image(path)
    return digest


def _in_eight_bits(image: Image.Image) -> Image.Image:
    """Integers of 32 bits and floats do not say what white is, so the brightest pixel decides."""
    values = np.asarray(image)
    if image.mode == "F":
        brightest = values.max(initial=0, where=np.isfinite(values))
        white = 1 if brightest < 2 else 255 if brightest < 2 * 255 else max(brightest, 65535)
        grey = (np.nan_to_num(values).clip(0, white) * (255 / white)).round()
    elif image.mode == "I":
        is_unsigned = getattr(image, "tag_v2", {}).get(ExifTags.Base.SampleFormat, (1,)) == (1,)
        values = values.view(np.uint32) if is_unsigned else values.clip(0)
        depths = 8, 16, 24, 32 if is_unsigned else 31
        grey = values >> (next(bits for bits in depths if int(values.max()) < 2**bits) - 8)
    else:
        grey = values >> 8
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey.astype(np.uint8))


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as stored:
            if stored.width * stored.height > IMAGE_PIXELS:
                raise Image.DecompressionBombError
            if stored.format in _RUN_GHOSTSCRIPT:
                raise UnidentifiedImageError
            yield stored
    except Exception as error:  # On damaged files, Pillow's decoders raise a dozen kinds.
        raise RlcapError(f"cannot read the image {path}: {_cause(error, path)}") from error


def _cause(error: Exception, path: Path) -> str:
    if isinstance(error, Image.DecompressionBombError | Image.DecompressionBombWarning):
        return f"it has more than the limit of {IMAGE_PIXELS:,} pixels; scale it down"
    if isinstance(error, MemoryError):
        return "it does not fit in memory; scale it down"
    if isinstance(error, UnidentifiedImageError):
        return (
            "it is damaged, or of no known format" if path.stat().st_size else "the file is empty"
        )
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return f"it is cut short or damaged ({error})"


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
