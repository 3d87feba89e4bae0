"""`rlcap import`, against plain equations over ImageCaptioning.pytorch's weight names."""

import json
import math
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import CPU, pad

import rlcap
from rlcap.data.features import Features
from rlcap.data.scenes import make_scenes
from rlcap.decoding.decoder import decode
from rlcap.hardware import Hardware
from rlcap.training.run import Run

WIDTH, FEATURES, HEADS = 16, 7, 8
WORDS = ["a", "red", "blue", "circle", "square", "above", "cannot", "UNK"]
KINDS = ["updown", "transformer"]


@pytest.fixture(scope="module")
def data():
    """A few scenes' captions, with from one to five regions each."""
    scenes, generator = make_scenes(train=6, val=2, test=2), np.random.default_rng(0)
    starts = np.cumsum([0, *(index * 3 % 5 + 1 for index in range(len(scenes.examples)))])
    regions = generator.standard_normal((starts[-1], FEATURES), np.float32)
    pooled = generator.standard_normal((len(scenes.examples), FEATURES), np.float32)
    return replace(scenes, features=Features(pooled, regions, starts), encoder=None)


def random_checkpoint(kind, words=WORDS, features=FEATURES):
    d, rows, shapes = WIDTH, len(words) + 1, {}

    def linear(name, outputs, inputs):
        shapes.update({f"{name}.weight": (outputs, inputs), f"{name}.bias": (outputs,)})

    linear("att_embed.0", d, features)
    if kind == "updown":
        shapes["embed.0.weight"] = (rows, 6)
        linear("fc_embed.0", d, features)
        linear("logit", rows, d)
        linear("ctx2att", 5, d)
        linear("core.attention.h2att", 5, d)
        linear("core.attention.alpha_net", 1, 5)
        for lstm, inputs in (("core.att_lstm", 2 * d + 6), ("core.lang_lstm", 2 * d)):
            shapes |= {f"{lstm}.weight_ih": (4 * d, inputs), f"{lstm}.weight_hh": (4 * d, d)}
            shapes |= {f"{lstm}.bias_ih": (4 * d,), f"{lstm}.bias_hh": (4 * d,)}
    else:
        shapes["model.tgt_embed.0.lut.weight"] = (rows, d)
        linear("model.generator.proj", rows, d)
        norms = ["model.encoder.norm", "model.decoder.norm"]
        for stack, depth in (("encoder", 0), ("decoder", 0), ("decoder", 1)):
            layer = f"model.{stack}.layers.{depth}"
            attentions = ["self_attn", "src_attn"] if stack == "decoder" else ["self_attn"]
            for name in (f"{layer}.{one}.linears.{n}" for one in attentions for n in range(4)):
                linear(name, d, d)
            linear(f"{layer}.feed_forward.w_1", 10, d)
            linear(f"{layer}.feed_forward.w_2", d, 10)
            norms += [f"{layer}.sublayer.{n}.norm" for n in range(len(attentions) + 1)]
        shapes |= {f"{norm}.{part}": (d,) for norm in norms for part in ("a_2", "b_2")}

    torch.manual_seed(0)
    weights = {name: 0.4 * torch.randn(shape) + ("a_2" in name) for name, shape in shapes.items()}
    if kind == "transformer":
        angles = torch.arange(5000.0)[:, None] / 10000 ** (torch.arange(d) // 2 * 2 / d)
        table = angles.cos().where(torch.arange(d) % 2 > 0, angles.sin())
        weights["model.tgt_embed.1.pe"] = table[None]
    return weights


def linear(w, name, x):
    return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]


