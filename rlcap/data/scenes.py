"""The built-in scenes: seeded pictures of coloured shapes, each with five captions."""

import itertools
import math
import random
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw

from rlcap.data.dataset import Dataset, Features
from rlcap.data.example import Example
from rlcap.vision.pixels import PixelEncoder

SCENES = "builtin:scenes"

_PICTURE = 128
_COLORS = {
    "red": (220, 30, 30),
    "green": (30, 160, 30),
    "blue": (30, 60, 220),
    "yellow": (240, 220, 20),
    "purple": (160, 30, 190),
    "black": (30, 30, 30),
}
_RADII = {"small": 15, "large": 25}
_SIZE_WORDS = {"small": ("small", "small", "little"), "large": ("large", "large", "big")}
# A regular polygon's corners, and the angle of the first.
_SHAPES = {"circle": (32, 0), "square": (4, 45), "triangle": (3, -90), "diamond": (4, 0)}
# By the step, in columns and rows, from the subject to the object.
_RELATIONS = {
    (1, 0): ("to the left of", "to the left of", "next to"),
    (-1, 0): ("to the right of", "to the right of", "next to"),
    (0, 1): ("above", "above", "over"),
    (0, -1): ("below", "below", "under"),
}
_SENTENCES = (
    "A {subject} {relation} a {object}.",
    "A {subject} is {relation} a {object}.",
    "There is a {subject} {relation} a {object}.",
    "A picture of a {subject} {relation} a {object}.",
    "A {subject} sits {relation} a {object} on a white background.",
    "The {subject} lies {relation} the {object}.",
    "A drawing with a {subject} and a {object}.",
)


@dataclass(frozen=True)
class Shape:
    """One object of a scene. Each stands in its own cell of a 2 x 2 grid."""

    name: str
    color: str
    size: str
    cell: tuple[int, int]
    centre: tuple[float, float]


@lru_cache(maxsize=4)
def make_scenes(train: int = 2000, val: int = 300, test: int = 300, seed: int = 0) -> Dataset:
    """Draw the scenes and encode them. The features come from the pixels alone."""
    rng = random.Random(seed)
    splits = ["train"] * train + ["val"] * val + ["test"] * test
    scenes = [_arrange(rng) for _ in splits]
    examples = []
    for index, (scene, split) in enumerate(zip(scenes, splits, strict=True)):
        name = f"scene-{index:04}.png"
        columns = {"colors": sorted({shape.color for shape in scene})}
        examples.append(Example(name, name, _describe(scene, rng), split, columns))
    encoder = PixelEncoder()
    pixels = [encoder.resize(_draw(scene)) for scene in scenes]
    pooled = np.concatenate([encoder.encode(pixels[i : i + 50]) for i in range(0, len(pixels), 50)])
    return Dataset(
        SCENES, examples, Features(pooled), encoder.description, lambda i: _draw(scenes[i])
    )


def _arrange(rng: random.Random) -> list[Shape]:
    """Two or three shapes, each beside another."""
    ring = [(0, 0), (1, 0), (1, 1), (0, 1)]
    first = rng.randrange(4)
    shapes = []
    for step in range(rng.choice((2, 2, 3))):
        cell = ring[(first + step) % 4]
        x, y = ((place + 0.5) * _PICTURE / 2 + rng.uniform(-3, 3) for place in cell)
        name, color, size = (rng.choice(list(kind)) for kind in (_SHAPES, _COLORS, _RADII))
        shapes.append(Shape(name, color, size, cell, (x, y)))
    return shapes


def _draw(scene: list[Shape]) -> Image.Image:
    picture = Image.new("RGB", (_PICTURE, _PICTURE), "white")
    pen = ImageDraw.Draw(picture)
    for shape in scene:
        (x, y), radius = shape.centre, _RADII[shape.size]
        corners, first = _SHAPES[shape.name]
        angles = (math.radians(first + 360 * corner / corners) for corner in range(corners))
        outline = [(x + radius * math.cos(a), y + radius * math.sin(a)) for a in angles]
        pen.polygon(outline, fill=_COLORS[shape.color])
    return picture


def _describe(scene: list[Shape], rng: random.Random) -> list[str]:
    """Five captions that differ in wording and detail. Most start with the leftmost shape."""

    def phrase(shape: Shape) -> str:
        size = [rng.choice(_SIZE_WORDS[shape.size])] if rng.random() < 0.5 else []
        color = [shape.color] if rng.random() < 0.8 else []
        return " ".join([*size, *color, shape.name])

    pairs = [
        (a, b, _RELATIONS[step])
        for a, b in itertools.permutations(sorted(scene, key=lambda shape: shape.cell), 2)
        if (step := (b.cell[0] - a.cell[0], b.cell[1] - a.cell[1])) in _RELATIONS
    ]
    captions = []
    for sentence in rng.sample(_SENTENCES, 5):
        a, b, wordings = pairs[0] if rng.random() < 0.7 else rng.choice(pairs)
        captions.append(
            sentence.format(subject=phrase(a), relation=rng.choice(wordings), object=phrase(b))
        )
    return captions
