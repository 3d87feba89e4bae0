"""Pictures of photographs with their captions, graphs and attention."""

import math
import textwrap
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from string import ascii_lowercase

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from rlcap.errors import RlcapError
from rlcap.folders import PathLike, require_new_file
from rlcap.graphs.asg import ATTRIBUTE, RELATION, Box, Graph
from rlcap.text.terminal import columns

Trace = list[tuple[str, int]]
"""Each word of a caption, and the place in `Graph.nodes()` of the node that it looked at."""

_SHEET_SUFFIXES = (".png", ".jpg", ".jpeg")
_MOST_PANELS = 400
_ACROSS = 4
_GAP = 12
_TILE = 192
_PANEL = 300
_LINE = 40
_WORD_TILE = 96
_WORDS_ACROSS = 6
_OBJECT_COLORS = ("#0072b2", "#d55e00", "#008a65", "#b4539a", "#8c6d00", "#2f8fc4")
_RELATION_COLOR = "#555555"


def sheet_file(name: PathLike, panels: int) -> Path:
    """Where a contact sheet can be saved. Ask before any long work."""
    path = Path(name).expanduser()
    if path.suffix.lower() not in _SHEET_SUFFIXES:
        raise RlcapError(f"--draw takes a new {' or '.join(_SHEET_SUFFIXES)} file, not {path}")
    if panels > _MOST_PANELS:
        raise RlcapError(f"--draw fits {_MOST_PANELS} panels in a picture, not {panels:,}")
    require_new_file(path)
    return path