def updown_logits(w, image, regions, tokens, heads):
    def lstm(name, state, *inputs):
        parts = (w[f"core.{name}.{n}"] for n in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"))
        h, c = torch.lstm_cell(torch.cat(inputs)[None], [s[None] for s in state], *parts)
        return h[0], c[0]

    image, v = linear(w, "fc_embed.0", image).relu(), linear(w, "att_embed.0", regions).relu()
    attending = speaking = torch.zeros(WIDTH), torch.zeros(WIDTH)
    logits = []
    for word in w["embed.0.weight"][tokens].relu():
        attending = lstm("att_lstm", attending, speaking[0], image, word)
        hidden = linear(w, "ctx2att", v) + linear(w, "core.attention.h2att", attending[0])
        alpha = linear(w, "core.attention.alpha_net", hidden.tanh())[:, 0].softmax(0)
        speaking = lstm("lang_lstm", speaking, alpha @ v, attending[0])
        logits.append(linear(w, "logit", speaking[0]))
    return torch.stack(logits)


def transformer_logits(w, image, regions, tokens, heads):
    def norm(name, x):
        standard = (x - x.mean(1, keepdim=True)) / (x.std(1, keepdim=True) + 1e-6)
        return w[f"{name}.a_2"] * standard + w[f"{name}.b_2"]

    def attend(name, x, source, mask=0):
        parts = (linear(w, f"{name}.linears.{n}", y) for n, y in enumerate([x, source, source]))
        seen = [
            (q @ k.T / math.sqrt(WIDTH / heads) + mask).softmax(1) @ v
            for q, k, v in zip(*(part.chunk(heads, 1) for part in parts), strict=True)
        ]
        return linear(w, f"{name}.linears.3", torch.cat(seen, 1))

    def feed(layer, number, x):
        hidden = linear(w, f"{layer}.feed_forward.w_1", norm(f"{layer}.sublayer.{number}.norm", x))
        return x + linear(w, f"{layer}.feed_forward.w_2", hidden.relu())

    v, layer = linear(w, "att_embed.0", regions).relu(), "model.encoder.layers.0"
    y = norm(f"{layer}.sublayer.0.norm", v)
    v = norm("model.encoder.norm", feed(layer, 1, v + attend(f"{layer}.self_attn", y, y)))
    x = w["model.tgt_embed.0.lut.weight"][tokens] * math.sqrt(WIDTH)
    x = x + w["model.tgt_embed.1.pe"][0, : len(x)]
    future = torch.full((len(x), len(x)), -torch.inf).triu(1)
    for layer in ("model.decoder.layers.0", "model.decoder.layers.1"):
        y = norm(f"{layer}.sublayer.0.norm", x)
        x = x + attend(f"{layer}.self_attn", y, y, future)
        x = x + attend(f"{layer}.src_attn", norm(f"{layer}.sublayer.1.norm", x), v)
        x = feed(layer, 2, x)
    return linear(w, "model.generator.proj", norm("model.decoder.norm", x))


def plain_log_probs(weights, words, data, index, tokens, heads=HEADS):
    """After the start and each of `tokens`, in their numbering, given that it is not UNK."""
    features, equations = data.features, updown_logits
    if "logit.bias" not in weights:
        equations = transformer_logits
    regions = features.regions[slice(*features.region_starts[index : index + 2])]
    seen = torch.tensor(features.pooled[index]), torch.tensor(regions)
    logits = equations(weights, *seen, [0, *tokens], heads)
    logits[:, [word == "UNK" for word in ["", *words]]] = -torch.inf
    return logits.log_softmax(1)


def numbered(words):
    """Backwards, since the order of the entries must not matter."""
    return {str(n): words[n - 1] for n in range(len(words), 0, -1)}


@pytest.fixture
def files(tmp_path, data):
    """Writes a checkpoint and its vocabulary as their code does, and gives the arguments."""

    def write(weights, document=None):
        checkpoint, vocabulary = tmp_path / "model-best.pth", tmp_path / "cocotalk.json"
        torch.save(weights, checkpoint)
        document = {"ix_to_word": numbered(WORDS), "images": []} if document is None else document
        vocabulary.write_text(json.dumps(document))
        out = tmp_path / "new" / "run"
        return {"checkpoint": checkpoint, "vocabulary": vocabulary, "data": data, "out": out}

    return write


def assert_refused(arguments, message, **changes):
    with pytest.raises(rlcap.RlcapError, match=message):
        rlcap.import_checkpoint(**arguments | changes)
    assert not arguments["out"].parent.exists()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("words", "heads", "prefix"),
    [(WORDS, 8, ""), (WORDS[:-1], 2, "module."), (["a", "UNK", *WORDS[1:-1]], 1, "")],
)
def test_log_probabilities_are_those_of_the_equations(files, data, kind, words, heads, prefix):
    weights = random_checkpoint(kind, words)
    arguments = files({prefix + name: value for name, value in weights.items()}, numbered(words))
    run = Run(rlcap.import_checkpoint(**arguments, heads=heads))
    captions = ["a circle", "a red square above a blue square", "blue", "a circle above a circle"]
    if "UNK" in words:
        captions.append("a zebra above a circle")
    actions = pad([[*run.vocabulary.encode(text), run.vocabulary.end] for text in captions])
    examples = torch.arange(len(captions))
    with torch.no_grad():
        ours = run.load_policy().score(data.batch(examples, CPU), examples, actions)

    for index, text in enumerate(captions):
        tokens = [words.index(word if word in words else "UNK") + 1 for word in text.split()]
        theirs = plain_log_probs(weights, words, data, index, tokens, heads)
        for time, token in enumerate([*tokens, 0]):
            if theirs[time, token].isfinite():
                assert abs(ours[index, time] - theirs[time, token]) < 1e-4


