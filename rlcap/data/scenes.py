"""The built-in scenes: seeded pictures of coloured shapes, with five captions and graphs each."""

import itertools
import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw

from rlcap.data.dataset import Dataset
from rlcap.data.example import Example
from rlcap.data.features import Features
from rlcap.data.graph_table import GraphTable, index_graphs
from rlcap.graphs.asg import Box, Graph, GraphObject, GraphRelation
from rlcap.vision.pixels import PixelEncoder

SCENES = "builtin:scenes"

PICTURE = 128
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
# Each with its relations. S and O are two shapes, and R is how they stand.
_SENTENCES = (
    ("A {S} {R} a {O}.", [("S", "{R}", "O")]),
    ("A {S} is {R} a {O}.", [("S", "{R}", "O")]),
    ("There is a {S} {R} a {O}.", [("S", "{R}", "O")]),
    ("A picture of a {S} {R} a {O}.", [("picture", "of", "S"), ("S", "{R}", "O")]),
    (
        "A {S} sits {R} a {O} on a white background.",
        [("S", "sit {R}", "O"), ("O", "on", "white background")],
    ),
    ("The {S} lies {R} the {O}.", [("S", "lie {R}", "O")]),
    ("A drawing with a {S} and a {O}.", [("drawing", "with", "S"), ("drawing", "with", "O")]),
)


@dataclass(frozen=True)
class Shape:
    """One object of a scene. Each stands in its own cell of a 2 x 2 grid."""

    name: str
    color: str
    size: str
    cell: tuple[int, int]
    centre: tuple[float, float]

    @property
    def box(self) -> Box:
        (x, y), radius = self.centre, _RADII[self.size]
        return round(x - radius), round(y - radius), round(x + radius), round(y + radius)


@dataclass(frozen=True)
class Sentence:
    """A caption of two shapes, and what it says."""

    template: str
    triples: Sequence[tuple[str, str, str]]
    words: Mapping[str, str]
    boxes: Mapping[str, Box]

    @property
    def text(self) -> str:
        return self.template.format_map(self.words)

    def graph(self) -> Graph:
        """Whatever is not a shape, such as the background, fills the frame."""
        keys = list(dict.fromkeys(key for triple in self.triples for key in triple[::2]))
        objects = []
        for key in keys:
            *attributes, name = self.words.get(key, key).split()
            box = self.boxes.get(key, (0, 0, PICTURE, PICTURE))
            objects.append(GraphObject(box, tuple(attributes), name))
        relations = [
            GraphRelation(keys.index(subject), keys.index(target), name.format_map(self.words))
            for subject, name, target in self.triples
        ]
        return Graph(tuple(objects), tuple(relations), (PICTURE, PICTURE))


@lru_cache(maxsize=4)
def make_scenes(train: int = 2000, val: int = 300, test: int = 300, seed: int = 0) -> Dataset:
    """Draw the scenes and encode them. The features come from the pixels alone."""
    rng = random.Random(seed)
    splits = ["train"] * train + ["val"] * val + ["test"] * test
    scenes = [arrange(rng) for _ in splits]
    examples, sentences = [], []
    for index, (scene, split) in enumerate(zip(scenes, splits, strict=True)):
        name = f"scene-{index:04}.png"
        columns = {"colors": sorted({shape.color for shape in scene})}
        sentences.append(_describe(scene, rng))
        examples.append(Example(name, name, [one.text for one in sentences[-1]], split, columns))

    def photograph(index: int) -> Image.Image:
        return draw(scenes[index])

    def load_graphs() -> GraphTable:
        entries, regions = index_graphs([one.graph() for one in own] for own in sentences)
        return GraphTable(entries, encode_pictures(photograph, regions)[1])

    pooled, _, grid = encode_pictures(photograph, [[]] * len(scenes))
    features = Features(pooled, grid=grid, photograph=photograph)
    return Dataset(SCENES, examples, features, PixelEncoder().description, load_graphs)


def encode_pictures(
    picture: Callable[[int], Image.Image], boxes: Sequence[Sequence[Box]]
) -> list[np.ndarray]:
    """The vectors of the pictures, those of all their `boxes`, and their grids."""
    encoder, parts = PixelEncoder(), []
    for start in range(0, len(boxes), 50):
        pixels = [encoder.resize(picture(n)) for n in range(len(boxes))[start : start + 50]]
        pooled, by_image, grids = encoder.encode(pixels, boxes[start : start + 50], grid=2)
        parts.append((pooled, np.concatenate(by_image), grids))
    return list(map(np.concatenate, zip(*parts, strict=True)))


def arrange(rng: random.Random) -> list[Shape]:
    """Two or three shapes, each beside another."""
    ring = [(0, 0), (1, 0), (1, 1), (0, 1)]
    first = rng.randrange(4)
    shapes = []
    for step in range(rng.choice((2, 2, 3))):
        cell = ring[(first + step) % 4]
        x, y = ((place + 0.5) * PICTURE / 2 + rng.uniform(-3, 3) for place in cell)
        name, color, size = (rng.choice(list(kind)) for kind in (_SHAPES, _COLORS, _RADII))
        shapes.append(Shape(name, color, size, cell, (x, y)))
    return shapes


def draw(scene: list[Shape], scale: int = 1) -> Image.Image:
    picture = Image.new("RGB", (scale * PICTURE,) * 2, "white")
    pen = ImageDraw.Draw(picture)
    for shape in scene:
        (x, y), radius = shape.centre, _RADII[shape.size]
        corners, first = _SHAPES[shape.name]
        angles = (math.radians(first + 360 * corner / corners) for corner in range(corners))
        outline = [(x + radius * math.cos(a), y + radius * math.sin(a)) for a in angles]
        pen.polygon([(scale * x, scale * y) for x, y in outline], fill=_COLORS[shape.color])
    return picture


def _describe(scene: list[Shape], rng: random.Random) -> list[Sentence]:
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
    sentences = []
    for template, triples in rng.sample(_SENTENCES, 5):
        a, b, wordings = pairs[0] if rng.random() < 0.7 else rng.choice(pairs)
        words = {"S": phrase(a), "R": rng.choice(wordings), "O": phrase(b)}
        sentences.append(Sentence(template, triples, words, {"S": a.box, "O": b.box}))
    return sentences
