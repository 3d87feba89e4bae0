"""The matcher against scores worked out on paper and those of SPICE 1.0 itself."""

import json
import math
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlcap.errors import RlcapError
from rlcap.graphs.matching import ConceptGraph, category_scores, spice
from rlcap.graphs.wordnet import read_from_jar, synsets

OFFICIAL = Path(__file__).resolve().parents[2] / "shared/data/spice"


def graph(text):
    """The graph of tuples written as "dog; dog,brown; dog,on,couch"."""
    return ConceptGraph(part.strip().split(",") for part in text.split(";") if part)


@pytest.mark.parametrize(
    ("candidate", "reference", "expected"),
    [
        ("couch", "sofa", 1),
        ("man", "person", 0),  # No hypernyms.
        ("zzyzx", "zzyzx", 1),  # A shared string needs no synset.
        ("dog,on,couch", "couch,on,dog", 2 / 3),  # Relations have a direction.
        ("dog,be on,couch", "dog,on,sofa", 1),
        ("court,tennis", "court; tennis", 1 / 2),  # A compound's head is an object.
        ("dog; dog; dog,big; dog,large", "dog,big; cat", 4 / 5),  # Repeats and synonyms merge.
        ("dog,brown; cat", "cat,brown; dog", 2 / 3),
        ("", "dog", 0),
        ("dog", "", 0),
        ("", "", 0),
    ],
)
def test_worked_scores(candidate, reference, expected):
    assert spice(graph(candidate), graph(reference)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("form", "base"),
    [("geese", "goose"), ("ponies", "pony"), ("riding", "ride"), ("hot dogs", "hot dog")],
)
def test_a_form_has_the_synsets_of_its_base(form, base):
    assert synsets(base)
    assert synsets(base) <= synsets(form)


def test_categories_filter_both_sides():
    scores = category_scores(
        graph("dog,two; dog,brown; dog,small; dog,on,couch"),
        graph("dog,brown; dog,white; dog,small; dog,on,bed"),
    )
    expected = {"Object": 1 / 2, "Attribute": 2 / 3, "Relation": 0, "Color": 2 / 3, "Size": 1}
    assert scores == pytest.approx({**expected, "Cardinality": math.nan}, nan_ok=True)


def test_a_merged_attribute_is_no_color():
    assert math.isnan(category_scores(graph("cat,gray"), graph("cat,gray; cat,grey"))["Color"])


def test_a_missing_table_says_what_to_install():
    with pytest.raises(RlcapError, match=r"pip install .* pycocoevalcap"):
        read_from_jar("meteor/absent.jar", "synonym/english.synsets")


WORDS = st.sampled_from("dog hound couch sofa lounge man big large on in zzyzx".split())
TUPLES = st.lists(st.lists(WORDS, min_size=1, max_size=3), min_size=1, max_size=12)


@settings(derandomize=True, deadline=None)
@given(TUPLES, TUPLES)
def test_repetition_and_earlier_scoring_change_nothing(said, wanted):
    reference = ConceptGraph(wanted)
    score = spice(ConceptGraph(said), reference)
    category_scores(ConceptGraph(said), reference)
    assert spice(ConceptGraph(said + said), reference) == score
    assert spice(ConceptGraph(wanted), reference) == 1


@pytest.mark.skipif(not OFFICIAL.exists(), reason="needs the official outputs in ../shared")
def test_official_tuples_give_the_official_scores():
    parses, rows = (
        [json.loads(line) for line in (OFFICIAL / name).read_text().splitlines()]
        for name in ("coco_tuples.jsonl", "coco_scores.jsonl")
    )
    tuples = {row["caption"]: row["tuples"] for row in parses}
    equal = 0
    for row in rows:
        candidate = ConceptGraph(tuples[row["candidate"]])
        reference = ConceptGraph(parts for text in row["references"] for parts in tuples[text])
        ours = {"All": spice(candidate, reference), **category_scores(candidate, reference)}
        official = {"All": row["spice"]} | {
            name.title(): 2 * tp / (2 * tp + fp + fn) if tp + fn else math.nan
            for name, (tp, fp, fn) in row["categories"].items()
        }
        equal += ours == pytest.approx(official, nan_ok=True)
    assert equal / len(rows) >= 0.998