@pytest.mark.parametrize("kind", KINDS)
def test_greedy_captions_are_those_of_the_equations(files, data, kind):
    weights = random_checkpoint(kind)
    bias = weights["logit.bias" if kind == "updown" else "model.generator.proj.bias"]
    bias[0], bias[-1] = -2, 9  # Long captions, and UNK wherever it may be written.
    run = Run(rlcap.import_checkpoint(**files(weights), max_length=6))
    hardware = Hardware.choose("cpu", "fp32")
    ours = decode(run.load_policy(), data.features, torch.arange(5), run.max_length, hardware)
    for index, actions in enumerate(ours):
        tokens = []
        while len(tokens) < 6 and 0 not in tokens:
            tokens.append(int(plain_log_probs(weights, WORDS, data, index, tokens)[-1].argmax()))
        caption = " ".join(WORDS[token - 1] for token in tokens if token)
        assert caption
        assert run.vocabulary.decode(actions[actions > 0].tolist()) == caption


@pytest.mark.parametrize("kind", KINDS)
def test_an_imported_run_evaluates_and_fine_tunes(files, data, tmp_path, kind):
    run = rlcap.import_checkpoint(**files(random_checkpoint(kind)))
    assert Run(run).max_length == 20
    before = rlcap.evaluate(run, data=data, split="val", metrics="cider")
    trainer = rlcap.SCST(steps=2, batch_size=4)
    tuned = rlcap.train(data, init=run, out=tmp_path / "tuned", trainer=trainer)
    assert tuned.before["CIDEr"] == pytest.approx(before["CIDEr"])
    old, new = (Run(one).load_policy("last").state_dict() for one in (run, tuned.run))
    for name in ("regions.project.weight", "embeddings", "head.weight"):
        assert 0 < (new[name] - old[name]).abs().max() < 0.01


def test_the_command_says_what_it_assumed(files, data, cli, monkeypatch):
    monkeypatch.setattr("rlcap.data.store.make_scenes", lambda: data)
    checkpoint, vocabulary, *_ = files(random_checkpoint("transformer")).values()
    command = "import", checkpoint, "--vocabulary", vocabulary, "--data", data.source
    code, _, err = cli(*command, "--out", "run")
    assert code == 0
    for part in ("Transformer, 7 words", "max_length=20", "heads=8", "other words than cannot"):
        assert part in err
    assert cli(*command, "--out", "other", "--heads", 4, "--max-length", 9)[0] == 0
    assert (Run("other").policy_settings["heads"], Run("other").max_length) == (4, 9)


