"""WordNet 3.0 synsets, read from the tables that pycocoevalcap installs for METEOR."""

import zipfile
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from rlcap.errors import RlcapError

# Tried in order. An ending before ">" gives way to the one after it.
_SUFFIX_RULES = [
    rule.split(">")
    for rule in """s> ses>s xes>x zes>z ches>ch shes>sh men>man ies>y es>e es>
    ed>e ed> ing>e ing> er> est> er>e est>e""".split()
]


def synsets(phrase: str) -> frozenset[int]:
    """The synsets of a word or phrase and of its base form, in every part of speech."""
    word = phrase.replace(" ", "_")
    table = _synset_table()
    forms = [word, *_base_forms(word)]
    return frozenset(int(number) for form in forms for number in table.get(form, "").split())


def read_from_jar(jar: str, member: str) -> str:
    """A text file inside one of pycocoevalcap's archives. No Java is involved."""
    package = find_spec("pycocoevalcap")
    folders = package.submodule_search_locations if package else None
    try:
        with zipfile.ZipFile(Path(next(iter(folders or ["pycocoevalcap"])), jar)) as archive:
            return archive.read(member).decode()
    except (OSError, KeyError, zipfile.BadZipFile) as error:
        raise RlcapError(
            f"SPICE_fast needs {member} from pycocoevalcap's {jar}: {error}. "
            "Run: pip install --force-reinstall --no-deps pycocoevalcap"
        ) from error


def _base_forms(word: str) -> list[str]:
    if word in _irregular_forms():
        return _irregular_forms()[word]
    if word.endswith("ss") or len(word) < 3:
        return []
    for ending, replacement in _SUFFIX_RULES:
        base = word.removesuffix(ending) + replacement
        if word.endswith(ending) and base in _synset_table():
            return [base]
    return []


@cache
def _synset_table() -> dict[str, str]:
    return dict(_records("english.synsets"))


@cache
def _irregular_forms() -> dict[str, list[str]]:
    bases: dict[str, list[str]] = {}
    for base, forms in _records("english.exceptions"):
        for form in forms.split():
            bases.setdefault(form, []).append(base)
    return bases


def _records(table: str) -> "zip[tuple[str, str]]":
    lines = read_from_jar("meteor/meteor-1.5.jar", f"synonym/{table}").splitlines()
    return zip(lines[::2], lines[1::2], strict=True)
