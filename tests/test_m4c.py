"""M4C: its equations, copying as an action, and that it learns to read."""

import json
import math
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
import transformers
from conftest import CPU, pad, write_lines
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from tiny_models import SMALL

import rlcap
import rlcap.envs
from rlcap.data.dataset import Dataset
from rlcap.data.example import Example, OcrToken, Question
from rlcap.data.features import Features
from rlcap.data.signs import make_signs
from rlcap.data.text_tables import OcrTable
from rlcap.policies.m4c import M4C
from rlcap.policies.m4c_words import phoc, read_word_vectors
from rlcap.text.copying import CopyVocabulary
from rlcap.training.run import Run

WORDS = CopyVocabulary(["yes", "stop"])


def small_data():
    """A repeated token, one that is also a fixed word, one with no box, and no text at all."""
    box = (0.1, 0.2, 0.5, 0.4)
    shown = [[("stop", box), ("here", box), ("stop", None)], [], [("go", box)]]
    asked = [("What does it say?", "stop here"), ("Is it?", "yes"), ("And this one?", "go stop")]
    examples = [
        Example(f"{n}.jpg", n, [], "train", questions=[Question(n, text, [answer])])
        for n, (text, answer) in enumerate(asked)
    ]
    for example, tokens in zip(examples, shown, strict=True):
        example.ocr = [OcrToken(*token) for token in tokens]
    numbers = np.random.default_rng(0).normal(size=(4, 6)).astype(np.float32)
    ocr = OcrTable([example.ocr for example in examples], numbers)
    return Dataset("memory", examples, Features(numbers[:3], ocr=ocr), None)


@given(st.text("abethin09-É", max_size=9))
def test_phoc_follows_its_definition(word):
    letters, expected = [c for c in word if c.isascii() and c.isalnum()], set()

    def regions(at, size, level):
        spans = ((r / level, (r + 1) / level) for r in range(level))
        start, stop = at / len(letters), (at + size) / len(letters)
        shares = ((min(stop, b) - max(start, a)) / (stop - start) for a, b in spans)
        return [r for r, share in enumerate(shares) if share > 0.5 - 1e-9]

    places = 0, 1, 2, 4, 9, 10, 11, 16, 17, 19, 22, 25, 26, 36, 37, 41, 46
    pairs = "th he in an nt en at ea ti te it ha et hi ne ta na".split()
    bigrams = dict(zip(pairs, places, strict=True))
    for at, letter in enumerate(letters):
        for level, offset in {2: 0, 3: 2, 4: 5, 5: 9}.items():
            place = (int(letter, 36) - 10) % 36
            expected |= {36 * (offset + r) + place for r in regions(at, 1, level)}
        if (pair := "".join(letters[at : at + 2])) in bigrams:
            expected |= {504 + 50 * r + bigrams[pair] for r in regions(at, 2, 2)}
    assert set(np.flatnonzero(phoc(word))) == expected


def test_it_is_one_masked_transformer_and_a_pointer_whose_equal_words_add_up():
    torch.manual_seed(0)
    data = small_data().per_question()
    policy = M4C(WORDS, data.features.sizes, width=8, heads=2).eval()
    rows, expected = [], []
    for index, example in enumerate(data.examples):
        own, seen = data.features.bind(WORDS, index), [token.word for token in example.ocr]
        rows.append([*own.encode(example.captions[0]), WORDS.end])
        batch = data.batch(torch.tensor([index]), CPU)
        parts = policy.inputs(batch)
        states = torch.cat([part.vectors[0] for part in parts])
        inputs, copying = len(states), policy.prepare_copying(batch, parts[-1], states[None])
        for time, token in enumerate([WORDS.start, *rows[-1][:-1]]):
            word = policy.embed(copying, torch.tensor([token]), torch.tensor([0]), time)
            states = torch.cat([states, word])
        places = torch.arange(len(states))
        hidden = (places >= inputs) & (places > places[:, None])
        for layer in policy.layers:
            q, k, v = layer.own_input(layer.own_norm(states)).view(-1, 3, 2, 4).permute(1, 2, 0, 3)
            weights = (q @ k.mT / 2).masked_fill(hidden, -torch.inf).softmax(2)
            states = states + layer.own_output((weights @ v).transpose(0, 1).flatten(1))
            states = states + layer.feedforward(states)
        states = policy.output_norm(states)
        keys = policy.pointer_key(states[inputs - len(seen) : inputs])
        spellings = ["<end>", *WORDS.words, *seen]
        for state, word in zip(
            states[inputs:], [*example.captions[0].split(), "<end>"], strict=True
        ):
            fixed = policy.classifier(state[None])[0, [WORDS.end, -2, -1]]
            ways = torch.cat([fixed, keys @ policy.pointer_query(state) / math.sqrt(8)]).softmax(0)
            expected.append(ways[[one == word for one in spellings]].sum().log())
    actions = pad(rows)
    ours = policy.score(data.batch(torch.arange(3), CPU), torch.arange(3), actions)[actions >= 0]
    torch.testing.assert_close(ours, torch.stack(expected))
    trained = [
        policy.pointer_key.weight,
        policy.classifier.weight,
        policy.layers[0].own_input.weight,
    ]
    gradients = (torch.autograd.grad(one.sum(), trained) for one in (ours, torch.stack(expected)))
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)


