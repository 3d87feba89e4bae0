"""The reward as training sees it, and users' own terms."""

import math

import numpy as np
import pytest
import torch
from conftest import CPU, dataset_of, pad
from pycocoevalcap.cider.cider import Cider as OfficialCider

from rlcap import RlcapError
from rlcap.rewards.cider import CiderD
from rlcap.rewards.reward import Reward
from rlcap.text.vocabulary import WordVocabulary

TRAIN = [
    ["a dog runs with a ball", "a brown dog runs"],
    ["a cat sits with a toy", "the cat sits"],
    ["a bird flies", "a zebra flies with a dog"],
]
DATA = dataset_of(
    TRAIN, val=[["a dog sits"]], columns=[{"mood": "glad"}, {"mood": "sad"}, {}, {"mood": "calm"}]
)
WORDS = WordVocabulary("a dog runs with ball cat sits toy the bird flies".split())


class Letters:
    """A vocabulary whose actions are not words."""

    start, end, banned = 1, 0, (1,)

    def __len__(self):
        return 128

    def encode(self, caption):
        return list(caption.encode())

    def decode(self, actions):
        return bytes(actions).decode()


def earn(reward, captions, examples=None, *, data=DATA, vocabulary=WORDS, whole=False):
    """Rewards for captions, of which those that end in "..." were cut off."""
    rows = [
        vocabulary.encode(c[:-3]) if c.endswith("...") else [*vocabulary.encode(c), vocabulary.end]
        for c in captions
    ]
    examples = torch.tensor(examples or [0] * len(captions))
    rewards = Reward(reward, data, vocabulary, CPU)(examples, pad(rows))
    return rewards if whole else rewards.total.tolist()


def test_cider_scores_the_end_token_and_whole_references():
    captions = ["a dog runs", "a cat sits with a...", "a zebra flies"]
    truth = {i: [f"{text} END" for text in group] for i, group in enumerate(TRAIN)}
    written = {0: ["a dog runs END"], 1: ["a cat sits with a"], 2: ["a UNKNOWN flies END"]}
    expected = OfficialCider().compute_score(truth, written)[1]
    assert earn("cider", captions, [0, 1, 2]) == pytest.approx(expected, abs=1e-5)


def test_a_caption_that_stops_mid_phrase_earns_less():
    whole, broken, cut = earn("cider", ["a dog runs", "a dog runs with a", "a dog runs..."])
    assert whole > cut
    assert earn("cider", ["a dog runs with a ball"])[0] > broken


def test_frequencies_are_frozen_from_the_training_split():
    alone = earn("cider", ["a dog runs with a ball"])[0]
    assert alone > 5
    assert earn("cider", ["a dog runs with a ball", "the cat"], [0, 1])[0] == pytest.approx(alone)
    other_splits = dataset_of(TRAIN, val=[TRAIN[0]] * 5, test=[TRAIN[0]] * 5)
    assert earn("cider", ["a dog runs with a ball"], data=other_splits)[0] == pytest.approx(alone)


def test_the_unknown_word_matches_nothing():
    data = dataset_of([["zebra"], ["<unk>"], ["a dog"]])
    assert earn("cider", ["zebra...", "zebra..."], [0, 1], data=data) == [0, 0]


@pytest.mark.parametrize(
    "reward", ["cider", "bleu", "spice", "spider", "rlcap.rewards.rouge.RougeL"]
)
def test_built_in_rewards_agree_for_words_and_other_tokens(reward):
    captions, examples = ["a dog runs", "the cat sits with...", "", "dog"], [0, 1, 2, 3]
    by_word = earn(reward, captions, examples)
    assert by_word == pytest.approx(earn(reward, captions, examples, vocabulary=Letters()))
    assert by_word[0] > 0
    assert by_word[2] == 0


def test_a_function_gets_what_it_names():
    seen = {}

    def spy(captions, tokens, references, mood, ended, examples, image_ids, device):
        seen.update(locals())
        references[0].clear()  # That must not reach the data.
        return [0] * len(captions)

    earn(spy, ["a dog", "the bird..."], [0, 2])
    assert seen["captions"] == ["a dog", "the bird"]
    assert seen["tokens"] == [["a", "dog"], ["the", "bird"]]
    assert seen["references"][1] == TRAIN[2]
    assert (seen["mood"], seen["ended"]) == (["glad", None], [True, False])
    assert (seen["examples"], seen["image_ids"], seen["device"]) == ([0, 2], [0, 2], CPU)
    assert DATA.examples[0].captions == TRAIN[0]


