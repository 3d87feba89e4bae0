"""What Show and Tell does beside training and greedy decoding, through the commands."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import CPU, curve, dataset_of, pad, weights, write_lines
from test_vision import noise, save_model

import rlcap
from rlcap.envs import CaptionVectorEnv
from rlcap.evaluation.likelihood import ranking_scores
from rlcap.policies.nic import NIC
from rlcap.training.checkpoints import Checkpoint
from rlcap.training.run import Run
from rlcap.training.update import Update


@pytest.fixture
def photograph(scene_files):
    return scene_files / "images" / "scene-0700.png"


def test_n_best_lists_and_samples(warm, photograph, cli):
    def captions(*options):
        return json.loads(cli("caption", warm.run, photograph, "--json", *options)[1])

    best = captions("--n-best", 4, "--draw", "best.png")
    assert len({one["caption"] for one in best}) == 4
    assert best == sorted(best, key=lambda one: -one["log_probability"])
    assert best[0]["caption"] == captions("--beam", 4)[0]["caption"]
    longer = captions("--beam", 4, "--length-penalty", 3)
    assert len(longer[0]["caption"].split()) > len(best[0]["caption"].split())
    assert captions("--top-k", 1) == captions()
    drawn = captions("--samples", 6, "--top-p", 0.9)
    assert drawn == captions("--samples", 6, "--top-p", 0.9)
    assert drawn != captions("--samples", 6, "--top-p", 0.9, "--seed", 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--beam 2 --n-best 3", "at least as wide"),
        ("--beam 2 --temperature 1", "choose one kind"),
        ("--length-penalty 1", "give --beam"),
        ("--top-p 1.5", "at most 1"),
        ("--top-k 0", "--top-k"),
        ("--temperature nan", "--temperature"),
    ],
)
def test_decoding_options_are_checked(options, message, warm, photograph, refused):
    assert message in refused("caption", warm.run, photograph, *options.split())


def test_ensembles(warm, data, photograph, cli, refused):
    alone = rlcap.evaluate(warm.run, metrics="cider", perplexity=True)
    twice = rlcap.evaluate(warm.run, ensemble=warm.run, metrics="cider", perplexity=True)
    assert twice.scores == pytest.approx(alone.scores)

    short = [f"data={data}", "trainer=xe", "trainer.steps=30", "policy.width=16"]
    cli("train", *short, "policy=updown", "out=other")
    other = rlcap.evaluate("other", metrics="cider", perplexity=True)
    both = rlcap.evaluate(warm.run, ensemble=["other"], metrics="cider", perplexity=True)
    assert both["perplexity"] < math.sqrt(alone["perplexity"] * other["perplexity"])
    out = cli("caption", "other", photograph, "--ensemble", warm.run, "--draw")[1]
    assert out.split("\t")[1].strip() == both.captions[0]

    cli("train", *short, "min_count=400", "out=fewer")
    assert "one vocabulary" in refused("evaluate", warm.run, "--ensemble", "fewer")


@torch.no_grad()
def test_perplexity_and_ranking(warm, data, cli):
    options = "--metrics", "cider", "--perplexity", "--ranking", 20
    scores = json.loads(cli("evaluate", warm.run, *options, "--json")[1])
    policy, dataset, log_probs = Run(warm.run).load_policy(), rlcap.open_data(data), []
    for index in dataset.split("test"):
        own = [[*policy.vocabulary.encode(c), 0] for c in dataset.examples[index].captions]
        scored = policy.score(dataset.batch(index[None], CPU), torch.tensor([0] * 5), pad(own))
        log_probs += scored[pad(own) >= 0].tolist()
    assert scores["perplexity"] == pytest.approx(math.exp(-np.mean(log_probs)), rel=1e-4)
    assert min(scores["caption_R@1"], scores["image_R@1"]) > 0.3  # Chance is 0.05.
    assert "image_median_rank" in cli("evaluate", warm.run, *options)[1]


def test_ranks_of_a_worked_case():
    # Divided by their column's sum, the rows are .6 .1 .5 .2, .3 .2 .4 .7 and .1 .7 .1 .1.
    shares = torch.tensor([[0.6, 0.1, 0.5, 0.2], [0.3, 0.2, 0.4, 0.7], [0.1, 0.7, 0.1, 0.1]])
    log_probs, owners = (
        (shares * torch.tensor([1e-9, 1, 1e-3, 1])).log(),
        torch.tensor([0, 0, 1, 2]),
    )
    log_probs[2, 2] -= 0.01
    # The images find their captions at ranks 1, 2 and 2 or 3; the captions theirs at 1, 3, 2, 3.
    assert ranking_scores(log_probs, owners) == pytest.approx(
        {"caption_R@1": 1 / 3, "caption_R@10": 1, "caption_median_rank": 2}
        | {"image_R@1": 1 / 4, "image_R@10": 1, "image_median_rank": 2.5}
    )
    blind = ranking_scores(torch.zeros(3, 4), owners)
    assert blind["caption_R@1"] == blind["image_R@1"] == 0


def test_nearest_words(warm, cli, refused):
    nearest = json.loads(cli("words", warm.run, "Red", "circle", "--count", 3, "--json")[1])
    assert nearest["Red"].keys() < {"green", "blue", "yellow", "purple", "black"}
    assert nearest["circle"].keys() == {"square", "triangle", "diamond"}
    assert "not one word" in refused("words", warm.run, "zebra")


def test_scheduled_sampling_reads_own_words_and_teaches_the_references():
    data = dataset_of([["a b c a b"], ["c c"]])
    env = CaptionVectorEnv(data=data)
    policy = NIC(env.vocabulary, data.features.sizes, 8, 0.0, 0.0)
    [b] = env.vocabulary.encode("b")
    policy.head.bias.data[b] = 25  # It always writes this word.
    batch, trainer = data.batch(torch.arange(2), CPU), rlcap.CrossEntropy(scheduled_sampling=1.0)

    def loss(trainer, progress):
        update = Update(policy, env, batch, torch.Generator().manual_seed(0), progress=progress)
        return trainer.loss(update).total.item()

    expected = 0
    for owner, example in enumerate(data.examples):
        targets = [*env.vocabulary.encode(example.captions[0]), 0]
        for time, target in enumerate(targets):
            expected -= policy.score(batch, torch.tensor([owner]), pad([[b] * time + [target]]))[
                0, -1
            ]
    assert loss(trainer, 1.0) == pytest.approx(expected.item())
    assert loss(trainer, 0.0) == pytest.approx(loss(rlcap.CrossEntropy(), 0.0))
    assert loss(trainer, 0.0) != pytest.approx(expected.item())


def test_it_learns_with_scheduled_sampling(data, tmp_path):
    trainer = rlcap.CrossEntropy(
        steps=100, batch_size=16, samples=3, learning_rate=2e-2, scheduled_sampling=0.25
    )
    outcome = rlcap.train(data, out=tmp_path, policy_settings={"width": 32}, trainer=trainer)
    assert outcome.best["CIDEr"] > 1
    assert curve(tmp_path, "train/own_words")[-1][1] == pytest.approx(0.25, abs=0.02)


def test_transfer_to_data_with_other_words(warm, scene_files, cli):
    text = (scene_files / "captions.jsonl").read_text()
    Path("other.jsonl").write_text(text.replace("circle", "disc").replace(" a ", " one "))
    rlcap.prepare("other.jsonl", "other", images=scene_files / "images", encoder="pixels")
    start = "train", f"init={warm.run}", "data=other", "trainer=xe", "trainer.learning_rate=1e-2"
    assert "new_words=true" in cli(*start, "trainer.steps=0", "out=kept")[2]
    assert Run("kept").vocabulary == Run(warm.run).vocabulary

    cli(*start, "trainer.steps=0", "new_words=true", "out=begun")
    old, new = weights(warm.run, "best"), weights("begun")
    assert set(Run("begun").vocabulary.words[-2:]) == {"disc", "one"}
    assert all(new[name][..., : part.shape[-1]].equal(part) for name, part in old.items())
    cli(*start, "trainer.steps=30", "new_words=true", "out=taught")
    said = " ".join(rlcap.evaluate("taught", metrics="rouge").captions).split()
    assert said.count("disc") > 10 > said.count("circle")


def test_transfer_makes_room_for_longer_captions_and_takes_their_guides(scene_files, data, cli):
    text = (scene_files / "captions.jsonl").read_text()
    Path("long.jsonl").write_text(text.replace('."', " and so on" * 5 + '."'))
    rlcap.prepare("long.jsonl", "long", images=scene_files / "images", encoder="pixels")
    short = "trainer=xe", "trainer.steps=0"
    cli("train", f"data={data}", "policy=guided", "policy.width=8", *short, "out=a")
    cli("train", "init=a", "data=long", "new_words=true", "policy.guides=2", *short, "out=b")
    assert Run("b").max_length == Run("a").max_length + 15
    assert Run("b").vocabulary.encode("so")[0] in weights("b")["bank.captions"]


def test_a_run_notices_another_grid(scene_files, cli, refused):
    given = scene_files / "captions.jsonl", "--images", scene_files / "images", "--out", "data"
    cli("prepare", *given, "--encoder", "pixels", "--grid", 2)
    small = "policy=updown", "policy.width=8", "trainer=xe", "trainer.steps=0"
    cli("train", "data=data", *small, "out=run")
    shutil.rmtree("data")
    cli("prepare", *given, "--encoder", "pixels", "--grid", 1)
    assert "has changed" in refused("evaluate", "run")
    assert "not what" in refused("train", "resume=run")
    assert "--grid 2" in cli("evaluate", "run", "--data", "data", "--metrics", "rouge")[2]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("new_words=no", "true or false"),
        ("encoder_rate=0.1", "goes with tune_encoder"),
        ("policy.depth=1", "not a setting"),
        ("policy=nic,own.py:Own", "a sweep takes only"),
    ],
)
def test_bad_settings_beside_init(override, message, warm, refused):
    assert message in refused("train", f"init={warm.run}", override)


@pytest.mark.parametrize(("encoder", "policy"), [("siglip", "updown"), ("resnet", "nic")])
def test_tuning_the_image_encoder(encoder, policy, cli, refused):
    save_model(encoder, Path("encoder"))
    Path("photos").mkdir()
    files = [noise(Path(f"photos/{n}.png"), (3, 2), n) for n in range(12)]
    records = [{"image": f.name, "captions": [f"number {n}"]} for n, f in enumerate(files)]
    rlcap.prepare(write_lines(Path("c.jsonl"), records), "data", images="photos", encoder="encoder")
    small = "data=data", f"policy={policy}", "policy.width=16", "trainer.batch_size=10"
    assert "has 1 blocks" in refused("train", *small, "tune_encoder=2")
    assert "pretrained encoder" in refused("train", "tune_encoder=1")
    cli("train", *small, "warm_start.steps=15", "trainer.steps=2", "tune_encoder=1", "out=whole")
    assert not any("image_encoder" in name for name in weights("whole/warm_start"))
    assert "cannot change" in refused("train", "init=whole", "tune_encoder=0")

    def perplexity(run):
        report = rlcap.evaluate(
            run, split="train", metrics="bleu", perplexity=True, checkpoint="last"
        )
        return report["perplexity"], report

    # Only the encoder learns here.
    tuning = "init=whole/warm_start", "trainer=xe", "trainer.learning_rate=0", "tune_encoder=1"
    cli("train", *tuning, "trainer.steps=0", "out=begun")
    cli(
        "train",
        *tuning,
        "trainer.steps=25",
        "trainer.batch_size=10",
        "encoder_rate=0.02",
        "out=tuned",
    )
    before, (after, report) = perplexity("begun")[0], perplexity("tuned")
    stored = rlcap.evaluate("whole/warm_start", split="train", metrics="bleu", perplexity=True)
    assert before == pytest.approx(stored["perplexity"], rel=1e-2)
    assert after < 0.97 * before
    saved = Checkpoint.load(Run("tuned").checkpoint_path("last")).weights
    assert not any("embed" in name or "running" in name for name in saved if "encoder" in name)
    captioned = rlcap.caption(
        "tuned", *(f"photos/{i}" for i in report.image_ids), checkpoint="last"
    )
    assert [one["caption"] for one in captioned] == report.captions
    assert cli("train", "init=tuned", "trainer.steps=1", "trainer.kl=0.1", "out=more")[0] == 0
    assert cli("train", "resume=more")[0] == 0
