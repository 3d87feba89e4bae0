"""Train the caption parser's tagger and linker on the official SPICE parser's tuples.

    python benchmarks/train_caption_parser.py FOLDER

FOLDER is as for spice_agreement.py, whose set-aside captions are left out here. It takes a few
seconds and rewrites the weights in rlcap/graphs/resources/.
"""

import argparse
import gzip
import json
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from spice_agreement import OfficialOutputs, Tuples

from rlcap.graphs import linker
from rlcap.graphs.lexicon import AND, OPEN, Word, read_words
from rlcap.graphs.parser import weights_file
from rlcap.graphs.phrases import NOUN, Phrase, PhraseReader
from rlcap.graphs.tagger import HEAD, MODIFIER, PARTICIPLE, ROLES, SILENT, VERB, Context, Feature

# L2 penalties, chosen by cross-validation.
ROLE_PENALTY = 1.5
LINK_PENALTY = 2.5
# Likeliest parses agree with each other more than official ones do, which raises the mean score.
# Linking doubtful nouns a little more often offsets that.
EAGERNESS_TO_LINK = 50
SCALE = 100  # Weights are kept in whole hundredths.

TupleSet = set[tuple[str, ...]]
Choice = list[tuple[list[Feature], bool]]  # Each option's features, and whether it is right.


def infer_roles(words: list[Word], tuples: TupleSet) -> list[str]:
    """The roles that the official parser must have given, judging by its tuples."""
    objects = {name for parts in tuples for name in parts[::2]}
    attributes = {parts[1] for parts in tuples if len(parts) == 2}
    verbs = {parts[1].split()[0] for parts in tuples if len(parts) == 3}

    def modifies_later_noun(place: int, lemma: str) -> bool:
        for later in words[place + 1 :]:
            if later.kind not in (OPEN, AND):
                break
            if (later.noun, lemma) in tuples or (later.text, lemma) in tuples:
                return True
        return False

    def role(place: int, word: Word) -> str:
        if word.kind != OPEN:
            return word.kind
        if modifies_later_noun(place, word.noun):
            return MODIFIER
        if modifies_later_noun(place, word.verb):
            return PARTICIPLE
        if word.noun in objects or word.text in objects:
            return HEAD
        if word.verb in verbs or (word.verb != word.text and word.verb in attributes):
            return VERB
        if word.noun in attributes:
            return VERB if word.tag in ("VB", "VBP") else MODIFIER
        is_verb = word.verb and (word.verb != word.text or word.tag.startswith("V"))
        return VERB if is_verb else SILENT

    return [role(place, word) for place, word in enumerate(words)]


def restore_verbs(words: list[Word], roles: list[str]) -> None:
    """Undo the official parser's reading of "a man riding" and "a dog jumps" as compounds."""
    opener = ""
    for place, (before, word) in enumerate(pairwise(words), start=1):
        if before.kind != OPEN or roles[place - 1] == VERB:
            opener = before.text
        cannot_be_plural = word.inflection == "s" and opener in ("a", "an")
        is_verb = word.tag in ("VBG", "VBZ") or (cannot_be_plural and roles[place] == HEAD)
        follows_noun = before.tag.startswith(("NN", "rare")) or before.tag == "VB"  # As "bear" is.
        if word.verb and is_verb and follows_noun and roles[place - 1] != VERB:
            roles[place - 1 : place + 1] = HEAD, VERB


def role_examples(words: list[Word], roles: list[str]) -> Iterator[tuple[list[Feature], str]]:
    context = Context(words)
    for word, role in zip(words, roles, strict=True):
        if word.kind == OPEN:
            yield context.features(), role
        context.advance(role)


