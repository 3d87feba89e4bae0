"""`policy=pretrained`, on tiny random models of three families."""

import json
import pickle
import re
import shutil
from copy import deepcopy
from pathlib import Path

import pytest
import torch
import transformers
from conftest import CPU, curve, noise_for, pad, weights
from test_vision import save_model

import rlcap
from rlcap import RlcapError
from rlcap.data.scenes import make_scenes
from rlcap.decoding.rollout import roll_out
from rlcap.envs import CaptionVectorEnv
from rlcap.policies.hub.prompts import Prompter
from rlcap.policies.pretrained import Pretrained
from rlcap.training.checkpoints import Checkpoint
from rlcap.training.job import with_defaults
from rlcap.training.run import Run

every_family = pytest.mark.parametrize("family", ["smolvlm", "llava", "blip"])
DATA = make_scenes(40, 6, 6)


def build(model, **settings):
    """With an adapter that already changes the model."""
    settings = with_defaults(Pretrained, {"model": model, "lora_rank": 4, **settings}, "policy")
    torch.manual_seed(0)
    policy = Pretrained(Pretrained.own_vocabulary(settings), {}, **settings).eval()
    for name, weight in policy.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=0.02)
    return policy


def plain_log_probs(policy, example, actions, temperature=1.0):
    """One caption through the model's own forward pass, from the pixels."""
    inputs = policy.prompter.inputs(DATA.open_image(example), policy.language)
    inputs["input_ids"] = torch.cat([inputs["input_ids"], actions[None]], 1)
    logits = policy.network.model(**inputs).logits[0, -len(actions) - 1 : -1]
    logits = logits.index_fill(1, torch.tensor(policy.vocabulary.banned), -torch.inf)
    return (logits / temperature).log_softmax(1)[torch.arange(len(actions)), actions]


@every_family
@pytest.mark.parametrize("settings", [{}, {"checkpointing": True}, {"lora_rank": 0}])
def test_sampled_and_rescored_captions_have_the_models_own_probabilities_and_gradients(
    family, settings, tiny_model
):
    policy = build(tiny_model(family), prompt="a picture of", **settings)
    env = CaptionVectorEnv(data=DATA, vocabulary=policy.vocabulary, max_length=5)
    batch = DATA.batch(torch.tensor([3, 1]), CPU)
    rollout = roll_out(policy, env, batch, noise_for(env, batch, 3), temperature=0.6)
    actions, owners = rollout.actions.flatten(0, 1).clone(), torch.arange(6) // 3
    trained = [weight for weight in policy.parameters() if weight.requires_grad]

    def compare(ours, actions):
        plain = torch.cat(
            [
                plain_log_probs(policy, int(batch.indices[owner]), row[row >= 0], 0.6)
                for owner, row in zip(owners, actions, strict=True)
            ]
        )
        ours, shares = ours[actions >= 0], torch.randn(len(plain))
        torch.testing.assert_close(ours, plain, atol=2e-4, rtol=0)
        gradients = (torch.autograd.grad(one @ shares, trained) for one in (ours, plain))
        torch.testing.assert_close(*gradients, atol=2e-3, rtol=1e-3)

    compare(rollout.log_probs.flatten(0, 1), actions)
    actions[1, :2], actions[2, 1:], actions[4, 3:] = actions[0, :2], -1, -1
    compare(policy.score(batch, owners, actions, 0.6), actions)


@every_family
def test_it_keeps_the_protocol(family, tiny_model):
    assert len(rlcap.check_policy("pretrained", {"model": tiny_model(family)})) == 9


def test_prompts_of_different_lengths_share_a_batch(tiny_model, tmp_path):
    for n, size in enumerate([(64, 64), (64, 20), (20, 64)]):
        DATA.open_image(n).resize(size).save(tmp_path / f"{n}.png")
    data = rlcap.open_data(tmp_path)
    policy = build(tiny_model("smolvlm"), split_images=True)
    lengths = {len(policy.prompter(data.open_image(n), policy.language).tokens) for n in range(3)}
    assert len(lengths) > 1
    env = CaptionVectorEnv(
        1, data, lambda captions: [0] * len(captions), "train", policy.vocabulary, 4
    )
    batch = data.batch(torch.arange(3), CPU)
    rollout = roll_out(policy, env, batch, noise_for(env, batch, 2))
    for n in range(3):
        alone = policy.score(
            data.batch(torch.tensor([n]), CPU), torch.tensor([0, 0]), rollout.actions[n]
        )
        torch.testing.assert_close(rollout.log_probs[n], alone, atol=2e-4, rtol=0)


