"""Give each noun, verb and adjective of a caption its role, from left to right."""

import struct
from collections.abc import Mapping, Sequence

from rlcap.graphs.lexicon import BE, BOUNDARY, EDGE, OPEN, PREPOSITION, RELATIVE, Word

HEAD = "head"  # Names an object.
MODIFIER = "modifier"  # An adjective, or a noun in a compound.
PARTICIPLE = "participle"  # A verb that modifies the next noun: "a smiling girl".
VERB = "verb"
SILENT = "silent"  # Gives no tuple, as adverbs do.
ROLES = (HEAD, MODIFIER, PARTICIPLE, VERB, SILENT)

Feature = tuple[str, ...]  # The name of a template, then its values.

_ENDS_PHRASE = frozenset({EDGE, PREPOSITION, BE, RELATIVE})
_NOUN_TAGS = frozenset({"NN", "NNS"})
_SCORES = struct.Struct(f">{len(ROLES)}H")


class Tagger:
    """A linear classifier with a whole-number weight for each feature and each of ROLES."""

    def __init__(self, weights: Mapping[Feature, Sequence[int]]) -> None:
        # A feature's weights lie side by side in one integer, so one addition scores every
        # role. Shifting them to be positive changes no ranking and keeps them apart.
        self._packed = {
            feature: int.from_bytes(_SCORES.pack(*(weight - min(row) for weight in row)))
            for feature, row in weights.items()
        }

    def tag(self, words: list[Word]) -> list[str]:
        """The role of each open word, and the kind of each function word."""
        context = Context(words)
        for word in words:
            if word.kind == OPEN:
                context.advance(context.obvious_role() or self._best_role(context.features()))
            else:
                context.advance(word.kind)
        return context.roles[2:]

    def _best_role(self, features: list[Feature]) -> str:
        total = sum(filter(None, map(self._packed.get, features)))
        scores = _SCORES.unpack(total.to_bytes(_SCORES.size))
        return ROLES[scores.index(max(scores))]


class Context:
    """What the tagger sees of one word: the words around it and the roles given so far."""

    def __init__(self, words: list[Word]) -> None:
        self.words = [BOUNDARY, BOUNDARY, *words, BOUNDARY, BOUNDARY]
        self.roles = [EDGE, EDGE]
        self.progress = "start"  # How much of a clause has been seen.
        self.opener = BOUNDARY  # The latest function word or verb.

    def advance(self, role: str) -> None:
        """Record the current word's role and move to the next word."""
        if role == HEAD:
            if self.progress == "start":
                self.progress = "noun"
        elif role not in (MODIFIER, PARTICIPLE, SILENT):
            self.opener = self.words[len(self.roles)]
            if role in (VERB, BE):
                self.progress = "participle" if self.opener.tag in ("VBG", "VBN") else "finite"
        self.roles.append(role)

    def obvious_role(self) -> str | None:
        """The role of a word that leaves no doubt, as about half of them do."""
        here = len(self.roles)
        word, after, last = self.words[here], self.words[here + 1], self.roles[-1]
        if word.tag in _NOUN_TAGS:
            return HEAD if after.kind in _ENDS_PHRASE and last not in (HEAD, BE) else None
        if word.tag == "JJ":
            return MODIFIER if after.tag in _NOUN_TAGS and last != HEAD else None
        return VERB if word.tag == "VBG" and last == BE else None

    def features(self) -> list[Feature]:
        here = len(self.roles)
        before, word, after, second = self.words[here - 1 : here + 3]
        earlier, last = self.roles[-2:]
        return [
            ("shape", word.shape),
            ("ending", word.text[-3:]),
            ("previous", before.text),
            ("next", after.text),
            ("next shape", after.shape),
            ("word, last", word.text, last),
            ("word, next kind", word.text, after.kind),
            ("shape, last", word.shape, last),
            ("last, next kind", last, after.kind),
            ("tag, roles", word.tag, last, earlier),
            ("tag, last, progress", word.tag, last, self.progress),
            ("tag, next tag", word.tag, after.tag),
            ("next, second kind", after.text, second.kind),
            ("next tag, second", after.tag, second.shape),
            ("next tag, opener", after.tag, self.opener.text, self.progress, last),
        ]
