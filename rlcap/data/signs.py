"""The built-in scenes with painted words, and questions and captions about them.

No word is painted twice, so those of the held-out scenes can only be copied.
"""

import random
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import count
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rlcap.data.dataset import SIGNS, Dataset
from rlcap.data.example import Example, OcrToken, Question
from rlcap.data.features import Features
from rlcap.data.scenes import PICTURE, Shape, arrange, draw, encode_pictures
from rlcap.data.text_tables import OcrTable, places_of
from rlcap.vision.pixels import PixelEncoder

_SCALE, _FONT_SIZE, _LINE = 3, 18, 24
_WORD_COUNTS = (0, 1, 1, 1, 1, 2, 2)
_PLACES = {(0, 0): "top left", (1, 0): "top right", (0, 1): "bottom left", (1, 1): "bottom right"}
_READING = (
    "What is written on the {color} {name}?",
    "What does the {color} shape say?",
    "What is written at the {place}?",
)
_LOOKING = {
    "What color is the shape at the {place}?": "color",
    "Where is the {color} one?": "place",
}
_CAPTIONS = (
    "A {color} {name} that says {text}.",
    "A {color} shape that says {text}.",
    "A {color} {name} with {text} written on it.",
)


class Sign(NamedTuple):
    shape: Shape
    lines: list[str]

    @property
    def facts(self) -> dict[str, str]:
        text = " ".join(self.lines) or "nothing"
        return vars(self.shape) | {"place": _PLACES[self.shape.cell], "text": text}

    def lettering(self) -> Iterator[tuple[str, float, float]]:
        """Each word, and its centre in pixels."""
        x, y = (_SCALE * part for part in self.shape.centre)
        for number, word in enumerate(self.lines):
            yield word, x, y + _LINE * (number - (len(self.lines) - 1) / 2)


@lru_cache(maxsize=4)
def make_signs(train: int = 2000, val: int = 200, test: int = 200, seed: int = 0) -> Dataset:
    rng, numbers = random.Random(seed), count()
    words, splits = _new_words(rng), ["train"] * train + ["val"] * val + ["test"] * test
    scenes, examples = [], []
    for index, split in enumerate(splits):
        shapes = arrange(rng)
        while len({shape.color for shape in shapes}) < len(shapes):
            shapes = arrange(rng)
        signs = [
            Sign(
                replace(shape, size="large"), [next(words) for _ in range(rng.choice(_WORD_COUNTS))]
            )
            for shape in shapes
        ]
        first, name = min(signs, key=lambda sign: sign.shape.cell), f"sign-{index:04}.png"
        captions = [caption.format_map(first.facts) for caption in _CAPTIONS]
        questions = [Question(next(numbers), *one) for one in _ask(signs, rng)]
        scenes.append(signs)
        ocr = _tokens(signs, rng)
        examples.append(Example(name, name, captions, split, questions=questions, ocr=ocr))

    def photograph(index: int) -> Image.Image:
        return _paint(scenes[index])

    tokens = [example.ocr or [] for example in examples]
    pooled, appearance, grid = encode_pictures(photograph, list(map(places_of, tokens)))
    features = Features(pooled, grid=grid, photograph=photograph, ocr=OcrTable(tokens, appearance))
    return Dataset(SIGNS, examples, features, PixelEncoder().description)


def _new_words(rng: random.Random) -> Iterator[str]:
    used = set()
    while True:
        word = "".join(rng.choice(letters) for letters in ("bdfghkmnprstvz", "aeiou") * 2)
        word += rng.choice("dfgkmnpstxz")
        if word not in used:
            used.add(word)
            yield word


def _ask(signs: list[Sign], rng: random.Random) -> Iterator[tuple[str, list[str]]]:
    for sign in signs:
        yield rng.choice(_READING).format_map(sign.facts), [sign.facts["text"]]
    (question, sought), facts = rng.choice(list(_LOOKING.items())), rng.choice(signs).facts
    yield question.format_map(facts), [facts[sought]]


def _tokens(signs: list[Sign], rng: random.Random) -> list[OcrToken]:
    """In any order, and with boxes as loose as an OCR engine's."""
    tokens = []
    for word, x, y in (one for sign in signs for one in sign.lettering()):
        reach = np.array([_font().getlength(word.upper()), 0.7 * _FONT_SIZE]) / 2
        near, far = ((x, y) + side * (reach + rng.uniform(0, 5)) for side in (-1, 1))
        left, top, right, bottom = (np.r_[near, far] / (_SCALE * PICTURE)).round(3).tolist()
        tokens.append(OcrToken(word, (left, top, right, bottom)))
    return rng.sample(tokens, len(tokens))


def _paint(signs: list[Sign]) -> Image.Image:
    picture = draw([sign.shape for sign in signs], _SCALE)
    pen = ImageDraw.Draw(picture)
    for sign in signs:
        ink = "black" if sign.shape.color == "yellow" else "white"
        for word, x, y in sign.lettering():
            pen.text((x, y), word.upper(), ink, _font(), anchor="mm")
    return picture


@lru_cache(maxsize=1)
def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(_FONT_SIZE)
