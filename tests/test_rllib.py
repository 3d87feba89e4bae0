"""RLlib's PPO, on a real Ray that the launcher starts."""

from pathlib import Path

import pytest
from conftest import curve

import rlcap
from rlcap import RlcapError, RLlibPPO
from rlcap.training.checkpoints import Checkpoint
from rlcap.training.run import Run

# Only the second of two runners gets 9 captions: 3 of the 5 images, 3 times each.
FRAGILE = """
calls = []

def variety(tokens):
    calls.append(len(tokens))
    if calls.count(9) == 3:
        raise ValueError("out of order")
    return [len(set(words)) for words in tokens]
"""


def test_rllib_raises_cider_and_leaves_an_ordinary_run(warm, scene_files, tmp_path):
    results = set(Path.home().glob("ray_results/*"))
    trainer = RLlibPPO(steps=25, batch_size=16, samples=4, learning_rate=1e-3)
    outcome = rlcap.train(init=warm.run, out=tmp_path / "run", trainer=trainer, device="cpu")
    assert outcome.last["CIDEr"] > 1.05 * outcome.before["CIDEr"]
    assert curve(outcome.run, "reward/sample") == curve(outcome.run, "reward/cider")
    assert set(Path.home().glob("ray_results/*")) == results

    report = rlcap.evaluate(outcome.run, split="val", metrics="cider", device="cpu")
    assert report["CIDEr"] == pytest.approx(outcome.best["CIDEr"])
    photograph = scene_files / "images" / report.image_ids[0]
    assert report.captions[0] in str(rlcap.caption(outcome.run, photograph, device="cpu"))


def test_a_runners_reward_fails_plainly_and_the_run_resumes(warm, tmp_path):
    run, file = tmp_path / "run", tmp_path / "fragile.py"
    file.write_text(FRAGILE)
    settings = {"reward": f"{file}:variety", "device": "cpu", "checkpoint_every": 1}
    trainer = RLlibPPO(steps=4, batch_size=5, samples=3, reuse=3, entropy=0.01)
    with pytest.raises(RlcapError, match="out of order") as caught:
        rlcap.train(init=warm.run, out=run, trainer=trainer, workers=2, **settings)
    assert type(caught.value) is RlcapError
    assert Checkpoint.load(Run(run).checkpoint_path("last")).progress["step"] == 2

    assert rlcap.resume(run, workers=1).step == 4
    last = Checkpoint.load(Run(run).checkpoint_path("last"))
    assert last.optimizer["0.step"] == 4 * 3
    assert last.learner["critic/value.weight"].any()


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("policy=asg2caption", "trains only NIC"),
        ("trainer.accumulate=2", "trainer.accumulate=2 does not work"),
        ("trainer.kl=0.1", "trainer.kl=0.1 does not work"),
        ("trainer.cross_entropy=0.1", "trainer.cross_entropy=0.1 does not work"),
        ("+ray.reward_actors.cider=2", "ray.reward_actors does not work"),
        ("device=cuda", "computes on CPUs"),
        ("precision=bf16", "computes on CPUs"),
        ("ray.gpus_per_worker=0.5", "computes on CPUs"),
        ("trainer@warm_start=rllib", "not as warm_start"),
    ],
)
def test_refusals_come_before_anything_is_written(argument, message, graph_data, refused):
    assert message in refused("train", f"data={graph_data}", "trainer=rllib", "out=run", argument)
    assert not Path("run").exists()
