"""The words that are written in a photograph, from an OCR file or the OCR engine."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from tqdm import tqdm

from rlcap.data.example import Example, OcrToken
from rlcap.data.fields import require, require_id, within_limit
from rlcap.errors import RlcapError, name_some
from rlcap.graphs.asg import Box
from rlcap.graphs.asg_json import is_number
from rlcap.text.copying import plain_words
from rlcap.text.files import read_json
from rlcap.vision.images import open_image
from rlcap.vision.ocr import find_text

logger = logging.getLogger(__name__)

_BROKEN = (0.0, 0.0, 0.0, 0.0)
_ROSETTA_BOX = ("top_left_x", "top_left_y", "width", "height")
_MOST_OVERHANG = 0.5


def as_tokens(found: Iterable[tuple[str, Box | None]]) -> list[OcrToken]:
    """One token a word. Boxes are cut to the frame, and are `_BROKEN` if nothing is left."""
    tokens = []
    for text, box in found:
        if box is not None:
            left, top, right, bottom = (round(min(max(float(edge), 0.0), 1.0), 4) for edge in box)
            box = (left, top, right, bottom) if left < right and top < bottom else _BROKEN
        tokens += [OcrToken(word, box) for word in plain_words(text)]
    return tokens


def _without_broken(images: Sequence[object], found: list[list[OcrToken]]) -> list[list[OcrToken]]:
    broken = [str(i) for i, own in zip(images, found, strict=True) for t in own if t.box is _BROKEN]
    if broken:
        logger.warning(
            f"Left out {len(broken):,} OCR words whose box is empty or outside the photograph, in "
            f"{name_some(list(dict.fromkeys(broken)))}. A box is [x1, y1, x2, y2]."
        )
    return [[token for token in own if token.box is not _BROKEN] for own in found]


def recognise_text(files: Sequence[Path]) -> list[list[OcrToken]]:
    each = tqdm(files, "Reading text", unit="image", disable=None, delay=1)
    return _without_broken(files, [as_tokens(find_text(open_image(file))) for file in each])


def read_ocr(path: Path, examples: Sequence[Example]) -> list[list[OcrToken]]:
    """Each example's tokens. The file names an image by its id or its file."""
    document = read_json(path)
    if not isinstance(document, dict):
        raise RlcapError(f'{path}: expected a map such as {{"a.jpg": ["STOP"]}}, or Rosetta\'s')
    first = document.get("data")
    is_rosetta = isinstance(first, list) and any(
        isinstance(r, dict) and "image_id" in r for r in first[:1]
    )
    by_name = dict(_read_rosetta(document, path) if is_rosetta else _read_map(document, path))

    def find(example: Example) -> list[OcrToken] | None:
        image = PurePosixPath(example.image)
        names = example.image, str(example.image_id), image.name, image.stem
        return next((by_name[name] for name in names if name in by_name), None)

    found = list(map(find, examples))
    if missing := [e.image for e, own in zip(examples, found, strict=True) if own is None]:
        raise RlcapError(
            f"{path} lacks {len(missing):,} of {len(examples):,} images: {name_some(missing)}; "
            "give an empty list for one that shows no text"
        )
    return _without_broken([one.image for one in examples], [own or [] for own in found])


def _read_map(document: dict[str, Any], path: Path) -> Iterator[tuple[str, list[OcrToken]]]:
    for name in document:
        place, found = f"{path}, {name!r}", []
        for token in require(document, name, str(path), list):
            record = token if isinstance(token, dict) else {"text": token}
            box = None if record.get("box") is None else require(record, "box", place, list)
            found.append((_text(record, place), box and _box(box, place)))
        yield name.strip(), as_tokens((text, box or None) for text, box in found)


def _read_rosetta(document: dict[str, Any], path: Path) -> Iterator[tuple[str, list[OcrToken]]]:
    for index, record in enumerate(document["data"]):
        place, found = f"{path}, data[{index}]", []
        words, details = (require(record, key, place, list) for key in ("ocr_tokens", "ocr_info"))
        if len(words) != len(details):
            raise RlcapError(f'{place}: {len(words)} "ocr_tokens", but {len(details)} "ocr_info"')
        for word, detail in zip(words, details, strict=True):
            box = require(detail, "bounding_box", place, dict)
            x, y, width, height = (require(box, key, place, float, int) for key in _ROSETTA_BOX)
            is_box = all(map(is_number, edges := [x, y, width, height]))
            corners = [x, y, x + width, y + height] if is_box else edges
            found.append((_text({"text": word}, place), _box(corners, place)))
        yield str(require_id(record, "image_id", place)).strip(), as_tokens(found)


def _text(token: dict[str, Any], place: str) -> str:
    return within_limit(str(require(token, "text", place, str, int)), place)


def _box(edges: list[Any], place: str) -> Box:
    fits = (type(e) in (int, float) and -_MOST_OVERHANG <= e <= 1 + _MOST_OVERHANG for e in edges)
    if len(edges) != 4 or not all(fits):
        raise RlcapError(
            f"{place}: a box is [x1, y1, x2, y2] in fractions of the photograph, not {edges!r:.60}"
        )
    return edges[0], edges[1], edges[2], edges[3]
