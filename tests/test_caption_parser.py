"""The caption parser against SPICE's rules and the official scores."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlcap.graphs.parser import CaptionGraph, Relation, SceneObject, parse, parse_literally
from rlcap.text.tokenizer import tokenize

ROOT = Path(__file__).resolve().parents[1]
OFFICIAL = ROOT.parent / "shared/data/spice"
both_parsers = pytest.mark.parametrize("parser", [parse, parse_literally])


def written(graph):
    return {",".join(parts) for parts in graph.tuples()}


@both_parsers
@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("A woman is holding an umbrella.", "woman,hold,umbrella; woman; umbrella"),
        ("A man steps up to the plate.", "man,step up to,plate; man; plate"),
        ("A dog sleeps.", "dog,sleep; dog"),
        ("The bus is red.", "bus,red; bus"),
        ("The cat is on a bed.", "cat,on,bed; cat; bed"),
        ("A black and white cat.", "cat,black; cat,white; cat"),
        ("A tennis court.", "court,tennis; court"),
        ("Two men next to a truck.", "man,two; man,next to,truck; man; truck"),
        ("Three people.", "people,three; people"),
        ("A man's hat.", "man,have,hat; man; hat"),
        ("A girl with her dog.", "girl,with,dog; girl,have,dog; girl; dog"),
        ("A plate with a cake on it.", "plate,with,cake; cake,on,plate; plate; cake"),
        ("A room with a bed and a desk.", "room,with,bed; room,with,desk; room; bed; desk"),
        ("A man and a boy are eating a cake.", "man,eat,cake; boy,eat,cake; man; boy; cake"),
        ("A herd of sheep.", "herd,of,sheep; herd; sheep"),
    ],
)
def test_the_rules_of_spice(parser, caption, expected):
    assert written(parser(tokenize(caption))) == set(expected.split("; "))


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("a couple of giraffes", "giraffe,a; giraffe; couple"),
        ("a cat on top of a car", "cat,on top of,car; cat; top; car"),
        ("a bicycle is chained to a post", "bicycle; post"),
    ],
)
def test_parse_keeps_the_oddities_of_spice(caption, expected):
    assert written(parse(caption.split())) == set(expected.split("; "))


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("a couple of giraffes", "giraffe"),
        ("a cat on top of a car", "cat,on top of,car; cat; car"),
        ("a man riding a horse", "man,ride,horse; man; horse"),
        ("a zebra standing in a field", "zebra,stand in,field; zebra; field"),
        ("a cart is pulled by a horse", "horse,pull,cart; cart; horse"),
    ],
)
def test_parse_literally_reads_what_is_said(caption, expected):
    assert written(parse_literally(caption.split())) == set(expected.split("; "))


def test_each_mention_is_an_object_at_its_head_word():
    assert parse_literally("a brown dog in front of two small dogs".split()) == CaptionGraph(
        objects=(SceneObject("dog", 2, ("brown",)), SceneObject("dog", 8, ("small", "two"))),
        relations=(Relation(0, "in front of", 1),),
    )


def assert_well_formed(graph, words):
    positions = [one.position for one in graph.objects]
    assert positions == sorted(set(positions))
    assert set(positions) <= set(range(len(words)))
    for subject, predicate, target in graph.relations:
        assert predicate
        assert {subject, target} <= set(range(len(graph.objects)))
    assert len(graph.tuples()) <= 3 * len(words)


# Pieces that reach every branch of the grammar, for shuffling into nonsense.
PIECES = """a, the, man, dogs, red, riding, holds, pulled, is, by, and, 's, her, their, it, them,
of, on top of, in front, next to, a couple of, lots of, two, 7, that, while, there, up"""
JUNK = st.lists(st.sampled_from(PIECES.split(",")) | st.text(max_size=8), max_size=25)


@both_parsers
@settings(derandomize=True, deadline=None, max_examples=200)
@given(JUNK)
def test_any_words_give_a_well_formed_graph(parser, pieces):
    words = " ".join(pieces).split()
    assert_well_formed(parser(words), words)


@both_parsers
@pytest.mark.parametrize(
    "text", ["", "a", "of", "dog", "man 's", "red and", "a man with", "一只 狗", "is riding it"]
)
def test_a_thousand_repeats(parser, text):
    words = text.split() * 1000
    assert_well_formed(parser(words), words)


@pytest.mark.skipif(not OFFICIAL.exists(), reason="needs the official outputs in ../shared")
def test_scores_follow_the_official_ones_on_images_set_aside():
    benchmark = runpy.run_path(str(ROOT / "benchmarks/spice_agreement.py"))
    official = benchmark["OfficialOutputs"](OFFICIAL)
    assert (
        official.training_tuples().keys().isdisjoint(benchmark["captions_of"](official.set_aside))
    )
    least_pearson = {"fakecap": 0.90, "human": 0.84, "retrieved": 0.86, "Flickr8k": 0.92}
    for name, least in least_pearson.items():
        rows = [row for row in official.set_aside if row["set"] == name]
        ours = benchmark["score_rows"](rows, benchmark["our_tuples"])
        theirs = [row["spice"] for row in rows]
        assert np.corrcoef(ours, theirs)[0, 1] >= least, name
        assert ours.mean() == pytest.approx(np.mean(theirs), abs=0.01), name