def test_the_chat_template_decides_how_a_caption_begins_and_ends(tiny_model):
    policy = build(tiny_model("smolvlm"))
    vocabulary, tokenizer = policy.vocabulary, policy.prompter.processor.tokenizer
    assert (
        tokenizer.decode([*vocabulary.encode("A red\n<image>"), vocabulary.end])
        == " A red <image><end>"
    )
    assert not {*vocabulary.encode("<image></s>")} & {*vocabulary.banned}
    assert {0, 1, 2, 4, len(vocabulary) - 1} <= {*vocabulary.banned}
    assert vocabulary.decode(vocabulary.encode("A red square.")) == "A red square."


def test_a_space_or_an_image_token_in_the_prompt_changes_nothing(tiny_model, tmp_path):
    template = shutil.copytree(tiny_model("smolvlm"), tmp_path / "spaced") / "chat_template.jinja"
    template.write_text(template.read_text().replace("'Assistant:'", "'Assistant: '"))
    plain = build(tiny_model("smolvlm"), prompt="Describe it")
    spaced = build(str(template.parent), prompt="<image> Describe it")
    assert spaced.prompter.text == plain.prompter.text
    assert spaced.vocabulary.encode("a red square") == plain.vocabulary.encode("a red square")


def test_a_config_file_can_ask_for_the_trainers_own_default(tiny_model, cli, refused):
    Path("photos/.hidden").mkdir(parents=True)
    for name in ("0", "1", "2", ".hidden/0"):
        DATA.open_image(0).save(f"photos/{name}.png")
    Path("pay.py").write_text("def pay(ended):\n    return list(map(float, ended))\n")
    Path("conf/exp").mkdir(parents=True)
    Path("conf/exp/mine.yaml").write_text("# @package _global_\ntrainer:\n  batch_size: 32\n")
    start = "train", "--config-dir", "conf", "+exp=mine", "policy=pretrained", "data=photos"
    start += f"policy.model={tiny_model('blip')}", "reward.cider.fn=pay.py:pay", "trainer.steps=0"
    assert cli(*start, "out=run")[0] == 0
    settings = Run("run").config["trainer"]
    assert (settings["batch_size"], settings["learning_rate"]) == (32, 1e-4)
    assert len(rlcap.open_data("photos").examples) == 3

    Path("photos/3.png").write_bytes(Path("photos/0.png").read_bytes()[:200])
    assert "3.png" in refused(*start, "out=broken")
    assert not Path("broken").exists()
    Path("photos/test.txt").write_text("0.png")
    assert "would ignore test.txt" in refused(*start, "out=listed")


def test_a_photograph_is_encoded_once_and_only_trained_weights_are_copied(tiny_model, monkeypatch):
    policy, calls = build(tiny_model("smolvlm")), []
    encode = Prompter.__call__
    monkeypatch.setattr(Prompter, "__call__", lambda *given: calls.append(1) or encode(*given))
    given = DATA.batch(torch.arange(2), CPU), torch.tensor([0, 0, 1]), pad([[9, 8], [9, 7], [9]])
    scores, start = policy.score(*given), deepcopy(policy)
    assert start.score(*given).equal(scores)
    assert len(calls) == 2

    assert all("lora" in name for name in policy.state_dict())
    for (name, ours), theirs in zip(policy.named_parameters(), start.parameters(), strict=True):
        assert (ours is theirs) == ("lora" not in name)
    frozen = sum(p.nbytes for p in policy.parameters() if not p.requires_grad)
    assert len(pickle.dumps(policy.network)) < frozen / 4
    assert pickle.loads(pickle.dumps(policy)).score(*given).equal(scores)