def test_copying_is_an_action_of_the_environment():
    def echo(captions, questions, ocr_tokens):
        return [len(q) + (c in seen) for c, q, seen in zip(captions, questions, ocr_tokens)]  # noqa: B905

    reward = {"vqa": "rlcap.rewards.answers.VqaAccuracy", "echo": echo}
    env = gymnasium.make("rlcap/Caption-v0", data=small_data(), reward=reward).unwrapped
    with warnings.catch_warnings(action="error"):
        check_env(env, skip_render_check=True)
    first = env.vocabulary.first_slot
    env.reset(options={"example": 0})
    assert env.action_masks()[first : first + 4].tolist() == [True, True, True, False]
    *_, info = [env.step(action) for action in (first + 2, first + 1, env.vocabulary.end)][-1]
    assert info == {"caption": "stop here", "terms": {"vqa": 1, "echo": 17}}
    env.reset(options={"example": 2})
    *_, info = [env.step(action) for action in (first, env.vocabulary.end)][-1]
    assert info == {"caption": "go", "terms": {"vqa": 0, "echo": 14}}


@pytest.fixture(scope="module")
def signs():
    return make_signs(1500, 40, 60)


def train(data, out, steps, **settings):
    trainer = rlcap.CrossEntropy(steps=steps, batch_size=80, learning_rate=2e-3)
    given = {"policy_settings": {"width": 96, "dropout": 0.0, **settings}, "validate_every": 999}
    return rlcap.train(data, out=out, policy="m4c", trainer=trainer, **given).run


@pytest.fixture(scope="module")
def reader(signs, tmp_path_factory):
    return train(signs, tmp_path_factory.mktemp("runs") / "reader", 450)


def test_it_reads_words_that_it_never_saw_but_not_without_its_pointer(reader, signs, tmp_path):
    data = signs.per_question()
    taught = set(" ".join(data.training_captions).split())
    is_new = [taught.isdisjoint(data.examples[i].captions[0].split()) for i in data.split("test")]

    def accuracy(run):
        return np.mean(rlcap.evaluate(run, data=signs).per_image["VQA"], where=is_new)

    assert sum(is_new) > 100
    assert accuracy(reader) >= 0.9
    blind = rlcap.SCST(steps=0)  # The same weights.
    rlcap.train(signs, init=reader, out=tmp_path, policy_settings={"pointer": False}, trainer=blind)
    assert accuracy(tmp_path) == 0


def test_from_pixels_through_the_ocr_engine(reader, signs, cli, refused):
    def is_easy_to_read(example):
        return len(example.ocr) == 2 and all(q.answers[0].isalpha() for q in example.questions)

    index = next(i for i in signs.split("test") if is_easy_to_read(signs.examples[i]))
    signs.open_image(index).save("sign.png")
    asked = signs.examples[index].questions
    out = cli("answer", reader, "sign.png", *(question.text for question in asked))[1]
    assert out.splitlines() == [question.answers[0] for question in asked]

    Image.new("RGB", (64, 48), "white").save("blank.png")
    _, out, err = cli("answer", reader, "blank.png", "What is written at the top left?", "--json")
    assert json.loads(out)[0]["answer"] == "nothing"
    assert "No text was found" in err
    assert "rlcap answer" in refused("caption", reader, "sign.png")
    Path("bare.json").write_text(json.dumps({"sign.png": ["word"]}))
    assert "without boxes" in refused("answer", reader, "sign.png", "What?", "--ocr", "bare.json")
    assert "has words" in refused("answer", reader, "sign.png", "?")