@pytest.mark.parametrize("kind", KINDS)
def test_every_weight_is_needed(files, kind):
    weights = random_checkpoint(kind)
    for name in weights:
        rest = {key: value for key, value in weights.items() if key != name}
        assert_refused(files(rest), f"lacks {name}")


BATCH_NORM = {
    "att_embed.0.running_mean": torch.zeros(FEATURES),
    "att_embed.0.num_batches_tracked": torch.tensor(3),
}


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("updown", BATCH_NORM, "--use_bn"),
        ("transformer", BATCH_NORM, "--use_bn"),
        ("updown", {"logit.0.weight": torch.zeros(16, 16)}, "--logit_layers"),
        ("updown", {"core.extra": torch.zeros(1)}, "UpDown has no place for: core.extra"),
        ("updown", {"logit.bias": torch.zeros(4)}, r"logit.bias has the shape \[4\].*\[9\]"),
        ("updown", {"embed.0.weight": torch.zeros(12, 6)}, "11 words, but the vocabulary has 8"),
        ("updown", {"ctx2att.weight": torch.zeros(5)}, "not that of a matrix"),
        ("updown", {"core.attention.alpha_net.bias": torch.tensor([math.inf])}, "not finite"),
        ("transformer", {"model.decoder.layers.3.norm.a_2": torch.zeros(16)}, "no place for"),
        ("transformer", {"model.decoder.layers.2.norm.a_2": torch.zeros(16)}, "it lacks"),
        ("transformer", {"model.tgt_embed.1.pe": torch.zeros(1, 5000, 16)}, "sines and cosines"),
    ],
)
def test_wrong_weights_are_refused(files, kind, changes, message):
    assert_refused(files(random_checkpoint(kind) | changes), message)


def test_its_other_models_are_refused(files):
    weights = random_checkpoint("updown")
    att2in = {name.replace("_lstm", "2h"): value for name, value in weights.items()}
    for other in (att2in, {}):
        assert_refused(files(other), "not ImageCaptioning.pytorch's updown or transformer")


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (WORDS, "no ix_to_word"),
        ({"images": []}, "no ix_to_word"),
        ({"ix_to_word": {}}, "no ix_to_word"),
        ({"<BOS>": 0, "<EOS>": 1}, "no ix_to_word"),
        ({"0": "a", "1": "b"}, "each number from 1 to 2 once"),
        (numbered(["a", "b", "a"]), "several numbers to a"),
        (numbered(WORDS[:3]), "8 words, but the vocabulary has 3"),
        (numbered(["cir@@", *WORDS[1:]]), "BPE"),
        ({"ix_to_word": numbered(WORDS), "bpe": "c i"}, "BPE"),
    ],
)
def test_wrong_vocabularies_are_refused(files, document, message):
    assert_refused(files(random_checkpoint("updown"), document), message)


def test_infos_are_not_opened(files, tmp_path):
    infos = tmp_path / "infos_updown-best.pkl"
    infos.write_bytes(pickle.dumps({"vocab": numbered(WORDS)}, protocol=2))
    assert_refused(files(random_checkpoint("updown")), "never opened.*cocotalk", vocabulary=infos)


def test_wrong_settings_are_refused(files):
    arguments = files(random_checkpoint("transformer"))
    assert_refused(arguments, "16, cannot be split among 3 heads", heads=3)
    assert_refused(arguments, "--heads must be", heads=0)
    assert_refused(arguments, "--max-length must be", max_length=0)


@pytest.mark.parametrize("kind", KINDS)
def test_unfit_data_is_refused(files, data, kind):
    assert_refused(files(random_checkpoint(kind, features=9)), "width 9 .* have 7.* --features")
    vectors = replace(data, features=Features(data.features.pooled))
    assert_refused(files(random_checkpoint(kind)), "one row a region", data=vectors)