def contact_sheet(panels: Sequence[Image.Image]) -> Image.Image:
    width, height = (max(sizes) + _GAP for sizes in zip(*(p.size for p in panels), strict=True))
    size = min(len(panels), _ACROSS) * width, math.ceil(len(panels) / _ACROSS) * height
    sheet = Image.new("RGB", (size[0] + _GAP, size[1] + _GAP), "white")
    for index, panel in enumerate(panels):
        sheet.paste(panel, (_GAP + index % _ACROSS * width, _GAP + index // _ACROSS * height))
    return sheet


def shrink(photograph: Image.Image) -> Image.Image:
    """To the size of the largest panel."""
    scale = _PANEL / max(photograph.size)
    width, height = (max(round(edge * scale), 2) for edge in photograph.size)
    return photograph.resize((width, height))


def caption_panel(photograph: Image.Image, caption: str) -> Image.Image:
    panel = Image.new("RGB", (_TILE, _TILE + 68), "white")
    panel.paste(ImageOps.pad(shrink(photograph), (_TILE, _TILE), color="white"))
    text = textwrap.fill(caption, 30 if columns(caption) <= len(caption) else 14, max_lines=4)
    ImageDraw.Draw(panel).multiline_text((2, _TILE + 2), text, "black", _font(13, text), spacing=2)
    return panel


def attention_panel(
    photograph: Image.Image, looks: Sequence[tuple[str, np.ndarray]]
) -> Image.Image:
    """The photograph, and then once for each word, lit by that word's weights [rows, columns]."""
    picture = ImageOps.contain(shrink(photograph), (_WORD_TILE, _WORD_TILE))
    dark, tiles = Image.new("RGB", picture.size), [("", picture)]
    for word, weights in looks:
        light = Image.fromarray((40 + 215 * weights / weights.max()).astype(np.uint8))
        light = light.resize(picture.size, Image.Resampling.BICUBIC)
        tiles.append((word, Image.composite(picture, dark, light)))

    width, height = _WORD_TILE + 4, picture.height + 22
    size = _WORDS_ACROSS * width, math.ceil(len(tiles) / _WORDS_ACROSS) * height
    panel = Image.new("RGB", size, "white")
    for index, (word, tile) in enumerate(tiles):
        left, top = index % _WORDS_ACROSS * width, index // _WORDS_ACROSS * height
        panel.paste(tile, (left, top))
        ImageDraw.Draw(panel).text(
            (left + 2, top + tile.height + 2), word, "black", _font(13, word)
        )
    return panel


def graph_panel(photograph: Image.Image, graph: Graph, trace: Trace) -> Image.Image:
    """The graph on the photograph, and below it each word over the name of its node.

    Objects have their number, attributes a letter after it, and relations both their ends.
    """
    picture, tags = shrink(photograph), _tags(graph)
    placed, line, left = [], 0, 0.0
    for word, node in trace:
        width = max(_font(16, word).getlength(word), _font(11).getlength(tags[node][0]))
        line, left = (line + 1, 0) if left and left + width > _PANEL else (line, left)
        placed.append((left + width / 2, picture.height + 8 + line * _LINE, word, *tags[node]))
        left += width + 7

    panel = Image.new("RGB", (_PANEL, picture.height + 8 + (line + 1) * _LINE), "white")
    _draw_graph(picture, graph, tags)
    panel.paste(picture)
    pen = ImageDraw.Draw(panel)
    for centre, top, word, tag, color in placed:
        pen.text((centre, top), word, color, _font(16, word), "ma")
        pen.text((centre, top + 20), tag, color, _font(11), "ma")
    return panel


def scene_panel(photograph: Image.Image, graph: Graph) -> Image.Image:
    """The graph on the photograph, and below it the relations."""
    picture, names = shrink(photograph), [one.name or "?" for one in graph.objects]
    tags = _tags(graph)
    named = [(f"{tag} {name}", color) for (tag, color), name in zip(tags, names, strict=False)]
    _draw_graph(picture, graph, named + tags[len(named) :])
    lines = [f"{a} {names[a]} - {name} - {b} {names[b]}" for a, b, name in graph.relations]
    panel = Image.new("RGB", (_PANEL, picture.height + 8 + 18 * len(lines)), "white")
    panel.paste(picture)
    for number, line in enumerate(lines):
        ImageDraw.Draw(panel).text(
            (0, picture.height + 4 + 18 * number), line, "black", _font(13, line)
        )
    return panel


def _tags(graph: Graph) -> list[tuple[str, str]]:
    """Each node's name and colour."""
    tags = []
    for role, region, order in graph.nodes():
        if role == RELATION:
            subject, target, _ = graph.relations[region - len(graph.objects)]
            tags.append((f"{subject}>{target}", _RELATION_COLOR))
        else:
            letter = ascii_lowercase[(order - 1) % 26] if role == ATTRIBUTE else ""
            tags.append((f"{region}{letter}", _OBJECT_COLORS[region % len(_OBJECT_COLORS)]))
    return tags


def _draw_graph(picture: Image.Image, graph: Graph, tags: Sequence[tuple[str, str]]) -> None:
    pen, (width, height) = ImageDraw.Draw(picture), (edge - 1 for edge in picture.size)
    pen.rectangle((0, 0, width, height), outline="#cccccc")
    boxes = [(a * width, b * height, c * width, d * height) for a, b, c, d in graph.regions()]
    for subject, target, _ in graph.relations:
        _draw_arrow(pen, boxes[subject], boxes[target])
    taken: list[tuple[float, float]] = []
    nodes = graph.nodes()
    for place, box in enumerate(boxes[: len(graph.objects)]):
        own = [tag for tag, node in zip(tags, nodes, strict=True) if node.region == place]
        names, color = " ".join(name for name, _ in own), own[0][1]
        pen.rectangle(box, outline=color, width=2)
        left, top = box[:2]
        while any(abs(left - x) < 40 and abs(top - y) < 18 for x, y in taken):
            top += 18  # Nested boxes often share a corner.
        taken.append((left, top))
        pen.rectangle((left, top, left + _font(13, names).getlength(names) + 8, top + 17), color)
        pen.text((left + 4, top + 1), names, "white", _font(13, names))


def _draw_arrow(pen: ImageDraw.ImageDraw, source: Box, target: Box) -> None:
    tail, tip = (complex(box[0] + box[2], box[1] + box[3]) / 2 for box in (source, target))
    back = 12 * (tail - tip) / (abs(tail - tip) or 1)
    barbs = tip + back * complex(0.9, 0.45), tip + back * complex(0.9, -0.45)
    points = [(point.real, point.imag) for point in (tail, tip, barbs[0], tip, barbs[1])]
    for color, thickness in ("white", 5), (_RELATION_COLOR, 2):  # Seen on any background.
        pen.line(points, color, thickness)


def _font(size: int, text: str = "") -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    if text.isascii():
        return _load_font(None, size)
    from rlcap.vision.fonts import fitting_font  # It imports matplotlib, which takes a moment.

    return _load_font(fitting_font("".join(text.split())).fname, size)


@cache
def _load_font(file: str | None, size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.truetype(file, size) if file else ImageFont.load_default(size)
