"""BLEU, ROUGE-L, CIDEr-D and METEOR against pycocoevalcap and worked cases."""

import math
import os
import random
import sys

import numpy as np
import pytest
from conftest import CPU, needs_java
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu as OfficialBleu
from pycocoevalcap.cider.cider import Cider as OfficialCider
from pycocoevalcap.cider.cider_scorer import CiderScorer
from pycocoevalcap.meteor.meteor import Meteor as OfficialMeteor
from pycocoevalcap.rouge.rouge import Rouge as OfficialRouge

from rlcap import RlcapError
from rlcap.rewards import corpus as corpus_module
from rlcap.rewards import meteor
from rlcap.rewards.bleu import Bleu
from rlcap.rewards.cider import CiderD
from rlcap.rewards.corpus import Corpus
from rlcap.rewards.key_table import KeyTable
from rlcap.rewards.rouge import RougeL
from rlcap.rewards.spice import SpiceFast

both_backends = pytest.mark.parametrize("device", [None, CPU], ids=["numpy", "torch"])


def sentences(least):
    return st.lists(st.sampled_from("a b c d e".split()), min_size=least, max_size=9).map(" ".join)


images = st.lists(
    st.tuples(sentences(0), st.lists(sentences(1), min_size=1, max_size=4)), min_size=2, max_size=6
)


def official_form(images):
    return (
        {i: references for i, (_, references) in enumerate(images)},
        {i: [caption] for i, (caption, _) in enumerate(images)},
    )


def measure(metric, images, device=None, **settings):
    corpus = Corpus([references for _, references in images], device=device)
    candidates = corpus.candidates([caption for caption, _ in images])
    return np.asarray(metric(corpus, **settings)(candidates))


def random_images(count, words, seed=0):
    rng = random.Random(seed)

    def sentence():
        return " ".join(
            f"w{int(rng.paretovariate(0.7)) % words}" for _ in range(rng.randint(1, 14))
        )

    return [(sentence(), [sentence() for _ in range(rng.randint(1, 6))]) for _ in range(count)]


@both_backends
@given(images)
def test_cider_and_rouge_equal_pycocoevalcaps(device, images):
    for ours, theirs in ((CiderD, OfficialCider), (RougeL, OfficialRouge)):
        expected = theirs().compute_score(*official_form(images))[1]
        np.testing.assert_allclose(measure(ours, images, device), expected, atol=1e-5, rtol=0)


@given(images)
def test_corpus_bleu_equals_pycocoevalcaps(images):
    corpus = Corpus([references for _, references in images])
    scores = Bleu(corpus).scores(corpus.candidates([caption for caption, _ in images]))
    expected = OfficialBleu(4).compute_score(*official_form(images), verbose=0)[0]
    for score, official in zip(scores.values(), expected, strict=True):
        # Where nothing matches, its guard against division by zero leaves a trace above 0.
        assert score.value == pytest.approx(official, abs=1e-6 if score.value else 0.04)


@both_backends
def test_a_captions_bleu_is_smoothed(device):
    images = [("a b a x", ["a b c d e f", "a y y y y y y y y"]), ("", ["a"]), ("x", ["a"])]
    precisions = [2 / 4, (1 + 1) / (3 + 1), (0 + 1) / (2 + 1), (0 + 1) / (1 + 1)]
    for order in range(1, 5):
        expected = math.prod(precisions[:order]) ** (1 / order) * math.exp(1 - 6 / 4)
        assert measure(Bleu, images, device, order=order) == pytest.approx([expected, 0, 0])


@both_backends
@pytest.mark.parametrize("metric", [CiderD, RougeL, Bleu])
def test_scoring_in_pieces_changes_nothing(metric, device, monkeypatch):
    images = random_images(60, 30)
    whole = measure(metric, images)
    monkeypatch.setattr(corpus_module, "_MOST_COMPARISONS", 3000)
    np.testing.assert_allclose(measure(metric, images, device), whole, atol=1e-5)


KEYS = st.integers(-(2**63), 2**63 - 1)


@both_backends
@given(st.sets(KEYS, max_size=200), st.lists(KEYS))
def test_the_key_table_equals_a_dictionary(device, keys, others):
    corpus, values = Corpus([["a"]], device=device), {key: n for n, key in enumerate(keys)}
    table = KeyTable(np.array(list(values), np.int64), np.arange(len(keys)), -1.0, corpus)
    asked = [*values, *others, 0]
    found = table.find(corpus.array(np.array(asked, np.int64)))
    assert found.tolist() == [values.get(key, -1) for key in asked]


