"""Users' text, made safe to show."""

import re
from unicodedata import category, east_asian_width

# Controls, line separators, bidi overrides, and what a file name's stray bytes become. Joiners
# and direction marks stay, since Persian, Hindi and Arabic are written with them.
_ACTIVE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text with all that a terminal would act on spelled out, so it stays on its line."""
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], text)


def printable_message(message: str) -> str:
    """One line, unless it holds an indented list. No later line can pass for a message."""
    lines = message.split("\n") if "\n  " in message else [message]
    return "\n  ".join(map(printable, lines))


def columns(text: str) -> int:
    """How wide a terminal shows the text."""
    spacing = (character for character in text if category(character) not in ("Mn", "Me", "Cf"))
    return sum(2 if east_asian_width(character) in "WF" else 1 for character in spacing)
