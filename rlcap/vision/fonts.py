"""A font that has the letters of some text."""

from functools import cache

from matplotlib.font_manager import FontEntry, fontManager, get_font

_USUAL = "DejaVu Sans"  # It comes with matplotlib, and has Latin, Greek, Cyrillic and Arabic.


def fitting_font(text: str) -> FontEntry:
    """The installed font that has most of the characters."""
    codes = set(map(ord, text))
    if codes <= _characters(_fonts()[0].fname):  # Opening all the others takes a while.
        return _fonts()[0]
    return min(_fonts(), key=lambda font: len(codes - _characters(font.fname)))


@cache
def _fonts() -> list[FontEntry]:
    """The plainest first. "Last Resort" has every character, as a box."""
    upright = [
        f for f in fontManager.ttflist if f.style == "normal" and "Last Resort" not in f.name
    ]
    return sorted(upright, key=lambda font: (font.name != _USUAL, font.weight != 400, font.fname))


@cache
def _characters(file: str) -> frozenset[int]:
    try:
        return frozenset(get_font(file).get_charmap())
    except OSError:  # matplotlib's list outlives a font that was removed.
        return frozenset()