def test_cider_with_more_words_than_fit_sixteen_bits():
    filler = [("w1", [" ".join(f"f{i}x{j}" for j in range(100))]) for i in range(700)]
    images = filler + random_images(100, 50)
    expected = OfficialCider().compute_score(*official_form(images))[1]
    np.testing.assert_allclose(measure(CiderD, images), expected, atol=1e-5, rtol=0)


def test_counts_do_not_overflow_in_very_long_captions():
    images = [("a " * 300 + "b", ["a " * 298 + "b b"]), ("c", ["c d"])]
    for ours, theirs in ((CiderD, OfficialCider), (RougeL, OfficialRouge)):
        expected = theirs().compute_score(*official_form(images))[1]
        np.testing.assert_allclose(measure(ours, images), expected, rtol=1e-4)


def test_cider_with_frequencies_from_other_documents():
    # pycocoevalcap takes the number of documents from the images scored, so both are 40.
    documents, scored = random_images(40, 20, seed=1), random_images(40, 20, seed=2)
    source, official = CiderScorer(), CiderScorer()
    for (_, other), (caption, references) in zip(documents, scored, strict=True):
        source += ("", other)
        official += (caption, references)
    source.compute_doc_freq()
    official.document_frequency = source.document_frequency

    corpus = Corpus([references for _, references in scored + documents], documents=range(40, 80))
    ours = CiderD(corpus)(corpus.candidates([caption for caption, _ in scored]))
    np.testing.assert_allclose(ours, official.compute_cider(), atol=1e-5, rtol=0)


def test_spice_is_the_f1_of_tuples_by_category():
    corpus = Corpus([["a red car", "a car on a street"]] * 2)
    scores = SpiceFast(corpus).scores(corpus.candidates(["a blue automobile", ""]))
    # Of (automobile) and (automobile, blue), the first matches one of four reference tuples.
    assert scores["SPICE_fast"].per_caption == pytest.approx([2 * 1 / (2 + 4), 0])
    assert scores["SPICE_fast_Object"].per_caption == pytest.approx([2 * 1 / (1 + 2), 0])
    assert scores["SPICE_fast_Color"].value == 0
    assert math.isnan(scores["SPICE_fast_Size"].value)
    assert len(scores) == 7


@needs_java
def test_meteor_equals_pycocoevalcaps_and_survives_odd_text():
    images = [
        ("a dog runs on the grass", ["a dog runs on the grass", "a puppy is running"]),
        ("two men riding bikes", ["two people ride their bicycles", "men on bikes"]),
        ("", ["a cat"]),
        ("the sofa a cat on", ["a cat on a couch"]),
    ]
    corpus = Corpus([references for _, references in images] + [["a café\nsign"]] * 2)
    metric = meteor.Meteor(corpus)
    total, each = OfficialMeteor().compute_score(*official_form(images))
    score = metric.scores(corpus.candidates([caption for caption, _ in images]))["METEOR"]
    assert score.value == pytest.approx(total)
    assert score.per_caption == pytest.approx(each)
    odd = metric(corpus.candidates(["a ||| b\nc", "A café\r\nsign."], [4, 5]))
    assert odd[0] < 0.3
    assert odd[1] == 1


@pytest.fixture
def fake_java(tmp_path, monkeypatch):
    def install(program, start="import sys, time\nif '-version' in sys.argv: sys.exit()"):
        (tmp_path / "java").write_text(f"#!{sys.executable}\n{start}\n{program}\n")
        (tmp_path / "java").chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path))
    meteor._program.cache_clear()
    yield install
    meteor._program.cache_clear()


@pytest.mark.skipif(os.name == "nt", reason="the stand-in for Java is a script")
@pytest.mark.parametrize(
    ("program", "timeout", "message"),
    [("time.sleep(60)", 0.3, "no answer"), ("sys.exit('out of memory')", 30, "out of memory")],
)
def test_meteor_cannot_hang(fake_java, program, timeout, message):
    fake_java(program)
    corpus = Corpus([["a dog " * 50]])
    captions = [f"dog {n}" for n in range(1000)]  # More than a pipe holds.
    with pytest.raises(RlcapError, match=message):
        meteor.Meteor(corpus, timeout)(corpus.candidates(captions, [0] * len(captions)))


@pytest.mark.parametrize("has_stub", [False, True])
def test_meteor_without_java_says_what_to_install(fake_java, has_stub):
    if has_stub:
        fake_java("", start="raise SystemExit('Unable to locate a Java Runtime')")
    with pytest.raises(RlcapError, match="install a Java runtime"):
        meteor.Meteor(Corpus([["a dog"]]))
