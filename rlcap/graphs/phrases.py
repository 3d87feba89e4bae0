"""Group tagged words into phrases: a noun, verb or adjective with the words that lead up to it."""

from dataclasses import dataclass, field

from rlcap.graphs import lexicon
from rlcap.graphs.lexicon import BOUNDARY, Word
from rlcap.graphs.tagger import HEAD, MODIFIER, PARTICIPLE, VERB

NOUN = "noun"
ADJECTIVE = "adjective"  # One with no noun after it: "the bus is red".

# In "a couple of giraffes" the giraffes take the couple's place in the sentence.
_QUANTIFIERS_AFTER_A = frozenset(
    """lot assortment number couple bunch handful litany sheaf slew dozen series variety multitude
    wad clutch wave mountain array spate string ton range plethora heap sort form kind type
    version bit pair triple total""".split()
)
_QUANTIFIERS = frozenset(
    """lots many several plenty tons dozens multitudes mountains loads pairs tens hundreds
    thousands millions billions trillions""".split()
)
_PLURAL_PRONOUNS = frozenset("they them their themselves".split())
_JOINING_KINDS = frozenset(
    {lexicon.AND, lexicon.BE, lexicon.RELATIVE, lexicon.CLAUSE, lexicon.THERE, lexicon.APOSTROPHE}
)


@dataclass(slots=True, eq=False)
class Phrase:
    kind: str = NOUN
    word: Word = BOUNDARY
    lemma: str = ""
    position: int = 0
    joint: str = ""  # The kinds of function word since the previous phrase, such as "rel be".
    preposition: str = ""
    lead: str = ""  # The preposition, or failing that the joint.
    particle: str = ""  # "down" in "sits down on a bench".
    determiner: str = ""
    attributes: list[str] = field(default_factory=list)
    owner: "Phrase | None" = None
    antecedent: "Phrase | None" = None  # The noun that a pronoun stands for.
    # Set by the linker.
    governor: "Phrase | None" = None
    subject: "Phrase | None" = None
    predicate: str = ""

    def is_agent_of(self, verb: "Phrase") -> bool:
        """Whether this is the horse of "is pulled by a horse"."""
        return (
            self.preposition == "by" and verb.word.inflection == "ed" and verb.lead.endswith("be")
        )


class PhraseReader:
    """Reads a tagged caption into `phrases`, which await linking, and `nouns`, its objects.

    Unless `literal`, it follows SPICE in finding objects in "on top of" and "a couple of".
    """

    def __init__(
        self, words: list[Word], roles: list[str], positions: list[int], literal: bool
    ) -> None:
        self.phrases: list[Phrase] = []
        self.nouns: list[Phrase] = []
        self._literal = literal
        self._open = Phrase()
        self._count = ""  # A number or quantifier that waits for a plural noun.
        self._first_noun: Phrase | None = None
        self._first_singular: Phrase | None = None

        steps = zip(words, roles, positions, [*words[1:], BOUNDARY], strict=False)
        for word, role, position, after in steps:
            if role == lexicon.DETERMINER:
                self._end_adjectives()
                self._open.determiner = word.text
            elif after.text == "of" and self._is_quantifier(word):
                next(steps)  # The "of".
                if not literal:
                    self._count = self._open.determiner or word.noun
                    self.nouns.append(Phrase(NOUN, word, word.noun, position))
            elif self._literal and after.text == "of" and self._is_side(word):
                next(steps)
                self._open.preposition += f" the {word.text} of"
                self._open.determiner = ""
            elif role == HEAD:
                self._end_noun(word, position)
            elif role == MODIFIER:
                self._open.attributes.append(word.noun)
            elif role == PARTICIPLE:
                self._open.attributes.append(word.verb or word.text)
            elif role == VERB:
                self._end_adjectives()
                self._end(VERB, word, word.verb or word.text, position)
            else:
                self._read_function_word(word, position, after)
        self._end_adjectives()

    def _read_function_word(self, word: Word, position: int, after: Word) -> None:
        kind = word.kind
        if kind == lexicon.PREPOSITION:
            self._end_adjectives()
            self._join(kind)
            self._open.particle, self._open.preposition = self._open.preposition, word.text
            if word.text in ("in front of", "on top of") and not self._literal:
                self.nouns.append(Phrase(NOUN, word, word.text.split()[1], position + 1))
        elif kind == lexicon.NUMBER:
            self._count = self._open.determiner = word.text
        elif kind == lexicon.PRONOUN or (word.text == "her" and after.kind != lexicon.OPEN):
            self._end_adjectives()
            if antecedent := self._antecedent(word):
                self._open.antecedent = antecedent
                self._end(NOUN, word, antecedent.lemma, position)
        elif kind == lexicon.POSSESSIVE:
            self._end_adjectives()
            self._open.determiner = kind
            self._open.owner = self._antecedent(word)
        elif kind == lexicon.APOSTROPHE and self._follows_noun():
            self._open = self._hand_over(self.phrases.pop())
        elif kind in _JOINING_KINDS and not (kind == lexicon.AND and self._open.attributes):
            self._end_adjectives()
            self._open.preposition = self._open.particle = ""
            self._join(kind)

    def _is_quantifier(self, word: Word) -> bool:
        after_a = self._open.determiner in ("a", "an") and word.text in _QUANTIFIERS_AFTER_A
        return after_a or word.text in _QUANTIFIERS

    def _is_side(self, word: Word) -> bool:
        """Whether this is the "left" of "to the left of"."""
        leads_up = self._open.preposition in ("to", "on") and not self._open.attributes
        return leads_up and word.text in ("left", "right")

    def _antecedent(self, pronoun: Word) -> Phrase | None:
        return self._first_noun if pronoun.text in _PLURAL_PRONOUNS else self._first_singular

    def _follows_noun(self) -> bool:
        return bool(self.phrases) and self.phrases[-1].kind == NOUN and not self._open.joint

    def _hand_over(self, owner: Phrase) -> Phrase:
        """In "on a man 's head" the head takes the man's place in the sentence."""
        return Phrase(
            joint=owner.joint,
            preposition=owner.preposition,
            particle=owner.particle,
            determiner=lexicon.POSSESSIVE,
            owner=owner.antecedent or owner,
        )

    def _join(self, kind: str) -> None:
        last = self._open.joint.rpartition(" ")[2]
        self._open.joint = f"{last} {kind}" if last else kind

    def _end_noun(self, word: Word, position: int) -> None:
        noun = self._open
        if self._count and word.plural:
            noun.attributes.append(self._count)
        self.nouns.append(noun)
        self._first_noun = self._first_noun or noun
        if not (self._first_singular or word.plural):
            self._first_singular = noun
        self._end(NOUN, word, word.noun, position)

    def _end_adjectives(self) -> None:
        """Modifiers that found no noun after them may describe one before them."""
        if self._open.attributes:
            self._end(ADJECTIVE, lexicon.look_up(self._open.attributes[-1]), "", 0)

    def _end(self, kind: str, word: Word, lemma: str, position: int) -> None:
        phrase = self._open
        phrase.kind, phrase.word, phrase.lemma, phrase.position = kind, word, lemma, position
        phrase.lead = phrase.preposition or phrase.joint
        self.phrases.append(phrase)
        self._open = Phrase()
        self._count = ""
