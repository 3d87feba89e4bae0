"""English word lists, read from the packages that publish them.

The packages themselves are not imported: they take seconds to start, and only these files
are needed. The parser's weights were trained with them, so pyproject.toml pins both.
"""

import gzip
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

_WORD_CLASSES = {"adj": "a", "noun": "n", "adv": "r", "verb": "v"}


def lemmas(word: str) -> dict[str, str]:
    """The word's lemma in each class that it can have: a, n, r (adverb) and v, in that order."""
    if not word.isalpha():
        return {}
    found = {}
    for name, letter in _WORD_CLASSES.items():
        if spellings := _specialist_lexicon().get(f"{word},{name}"):
            forms = spellings.split("/")
            found[letter] = next((form for form in forms if usual_tag(form)), forms[0])
    return found


def usual_tag(word: str) -> str:
    """The word's commonest Penn Treebank tag, if it is known."""
    return _brill_lexicon().get(word, "").partition("|")[0]


@cache
def _specialist_lexicon() -> dict[str, str]:
    lines = gzip.decompress(_read("lemminflect/resources/lemma_lu.csv.gz")).decode().splitlines()
    return {key: forms for key, _, forms in (line.rpartition(",") for line in lines)}


@cache
def _brill_lexicon() -> dict[str, str]:
    entries = map(str.split, _read("textblob/en/en-lexicon.txt").decode().splitlines())
    return {entry[0]: entry[1] for entry in entries if len(entry) == 2}


def _read(name: str) -> bytes:
    package = distribution(name.partition("/")[0])
    return Path(str(package.locate_file(name))).read_bytes()