@torch.no_grad()
def test_the_kl_reference_is_the_model_with_its_adapter_off(tiny_model, tmp_path):
    trainer = rlcap.GRPO(steps=4, batch_size=2, kl=0.1, learning_rate=0.02, temperature=1)
    with torch.enable_grad():
        settings = {"model": tiny_model("llava")}
        rlcap.train(
            DATA,
            out=tmp_path,
            policy="pretrained",
            policy_settings=settings,
            trainer=trainer,
            max_length=5,
        )
    policy, actions = Run(tmp_path).load_policy("last"), torch.tensor([[9, 8, 7]])
    with policy.network.model.disable_adapter():
        off = plain_log_probs(policy, 0, actions[0])
    assert (plain_log_probs(policy, 0, actions[0]) - off).abs().max() > 0.01
    Checkpoint.load(Run(tmp_path).start_path).load_into(policy, tmp_path)
    torch.testing.assert_close(
        policy.score(DATA.batch(torch.tensor([0]), CPU), torch.tensor([0]), actions)[0], off
    )


@pytest.mark.parametrize(("frozen", "precision"), [("bf16", False), ("bf16", True), ("fp32", True)])
def test_bfloat16(frozen, precision, tiny_model):
    exact, rough = build(tiny_model("llava")), build(tiny_model("llava"), frozen_format=frozen)
    rough.load_state_dict(exact.state_dict())
    env = CaptionVectorEnv(data=DATA, vocabulary=exact.vocabulary, max_length=3)
    batch = DATA.batch(torch.tensor([0]), CPU)
    with torch.autocast("cpu", torch.bfloat16, precision):
        rollout = roll_out(rough, env, batch, noise_for(env, batch, 2))
    expected = exact.score(batch, torch.tensor([0, 0]), rollout.actions[0])
    torch.testing.assert_close(rollout.log_probs[0], expected, atol=0.3, rtol=0)
    rollout.log_probs.sum().backward()
    assert all(p.grad.isfinite().all() for p in rough.parameters() if p.requires_grad)


def letters(captions):
    return [caption.count("e") / 5 for caption in captions]


@pytest.mark.parametrize(("family", "rank"), [("smolvlm", 8), ("llava", 0), ("blip", 8)])
def test_it_learns_from_photographs_alone_and_its_export_writes_the_same(
    family, rank, tiny_model, cli
):
    Path("photos").mkdir()
    for n in range(12):
        DATA.open_image(n).save(f"photos/{n}.png")
    outcome = rlcap.train(
        "photos",
        out="run",
        policy="pretrained",
        policy_settings={"model": tiny_model(family), "lora_rank": rank},
        trainer=rlcap.GRPO(steps=16, batch_size=4, learning_rate=0.01, temperature=1),
        reward=letters,
        max_length=6,
    )
    samples = [value for _, value in curve("run", "reward/sample")]
    assert outcome.last["reward"] > outcome.before["reward"]
    assert samples[-1] > samples[0]
    assert not Path("run/warm_start").exists()
    assert cli("evaluate", "run", "--output", "test.json")[0] == 0

    assert cli("export", "run", "exported")[0] == 0
    usage = re.search("```python\n(.*)```", Path("exported/README.md").read_text(), re.S)[1]
    for result in rlcap.caption("run", "photos", precision="fp32")[:4]:
        exec(usage, names := {"folder": "exported", "photograph": result["image"]})
        assert names["caption"] == result["caption"]


@pytest.mark.parametrize("trainer", ["xe", "scst", "mixer", "pg", "grpo", "ppo"])
def test_every_trainer_tunes_it(trainer, tiny_model, scene_files, cli):
    lines = (scene_files / "captions.jsonl").read_text().splitlines()
    Path("few.jsonl").write_text("\n".join(lines[:8] + lines[600:602] + lines[-2:]))
    images = scene_files / "images"
    cli("prepare", "few.jsonl", "--images", images, "--encoder", "none", "--out", "data")
    model = f"policy.model={tiny_model('blip')}"
    options = f"trainer={trainer}", "trainer.steps=3", "trainer.accumulate=2", "max_length=6"
    assert cli("train", "data=data", "policy=pretrained", model, *options, "out=run")[0] == 0
    settings = Run("run").config["trainer"]
    assert (settings["batch_size"], settings["learning_rate"]) == (8, 1e-4)
    assert any(w.any() for name, w in weights("run").items() if "lora_B" in name)
    if trainer == "xe":
        assert cli("train", "init=run", "trainer.steps=1", "trainer.batch_size=32", "out=b")[0] == 0
        assert Run("b").config["trainer"]["batch_size"] == 32
        assert cli("train", "resume=b")[0] == 0
        assert rlcap.evaluate("run", beam=2, metrics="cider", perplexity=True)["perplexity"] > 1


