"""Captions read as one array give what tokenizing each of them gives."""

from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rlcap.text.tokenizer import tokenize
from rlcap.text.word_ids import Lexicon

CAPTIONS = st.lists(st.text("ab's .,\n狗\0\u3000", max_size=12), max_size=8)


@given(CAPTIONS)
def test_ids_spell_the_tokens_and_count_them_in_order(captions):
    read, tokens = Lexicon().read(captions), list(map(tokenize, captions))
    words = [word for own in tokens for word in own]
    assert [read.lexicon.spellings[word] for word in read.ids] == words
    assert read.lengths.tolist() == list(map(len, tokens))
    assert list(read.counts().items()) == list(Counter(words).items())


@given(CAPTIONS, CAPTIONS)
def test_a_part_holds_just_its_own_captions(kept, others):
    is_kept = np.arange(len(others + kept)) >= len(others)
    part = Lexicon().read(others + kept).only(is_kept)
    for words in map(tokenize, [*kept, *others, "unseen"]):
        assert (words in part) == (words in list(map(tokenize, kept)))
