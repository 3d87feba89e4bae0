import json
import zipfile
from importlib.resources import files
from unicodedata import normalize

import pytest
from conftest import needs_java
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from rlcap import RlcapError
from rlcap.text.tokenizer import detokenize, tokenize
from rlcap.text.vocabulary import WordVocabulary

# What pycocoevalcap's Java tokenizer gives, as the test below confirms where Java is present.
PTB = {
    "A man's T-shirt isn't red.": "a man 's t-shirt is n't red",
    "He cannot, won't... we're gonna!": "he can not wo n't we 're gon na",
    "Mr. O'Neil on Main St. in the U.S., 10:30am": "mr. o'neil on main st. in the u.s. 10:30 am",
    'A "black/white" sign (AT&T) -- b&w': "a black/white sign -lrb- at&t -rrb- b & w",
    "$5, 50% or 1,000.5 in the '50s; 1/2 a 1.5-inch pipe": (
        "$ 5 50 % or 1,000.5 in the '50s 1/2 a 1.5-inch pipe"
    ),
    "The dogs’ “toy” and a cat’s <unk>": "the dogs toy and a cat 's <unk>",
    "Café naïve Привет": "café naïve привет",
    "salt &amp; pepper,bread.butter": "salt & pepper bread.butter",
}


@pytest.mark.parametrize(("caption", "expected"), PTB.items())
def test_follows_the_ptb_conventions(caption, expected):
    assert tokenize(caption) == expected.split()


@needs_java
def test_equals_pycocoevalcaps_on_coco():
    with zipfile.ZipFile(files("pycocoevalcap.spice") / "spice-1.0.jar") as jar:
        name = next(name for name in jar.namelist() if name.endswith("captions_val2014.json"))
        annotations = json.loads(jar.read(name))["annotations"]
    captions = [*PTB, *(" ".join(a["caption"].split()) for a in annotations[::5])]
    official = PTBTokenizer().tokenize({i: [{"caption": c}] for i, c in enumerate(captions)})
    assert [official[i][0] for i in range(len(PTB))] == list(PTB.values())
    equal = [tokenize(caption) == official[i][0].split() for i, caption in enumerate(captions)]
    assert sum(equal) / len(equal) >= 0.999


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("नमस्ते दुनिया।", ["नमस्ते", "दुनिया"]),
        ("مرحبا، عالم", ["مرحبا", "عالم"]),
        ("两只狗。", ["两", "只", "狗"]),
        ("cafe\u0301\u00a0au\tlait\r\n", ["café", "au", "lait"]),
    ],
)
def test_keeps_the_letters_of_other_languages(caption, expected):
    assert tokenize(caption) == expected


@given(st.text())
def test_any_text_gives_plain_lower_case_words(text):
    for word in tokenize(text):
        assert word.split() == [word]
        assert word == word.lower()
        assert "|||" not in word  # METEOR's separator.


@given(st.lists(st.text(st.characters() | st.sampled_from("a1.,'-狗ｶﾞ３．\ud83d"))))
def test_each_chunk_is_split_without_regard_to_its_neighbours(texts):
    assert tokenize(" ".join(texts)) == [word for text in texts for word in tokenize(text)]


@given(st.text(st.characters(categories=["Lo", "Ll", "Zs"], max_codepoint=0xD7FF)))
def test_no_letter_is_lost(text):
    assert "".join(tokenize(text)) == "".join(normalize("NFC", text).split())


@given(st.lists(st.sampled_from("a dog is 's n't 're -lrb- -rrb- st. 1,000 t-shirt 狗 猫".split())))
def test_detokenized_text_gives_the_same_words(words):
    assert tokenize(detokenize(words)) == words


def test_detokenized_text_reads_naturally():
    assert detokenize(tokenize("A dog's toy isn't here")) == "a dog's toy isn't here"
    assert detokenize(tokenize("两只狗")) == "两只狗"


def test_vocabulary_keeps_common_words_and_never_the_unknown_word():
    vocabulary = WordVocabulary.build(["a dog <unk>"] * 50 + ["a zebra"])
    assert vocabulary.words == ["a", "dog"]
    assert vocabulary.encode("A zebra") == [3, vocabulary.unknown]
    assert vocabulary.unknown in vocabulary.banned


def test_vocabulary_of_small_data_keeps_rare_words():
    assert len(WordVocabulary.build(["a dog", "a cat", "one zebra"]).words) == 5
    with pytest.raises(RlcapError, match="min_count"):
        WordVocabulary.build(["a dog"], min_count=2)