def test_bad_models_are_refused_before_any_data_is_loaded(tiny_model, refused):
    def train(*settings):
        return refused("train", "data=absent", "policy=pretrained", *settings)

    save_model("vit", Path("vit"))
    assert "not an image-text model" in train("policy.model=vit")
    assert "cannot load the model './no/such/folder'" in train("policy.model=./no/such/folder")
    shutil.copytree(tiny_model("llava"), "cut")
    Path("cut/model.safetensors").write_bytes(b"broken")
    assert "cannot load the model 'cut'" in train("policy.model=cut")
    assert "policy.lora_rank" in train("policy.lora_rank=-1")
    assert "frozen" in train(f"policy.model={tiny_model('llava')}", "tune_encoder=1")


def test_a_model_that_reads_its_prompt_another_way_is_refused(tiny_model, monkeypatch, tmp_path):
    forward = transformers.LlavaForConditionalGeneration.forward

    def scaled(*arguments, **named):
        result = forward(*arguments, **named)
        result.logits = result.logits / 2
        return result

    monkeypatch.setattr(transformers.LlavaForConditionalGeneration, "forward", scaled)
    with pytest.raises(RlcapError, match="cannot run a llava model"):
        rlcap.train(
            DATA,
            out=tmp_path / "run",
            policy="pretrained",
            policy_settings={"model": tiny_model("llava")},
        )
    assert not (tmp_path / "run").exists()


def test_remote_code_runs_only_when_the_user_asks(tiny_model, cli, refused):
    shutil.copytree(tiny_model("llava"), "theirs")
    config = json.loads(Path("theirs/config.json").read_text())
    config |= {"model_type": "theirs", "auto_map": {"AutoConfig": "code.Config"}}
    Path("theirs/config.json").write_text(json.dumps(config))
    Path("theirs/code.py").write_text("open('ran', 'w').close()")
    assert "policy.trust_remote_code=true" in refused(
        "train", "policy=pretrained", "policy.model=theirs"
    )
    assert not Path("ran").exists()

    settings = {"model": tiny_model("llava"), "trust_remote_code": True}
    rlcap.train(
        DATA, out="run", policy="pretrained", policy_settings=settings, trainer=rlcap.SCST(steps=0)
    )
    for command in (["evaluate", "run"], ["export", "run", "out"], ["train", "init=run"]):
        assert "if you trust that" in refused(*command)
    assert cli("export", "run", "out", "--policy", "pretrained")[0] == 0


def test_data_without_captions_or_features_says_what_it_lacks(warm, scene_files, cli, refused):
    Path("photos").mkdir()
    for file in sorted((scene_files / "images").iterdir())[:20]:
        shutil.copy(file, "photos")
    assert "use policy=pretrained" in refused("train", "data=photos")
    assert cli("prepare", "--images", "photos", "--encoder", "pixels", "--out", "data")[0] == 0
    assert "a new vocabulary needs captions" in refused("train", "data=data")
    start = "train", "data=data", f"init={warm.run}"
    assert "reward=similarity" in refused(*start)
    assert "needs captions" in refused(*start, "trainer=mixer")
    assert "policy=pretrained" in refused("export", warm.run, "out")
    outcome = rlcap.train(
        "data",
        init=warm.run,
        out="run",
        reward=letters,
        trainer=rlcap.SCST(steps=20, learning_rate=3e-3),
    )
    assert outcome.last["reward"] > outcome.before["reward"]
    assert "needs captions" in refused("evaluate", "run", "--metrics", "cider")
    assert "needs captions" in refused("compare", "run")