def test_images_are_opened_only_when_named(scenes):
    def redness(images):
        return [np.asarray(image)[..., 0].mean() for image in images]

    expected = np.asarray(scenes.open_image(5))[..., 0].mean()
    assert earn(redness, ["a"], [5], data=scenes) == pytest.approx([expected])
    with pytest.raises(RlcapError, match=r"'redness'.*no photographs"):
        earn(redness, ["a"])


@pytest.mark.parametrize(
    "wrap", [list, tuple, np.array, torch.tensor, lambda v: [torch.tensor(x) for x in v]]
)
def test_terms_are_weighted_summed_and_kept_apart(wrap):
    def count(tokens, word):
        return wrap([words.count(word) for words in tokens])

    reward = {
        "dogs": {"fn": count, "word": "dog", "weight": 0.5},
        "articles": {"fn": count, "word": "a", "weight": -2},
    }
    rewards = earn(reward, ["a dog dog", "cat"], whole=True)
    assert rewards.total.tolist() == [-1, 0]
    assert rewards.terms["dogs"].tolist() == [2, 0]


def test_a_class_is_built_once_with_its_settings_and_the_device():
    built = []

    class Model(torch.nn.Module):
        def __init__(self, device, scale=1.0):
            super().__init__()
            built.append((device, scale))
            self.layer = torch.nn.Sequential(torch.nn.Dropout(0.9), torch.nn.Linear(1, 1, False))
            torch.nn.init.constant_(self.layer[1].weight, scale)

        def forward(self, tokens):
            return self.layer(torch.tensor([[float(len(words))] for words in tokens]))[:, 0]

    with torch.autocast("cpu", torch.bfloat16):
        rewards = earn({"model": {"fn": Model, "scale": 1.001}}, ["a dog"], whole=True)
    assert rewards.total.tolist() == pytest.approx([2.002])
    assert not rewards.total.requires_grad
    assert built == [(CPU, 1.001)]


def test_a_reward_is_found_by_file_or_import_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")  # Only so that sys.path is restored.
    (tmp_path / "rewards.py").write_text("def size(captions):\n    return list(map(len, captions))")
    (tmp_path / "my_lengths.py").write_text((tmp_path / "rewards.py").read_text())
    for reference in ("rewards.py:size", "my_lengths.size", "my_lengths:size"):
        assert earn(reference, ["a dog"]) == [5]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda captions: None, "returned None for 5 captions"),
        (lambda captions: 1.0, "returned 1.0"),
        (lambda captions: [1.0], "returned 1 values for 5 captions"),
        (lambda captions: [None] * len(captions), "None for the caption 'a dog runs with a ball'"),
        (lambda captions: ["1"] * len(captions), "returned '1'"),
        (lambda captions: np.ones((len(captions), 2)), r"returned \[1.0, 1.0\]"),
        (lambda captions: [1e300] * len(captions), r"returned 1e\+300"),
        (
            lambda captions: [math.nan if "cat" in c else 0 for c in captions],
            "nan for the caption 'a cat sits with a toy'",
        ),
        (
            lambda captions: [1 / ("bird" not in c) for c in captions],
            r"'a bird flies' for the image 2: ZeroDivisionError.*test_rewards.py, line",
        ),
        (lambda tokens: [1 / len(words) for words in tokens], "an empty caption"),
        (lambda caption: [], "asks for 'caption'.*captions.*mood"),
        (lambda captions: exit(0), "SystemExit"),
        ("missing.py:f", "does not exist"),
        ("math.nothing", "no attribute"),
        ({"fn": lambda captions: [], "wieght": 1}, "no setting 'wieght'"),
        ({"weight": 1}, "needs a function"),
        ({"fn": len, "weight": "much"}, "must be a number"),
    ],
)
def test_a_broken_reward_is_refused_when_built(function, message):
    with pytest.raises(RlcapError, match=f"'mine'.*{message}"):
        Reward({"mine": function}, DATA, WORDS, CPU)


def test_a_column_that_some_examples_lack_fails_before_training():
    data = dataset_of(TRAIN * 2, val=[["a"]], columns=[{"tags": ["x"]} for _ in range(6)] + [{}])
    with pytest.raises(RlcapError, match=r"for the image 6: AttributeError"):
        Reward(lambda tags: [len(own.pop()) for own in tags], data, WORDS, CPU)
    assert data.examples[0].columns == {"tags": ["x"]}


def test_a_subclass_of_a_metric_is_checked_like_any_reward():
    class Broken(CiderD):
        def __call__(self, candidates):
            return super().__call__(candidates) * math.nan

    with pytest.raises(RlcapError, match="returned nan"):
        Reward(Broken, DATA, WORDS, CPU)


def test_an_unknown_preset_lists_the_others():
    with pytest.raises(RlcapError, match="bcmr, bleu, chair, cider, graph"):
        Reward("sider", DATA, WORDS, CPU)