@pytest.mark.parametrize("trainer", ["scst", "mixer", "pg", "grpo", "ppo"])
def test_every_trainer_tunes_it_on_prepared_files(trainer, cli):
    records = [
        {
            "image": e.image,
            "split": e.split,
            "question": q.text,
            "answers": q.answers,
            "number": q.id,
        }
        for e in make_signs(12, 2, 2).examples
        for q in e.questions
    ]
    tokens = {e.image: [token.word for token in e.ocr] for e in make_signs(12, 2, 2).examples}
    Path("ocr.json").write_text(json.dumps(tokens))
    cli("prepare", write_lines(Path("q.jsonl"), records), "--ocr", "ocr.json", "--out", "data")
    short = "warm_start.steps=3", "trainer.steps=3", "policy.width=8", f"trainer={trainer}"
    Path("pay.py").write_text("def pay(number):\n    return number\n")
    assert (
        cli("train", "data=data", "policy=m4c", *short, "+reward.pay.fn=pay.py:pay", "out=run")[0]
        == 0
    )
    assert list(Run("run").config["reward"]) == ["vqa", "pay"]
    scores = json.loads(cli("evaluate", "run", "--beam", 2, "--json", "--output", "out.json")[1])
    assert scores["ANLS"] == rlcap.score("out.json", "data")["ANLS"]
    assert "VQA" in cli("compare", "run/warm_start", "run")[1]


def test_scst_raises_its_accuracy(tmp_path):
    """People disagree, and the likeliest first word is not that of the best answer."""
    answers = ["stop"] * 4 + [f"go {word}" for word in "uvwxyz"]
    examples = [
        Example(f"{n}.jpg", n, [], split, questions=[Question(n, "Which?", answers)])
        for n, split in enumerate(["train"] * 10 + ["val"])
    ]
    outcome = rlcap.train(
        Dataset("memory", examples, Features(np.empty((11, 0))), None),
        out=tmp_path,
        policy="m4c",
        policy_settings={"width": 16, "dropout": 0.0},
        warm_start=rlcap.CrossEntropy(steps=60, batch_size=10, learning_rate=1e-2),
        trainer=rlcap.SCST(steps=20, batch_size=10, learning_rate=1e-2),
    )
    assert (outcome.before["VQA"], outcome.last["VQA"]) == pytest.approx((0.3, 1))


def test_the_captioner_copies(signs, cli, refused):
    trainer = rlcap.CrossEntropy(steps=60, batch_size=16, learning_rate=1e-2)
    settings = {"policy": "m4c_captioner", "policy_settings": {"width": 24}, "validate_every": 999}
    rlcap.train(signs, out="run", trainer=trainer, **settings)
    index = next(i for i in signs.split("test") if len(signs.examples[i].ocr) == 4)
    signs.open_image(index).save("sign.png")
    tokens = [{"text": f"NEW{word}", "box": box} for word, box in signs.examples[index].ocr]
    Path("ocr.json").write_text(json.dumps({"sign.png": tokens}))
    assert " new" in cli("caption", "run", "sign.png", "--ocr", "ocr.json")[1]
    assert "rlcap caption" in refused("answer", "run", "sign.png", "What?")
    assert "--ocr" in refused("train", "policy=m4c", "data=builtin:scenes")
    assert "policy=m4c does" in refused("train", "data=builtin:signs", "reward=vqa")


def test_pretrained_word_vectors_and_bert(tmp_path):
    (vectors := tmp_path / "words.vec").write_text("3 2\nStop 1 0 \n# 0 1 \nstop 0 2 \n")
    rows, table = read_word_vectors(str(vectors))
    assert table[[rows["stop"], rows["#"], -1]].tolist() == [[1, 0], [0, 1], [0, 0]]
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "what", "is", "written"]
    config = transformers.BertConfig(vocab_size=len(tokens), **SMALL | {"num_hidden_layers": 4})
    transformers.BertModel(config).save_pretrained(tmp_path)
    transformers.BertTokenizer({token: n for n, token in enumerate(tokens)}).save_pretrained(
        tmp_path
    )
    settings = {"width": 8, "fasttext": str(vectors), "bert": str(tmp_path)}
    assert len(rlcap.check_policy("m4c", settings)) == 9

    data = small_data().per_question()
    policy = M4C(WORDS, data.features.sizes, **settings).eval()
    given = data.batch(torch.tensor([0]), CPU), torch.tensor([0]), pad([[WORDS.first_slot]])
    scores = [policy.score(*given).item()]
    read_word_vectors(str(vectors))[1][0] = [0, 1]
    scores.append(policy.score(*given).item())
    policy.inputs.bert.encoder.model.embeddings.word_embeddings.weight.normal_()
    assert len({*scores, policy.score(*given).item()}) == 3
    with pytest.raises(rlcap.RlcapError, match=r"policy\.fasttext: cannot read"):
        rlcap.check_policy("m4c", {"fasttext": str(tmp_path / "config.json")})
