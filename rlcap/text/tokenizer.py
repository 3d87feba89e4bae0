"""Captions to words and back, following the Penn Treebank conventions of pycocoevalcap."""

import html
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from sys import intern

import regex

TOKENIZER = "ptb-1"

UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー〆]"
"""The characters of Chinese and Japanese. Each is a word."""

_CHARACTER = regex.compile(rf"({UNSPACED}\p{{M}}*)")
_LETTER = r"[\p{L}\p{M}\u200c\u200d]"
_ALPHANUMERIC = r"[\p{L}\p{M}\u200c\u200d\d]"
_WORD = rf"{_LETTER}{_ALPHANUMERIC}*"
_PART = rf"(?:[dol]'(?={_ALPHANUMERIC}{{2}}))?{_ALPHANUMERIC}+"
_SLASH_PART = r"[a-z\d]+(?:-[a-z]+){0,2}"
_CLITIC = r"'(?:[smd]|re|ve|ll)"
_ABBREVIATIONS = (
    "mr mrs ms dr drs prof sen rep gov gen col lt maj sgt capt adm rev pres st ste mt ft jr sr "
    "bros ave blvd rd sq bldg inc co corp ltd dept univ assn intl natl mfg etc vs al est ext tel "
    "jan feb mar apr jun jul aug sep sept oct nov dec mon tue tues wed thu thurs fri "
    "ala ariz calif colo conn ct fla ga ind kan ky md mich minn mo mont neb nev okla penn tenn "
    "va vt wis wyo"
).split()

# As in a lexer, the longest match wins, and the earlier rule breaks a tie. A rule that looks
# ahead names its `token`, and is measured with what it looked at.
_RULES = [
    regex.compile(rule, regex.IGNORECASE)
    for rule in (
        r"(?<token>can)not|(?<token>gon|wan)na|(?<token>got)ta|(?<token>lem|gim)me",
        rf"(?<token>[a-z]*[a-mo-z])n't|(?<token>{_WORD}){_CLITIC}",
        rf"(?:n't|{_CLITIC})(?![a-z])",
        rf"{_WORD}(?:[.!?]{_WORD})*",
        rf"{_PART}(?:[-_]{_PART})*",
        r"[a-z\d][a-z\d.,]*(?:-[a-z\d]+)+",
        rf"{_SLASH_PART}(?:/{_SLASH_PART}){{1,2}}",
        r"[-+]?(?:\d*(?:[.:,]\d+)+|\d+)",
        rf"(?:{'|'.join(_ABBREVIATIONS)}|[a-z](?:\.[a-z])*)\.",
        rf"(?<token>{_WORD}\.)[,;:]",
        r"(?-i:[A-Z]+(?:[+&][A-Z]+)+)",
        r"'n'|'n$|'em|'till?|'cause|'[2-9]0s|'\d\d$|ol'|dunkin'|c'mon|(?<token>y')[a-z]",
        rf"(?-i:[A-HJ-XZn])'{_LETTER}{{2,}}|{_LETTER}+[aeiouy]'(?-i:[aeiouA-Z]){_LETTER}*",
        r"\p{Cyrillic}+'\p{Cyrillic}+",
        r"https?://[^\"<>|(){}]*[^\"<>|.!?(){},-]|[\w.+-]{1,64}+@\w+(?:[.-]\w+)*",
        rf"</?[a-z][\w:.-]*/?>|[#@]{_WORD}",
        r"(?<token>[:;=]-?(?-i:[()DPp]))(?![a-z])",
        r"[?!]+|\.\.\.+|-+|\*+|_+|#+|''|.",
    )
]
_PLAIN_FORMS = str.maketrans(
    {"\u2019": "'", "\u2018": "`", "\u2010": "-", "\u2011": "-", "\u00ad": None, "½": " 1/2 "}
)
# Full-width letters and numbers, and half-width kana.
_OTHER_WIDTHS = regex.compile(r"(?:[Ａ-Ｚａ-ｚ０-９％ｦ-ﾟ]|(?<=[０-９])[．：](?=[０-９]))+")
_ESCAPED = regex.compile(r"&(?:amp|quot|apos|lt|gt);")
_BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
_NAME_BRACKETS = str.maketrans(_BRACKETS)
_DROPPED = regex.compile(r"""[.'`"]+|-+|[?!,:;]|[\p{C}[\p{P}--\p{ASCII}]]""", regex.VERSION1)
_SPLIT_WORDS = frozenset({"cannot", "gonna", "wanna", "gotta", "lemme", "gimme"})