def link_examples(phrases: list[Phrase], tuples: TupleSet, literal: bool) -> Iterator[Choice]:
    """Each linking decision, with the earlier ones made as the official parser made them."""
    said_of = {(parts[0], parts[1].split()[0]) for parts in tuples if len(parts) > 1}
    done_to = {(parts[2], parts[1]) for parts in tuples if len(parts) == 3}

    def is_right(phrase: Phrase, option: linker.Option) -> bool:
        governor, subject, predicate, _ = option
        if not (governor and subject):
            return False
        if phrase.kind == NOUN:
            relation = (subject.lemma, predicate, phrase.lemma)
            return (relation[::-1] if phrase.is_agent_of(governor) else relation) in tuples
        pair = (subject.lemma, phrase.lemma or phrase.attributes[-1])
        return pair in said_of or (phrase.word.inflection == "ed" and pair in done_to)

    for place, (previous, phrase) in enumerate(pairwise(phrases), start=1):
        options = list(linker.options(phrases, place))
        right = [is_right(phrase, option) for option in options]
        is_unlinked = right[-1] = not any(right)
        phrase.governor, phrase.subject, phrase.predicate, _ = options[right.index(True)]
        needs_link = phrase.kind == VERB or phrase.preposition or previous.kind == VERB
        if not (literal and is_unlinked and needs_link):  # An omission not to be learnt.
            yield [(option[3], is_it) for option, is_it in zip(options, right, strict=True)]


def to_matrix(rows: list[list[Feature]]) -> tuple[csr_array, list[Feature]]:
    """Rows of features as a sparse matrix, without those features that occur only once."""
    counts = Counter(feature for row in rows for feature in row)
    names = sorted(feature for feature, count in counts.items() if count > 1)
    columns = {feature: column for column, feature in enumerate(names)}
    cells = [(i, columns[f]) for i, row in enumerate(rows) for f in row if f in columns]
    matrix = csr_array((np.ones(len(cells)), np.array(cells).T), shape=(len(rows), len(names)))
    return matrix, names


def fit(matrix: csr_array, right: np.ndarray, starts: np.ndarray, penalty: float) -> np.ndarray:
    """Softmax regression, maximising the probability of choosing any right option.

    `right` has the shape of `matrix @ weights`. Flattened, each choice begins at one of `starts`.
    """
    choice_of = np.repeat(np.arange(len(starts)), np.diff([*starts, right.size]))
    transposed = matrix.T.tocsr()

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        odds = np.exp(matrix @ flat.reshape(matrix.shape[1], -1)).ravel()
        right_odds = odds * right.ravel()
        total, right_total = np.add.reduceat(odds, starts), np.add.reduceat(right_odds, starts)
        error = odds / total[choice_of] - right_odds / right_total[choice_of]
        gradient = (transposed @ error.reshape(right.shape)).ravel() + penalty * flat
        return np.log(total / right_total).sum() + penalty * flat @ flat / 2, gradient

    start = np.zeros(matrix.shape[1] * right.shape[1])
    result = minimize(
        loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"maxiter": 60}
    )
    return (SCALE * result.x.reshape(matrix.shape[1], -1)).round().astype(int)


def train(
    captions: dict[str, Tuples], literal: bool
) -> tuple[dict[Feature, list[int]], dict[Feature, int]]:
    """The tagger's weights and the linker's."""
    tagged: list[tuple[list[Feature], str]] = []
    choices: list[Choice] = []
    for caption, official in captions.items():
        tuples = set(map(tuple, official))
        words, positions = read_words(caption.split())
        roles = infer_roles(words, tuples)
        if literal:
            restore_verbs(words, roles)
        tagged += role_examples(words, roles)
        phrases = PhraseReader(words, roles, positions, literal).phrases
        choices += link_examples(phrases, tuples, literal)

    matrix, names = to_matrix([features for features, _ in tagged])
    right = np.array([[role == one for one in ROLES] for _, role in tagged])
    weights = fit(matrix, right, np.arange(0, right.size, len(ROLES)), ROLE_PENALTY)
    role_weights = dict(zip(names, weights.tolist(), strict=True))

    matrix, names = to_matrix([features for choice in choices for features, _ in choice])
    right = np.array([[is_right] for choice in choices for _, is_right in choice])
    weights = fit(matrix, right, np.cumsum([0, *map(len, choices[:-1])]), LINK_PENALTY)
    link_weights = dict(zip(names, weights.ravel().tolist(), strict=True))
    if not literal:
        link_weights[("alone",)] -= EAGERNESS_TO_LINK
    return role_weights, link_weights


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    arguments.add_argument("folder", type=Path, help="the folder of official SPICE outputs")
    captions = OfficialOutputs(arguments.parse_args().folder).training_tuples()
    for literal in (False, True):
        tables = [list(table.items()) for table in train(captions, literal)]
        weights_file(literal).write_bytes(gzip.compress(json.dumps(tables).encode(), mtime=0))
        print(f"Trained {weights_file(literal)} on {len(captions):,} captions")


if __name__ == "__main__":
    main()