_BRACKET_NAMES = {name: bracket for bracket, name in _BRACKETS.items()}
_UNWRITTEN_SPACE = regex.compile(
    rf"(?<=(?:^| )[a-z]+) (?={_CLITIC}(?: |$))|(?<=(?:^| )[a-z]*[a-mo-z]) (?=n't(?: |$))"
)
_SPACE_BETWEEN_CHARACTERS = regex.compile(rf"(?<={_CHARACTER.pattern}) (?={UNSPACED})")
_SPACE_BESIDE_CHARACTER = regex.compile(rf"(?<={_CHARACTER.pattern}) | (?={UNSPACED})")


def tokenize(caption: str) -> list[str]:
    """Lower-cased words without punctuation.

    >>> tokenize("A man's T-shirt isn't red.")
    ['a', 'man', "'s", 't-shirt', 'is', "n't", 'red']
    """
    return list(chain.from_iterable(map(_tokenize_chunk, caption.split())))


def detokenize(words: Iterable[str]) -> str:
    """Join words into readable text: "man 's" becomes "man's", and "-lrb-" a bracket."""
    written = [_BRACKET_NAMES.get(word, word) for word in words]
    text = " ".join(written)
    if "'" in text:
        text = _UNWRITTEN_SPACE.sub("", text)
    if text.isascii():
        return text
    # Chinese sets no space around a number or a Latin word, but English does around Chinese.
    is_unspaced = 3 * len(_CHARACTER.findall(text)) >= len(written)
    return (_SPACE_BESIDE_CHARACTER if is_unspaced else _SPACE_BETWEEN_CHARACTERS).sub("", text)


@lru_cache(maxsize=1 << 18)
def _tokenize_chunk(chunk: str) -> tuple[str, ...]:
    """Split text that has no spaces. Captions repeat few chunks, so the cache does the work."""
    # Most are a plain word, perhaps before a comma or a full stop that ends no abbreviation.
    word = (chunk[:-1] if chunk[-1] in ".," else chunk).lower()
    is_abbreviated = chunk[-1] == "." and (len(word) == 1 or word in _ABBREVIATIONS)
    if chunk.isascii() and word.isalpha() and word not in _SPLIT_WORDS and not is_abbreviated:
        return (word,)
    chunk = _ESCAPED.sub(lambda match: html.unescape(match[0]), chunk)
    chunk = _OTHER_WIDTHS.sub(lambda match: unicodedata.normalize("NFKC", match[0]), chunk)
    chunk = unicodedata.normalize("NFC", chunk.translate(_PLAIN_FORMS))
    words: list[str] = []
    for text in _CHARACTER.sub(r" \1 ", chunk).split():
        # Interned, or the cache would hold a copy of each character of each Chinese caption.
        words += [intern(text)] if _CHARACTER.match(text) else _apply_rules(text)
    return tuple(words)


def _apply_rules(text: str) -> Iterator[str]:
    position = 0
    while position < len(text):
        matches = filter(None, (rule.match(text, position) for rule in _RULES))
        longest = max(matches, key=lambda match: match.end())
        token = longest.groupdict().get("token") or longest[0]
        position += len(token)
        if not _DROPPED.fullmatch(token):
            yield token.lower().translate(_NAME_BRACKETS)
