"""Training on real Ray. Every Ray here is started under the launcher's settings."""

import dataclasses
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest
import ray
import torch
from conftest import curve, weights, write_lines
from ray.cluster_utils import Cluster

import rlcap
from rlcap import MIXER, PPO, SCST, CrossEntropy, PolicyGradient, RlcapError
from rlcap.cluster.launcher import connected, local_settings
from rlcap.cluster.turns import Turns
from rlcap.data.scenes import make_scenes
from rlcap.data.signs import make_signs
from rlcap.policies.asg2caption import ASG2Caption
from rlcap.policies.nic import NIC
from rlcap.training.checkpoints import Checkpoint
from rlcap.training.learner import Learner
from rlcap.training.run import Run

needs_gpus = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class DoubleNIC(NIC):
    def __init__(self, vocabulary, feature_sizes, width=8, dropout=0.0, image_dropout=0.0):
        super().__init__(vocabulary, feature_sizes, width, dropout, image_dropout)
        self.double()

    def calibrate(self, data):
        """Standardising would make the buffers float32."""


class DoubleASG(ASG2Caption):
    def __init__(self, vocabulary, feature_sizes, width=8, dropout=0.0, image_dropout=0.0):
        super().__init__(vocabulary, feature_sizes, width, dropout=dropout, image_dropout=0.0)
        self.double()

    def calibrate(self, data):
        """Standardising would make the buffers float32."""

    def encode(self, batch):
        vars(batch)["graphs"] = dataclasses.replace(batch.graphs, boxes=batch.graphs.boxes.double())
        return super().encode(batch)


def train(data, out, trainer, policy=DoubleNIC, **settings):
    settings = {"warm_start": None, "device": "cpu", "max_length": 8} | settings
    return rlcap.train(data, out=out, policy=policy, trainer=trainer, **settings)


def assert_same_run(one, other):
    # Rewards are float32, and CIDEr's last bit depends on how a batch is padded.
    torch.testing.assert_close(weights(one.run), weights(other.run), rtol=0, atol=1e-7)
    assert one.last == pytest.approx(other.last)
    for tag in ("train/tokens", "train/loss"):
        assert dict(curve(one.run, tag)) == pytest.approx(dict(curve(other.run, tag)), abs=1e-5)


def long_captions(tokens):
    """Exact in float32, so that no rounding of rewards depends on the batch."""
    return [len(set(words)) / 4 for words in tokens]


@pytest.fixture(scope="class")
def shared_ray():
    """One Ray for several tests, which rlcap uses as it would a caller's."""
    with connected(None, cpus=5, gpus=0):
        yield


@pytest.mark.usefixtures("shared_ray")
class TestOnOneRay:
    @pytest.mark.parametrize("workers", [2, 3])
    def test_workers_learn_what_one_process_learns(self, workers, data, tmp_path):
        settings = {
            "warm_start": CrossEntropy(steps=5, batch_size=8, learning_rate=0.02),
            "trainer": SCST(steps=20, batch_size=8, learning_rate=0.01, kl=0.1, cross_entropy=0.1),
        }
        alone = train(data, tmp_path / "alone", **settings)
        spread = train(data, tmp_path / "spread", workers=workers, **settings)
        assert_same_run(spread, alone)
        assert not weights(spread.run)["head.bias"].equal(
            weights(spread.run / "warm_start")["head.bias"]
        )
        assert curve(spread.run, "train/workers") == [(10, workers), (20, workers)]

    @pytest.mark.parametrize(
        ("policy", "kind", "reward"),
        [(DoubleASG, MIXER, "graph"), (DoubleNIC, PolicyGradient, "cider")],
    )
    def test_so_do_other_trainers_and_policies(self, policy, kind, reward, graph_data, tmp_path):
        trainer = kind(steps=6, batch_size=5, learning_rate=0.01, accumulate=2)
        settings = {"trainer": trainer, "policy": policy, "reward": reward}
        alone = train(graph_data, tmp_path / "alone", **settings)
        assert_same_run(train(graph_data, tmp_path / "spread", workers=2, **settings), alone)

    def test_so_does_a_pretrained_model(self, data, tiny_model, tmp_path):
        settings = {
            "trainer": rlcap.GRPO(steps=4, batch_size=4, learning_rate=1e-3, temperature=1, kl=0.1),
            "policy": "pretrained",
            "policy_settings": {"model": tiny_model("blip")},
            "reward": long_captions,
            "data": make_scenes(12, 4, 0),
            "max_length": 20,
        }
        alone = weights(train(out=tmp_path / "alone", **settings).run)
        spread = weights(train(out=tmp_path / "spread", workers=2, **settings).run)
        assert max(w.abs().max() for name, w in alone.items() if "lora_B" in name) > 1e-3
        torch.testing.assert_close(spread, alone, rtol=0, atol=1e-4)

    def test_so_does_m4c(self, tmp_path):
        records = [
            {"image": e.image, "split": e.split, "question": q.text, "answers": q.answers}
            for e in make_signs(12, 2, 2).examples
            for q in e.questions
        ]
        tokens = {e.image: [one.word for one in e.ocr] for e in make_signs(12, 2, 2).examples}
        ocr, questions = tmp_path / "ocr.json", write_lines(tmp_path / "q.jsonl", records)
        data = rlcap.prepare(questions, tmp_path / "data", ocr=write_lines(ocr, [tokens]))
        trainer = SCST(steps=3, batch_size=16, temperature=1)
        warm = {
            "warm_start": CrossEntropy(steps=20, batch_size=16),
            "policy_settings": {"width": 16, "dropout": 0.0},
        }
        runs = [
            train(data, tmp_path / str(n), trainer, "m4c", workers=n, **warm).run for n in (1, 2)
        ]
        for tag in ("reward/vqa", "train/tokens", "train/gradient_norm"):
            assert dict(curve(runs[0], tag)) == pytest.approx(dict(curve(runs[1], tag)), rel=1e-2)
        assert curve(runs[1], "train/gradient_norm")[0][1] > 0

    def test_a_policy_from_a_users_file_travels(self, data, tmp_path):
        policy = f"{Path(__file__).parents[1]}/examples/own_policy.py:GRUCaptioner"
        trainer = SCST(steps=3, batch_size=4, learning_rate=1e-3)
        runs = (train(data, tmp_path / str(n), trainer, policy, workers=n).run for n in (1, 2))
        both = (Run(run).read_checkpoint("last").weights for run in runs)
        torch.testing.assert_close(*both, rtol=0, atol=1e-4)

    def test_workers_may_change_on_a_resume_in_mid_rollout(self, data, tmp_path, monkeypatch):
        settings = {
            "trainer": PPO(steps=8, batch_size=5, learning_rate=0.01, kl=0.1, critic_warm_up=0.4)
        }
        whole, step = train(data, tmp_path / "whole", checkpoint_every=1, **settings), Learner.step

        def step_then_signal(self, number):
            if number in (2, 6):
                os.kill(os.getpid(), signal.SIGTERM)
            return step(self, number)

        monkeypatch.setattr(Learner, "step", step_then_signal)
        with pytest.raises(KeyboardInterrupt):
            train(data, tmp_path / "run", checkpoint_every=1, **settings)
        with pytest.raises(KeyboardInterrupt):
            rlcap.resume(tmp_path / "run", workers=2)
        assert_same_run(rlcap.resume(tmp_path / "run", workers=1), whole)

    @pytest.mark.parametrize("moment", ["sampling", "exchange"])
    def test_a_killed_worker_costs_no_update(self, moment, data, tmp_path, caplog, monkeypatch):
        marker, driver, calls = tmp_path / "killed", os.getpid(), []

        def die_once(*_, **__):
            try:
                marker.touch(exist_ok=False)
            except FileExistsError:
                return False
            return os.kill(os.getpid(), signal.SIGKILL)

        def deadly(tokens):
            calls.append(1)
            if os.getpid() != driver and len(calls) == 6:
                if moment == "sampling":
                    die_once()
                else:
                    reduce = torch.distributed.all_reduce
                    torch.distributed.all_reduce = lambda flat: die_once() or reduce(flat)
            return long_captions(tokens)

        def step_once_the_replacement_is_ready(self, number, step=Learner.step):
            if number == 9 and hasattr(self, "crew"):
                ray.get(list(self.crew._joining.values()))
            return step(self, number)

        monkeypatch.setattr(Learner, "step", step_once_the_replacement_is_ready)
        trainer = PPO(steps=12, batch_size=6, learning_rate=0.01)
        spread = train(data, tmp_path / "spread", trainer, reward=deadly, workers=2)
        assert marker.exists()
        assert caplog.text.count("A worker was lost") == 1
        assert curve(spread.run, "train/workers")[-1] == (12, 2)
        assert_same_run(spread, train(data, tmp_path / "alone", trainer, reward=deadly))

    def test_a_pool_gives_the_same_result_though_an_actor_dies(self, data, tmp_path):
        def noting(tokens):
            (tmp_path / f"{os.getpid()}.pid").touch()
            if len(list(tmp_path.glob("*.pid"))) == 3 and not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return long_captions(tokens)

        settings = {
            "trainer": PolicyGradient(steps=5, batch_size=6, learning_rate=0.01),
            "reward": {"slow": noting, "cider": "rlcap.rewards.cider.CiderD"},
        }
        pooled = train(data, tmp_path / "pooled", ray={"reward_actors": {"slow": 2}}, **settings)
        assert_same_run(pooled, train(data, tmp_path / "alone", **settings))
        assert (tmp_path / "died").exists()  # It took this process and two actors to get there.

    @pytest.mark.parametrize("spread", [{"workers": 2}, {"ray": {"reward_actors": {"pay": 1}}}])
    def test_a_rewards_error_arrives_as_in_one_process(self, spread, data, tmp_path):
        (tmp_path / "pay.py").write_text(
            "def pay(examples):\n    return [1 / (index != 600) for index in examples]\n"
        )
        messages = []
        for name, settings in {"alone": {}, "spread": spread}.items():
            with pytest.raises(RlcapError, match=r"ZeroDivisionError.*pay.py, line 2") as raised:
                train(data, tmp_path / name, SCST(), reward=f"{tmp_path}/pay.py:pay", **settings)
            messages.append(str(raised.value))
        assert messages[0] == messages[1]

    def test_what_the_cluster_cannot_hold_is_refused_at_once(self, data, tmp_path):
        with pytest.raises(RlcapError, match="needs 2 GPUs, and the cluster has 0"):
            train(data, tmp_path / "run", SCST(), workers=2, device="cuda")
        with pytest.raises(RlcapError, match="do not fit on the cluster"):
            train(data, tmp_path / "run", SCST(), workers=6)
        assert not (tmp_path / "run").exists()


def test_a_run_outlives_a_node_and_its_reward_file_travels(data, tmp_path, caplog, monkeypatch):
    folder = tmp_path / "code"
    folder.mkdir()
    (folder / "rlcap_test_helper.py").write_text(
        "def value(words):\n    return len(set(words)) / 4\n"
    )
    (folder / "pay.py").write_text(
        "from rlcap_test_helper import value\n"
        "def pay(tokens):\n    return list(map(value, tokens))\n"
    )
    settings = {
        "trainer": SCST(steps=12, batch_size=6, learning_rate=0.01),
        "reward": f"{folder}/pay.py:pay",
    }
    alone, restore, step = (
        train(data, tmp_path / "alone", **settings),
        Learner.__init__,
        Learner.step,
    )

    with local_settings() as scratch_home:
        with patch.dict(os.environ, scratch_home):
            node = {"num_cpus": 1, "num_gpus": 0, "resources": {"TPU": 0}}
            cluster = Cluster(True, head_node_args=node | {"include_dashboard": False})
            second = cluster.add_node(**node)

        def start_without_the_files(self, *arguments):
            shutil.rmtree(folder)  # As on a node that never had them.
            restore(self, *arguments)

        def step_and_lose_a_node(self, number):
            if number == 4:
                threading.Timer(0.005, cluster.remove_node, [second]).start()
            if number == 8:
                time.sleep(1)
            return step(self, number)

        monkeypatch.setattr(Learner, "__init__", start_without_the_files)
        monkeypatch.setattr(Learner, "step", step_and_lose_a_node)
        try:
            on_cluster = {"workers": 2, "ray": {"address": cluster.address}}
            spread = train(data, tmp_path / "spread", **on_cluster, **settings)
        finally:
            cluster.shutdown()
    assert "A worker was lost" in caplog.text
    assert curve(spread.run, "train/workers")[-1] == (12, 1)
    assert_same_run(spread, alone)


def test_ctrl_c_saves_and_leaves_no_process_and_nothing_left_loopback(warm, tmp_path):
    (tmp_path / "home").mkdir()
    (tmp_path / "pay.py").write_text(
        "import os, pathlib\n"
        "def pay(tokens):\n"
        "    pathlib.Path(os.environ['HOME'], str(os.getpid())).touch()\n"
        "    return list(map(len, tokens))\n"
    )
    overrides = (
        f"init={warm.run} out=run workers=2 device=cpu trainer.steps=9999 checkpoint_every=5"
    )
    command = [
        sys.executable,
        "-m",
        "rlcap",
        "train",
        *overrides.split(),
        "+reward.pay.fn=pay.py:pay",
    ]
    environment = os.environ | {"HOME": str(tmp_path / "home")}
    process = psutil.Popen(command, cwd=tmp_path, env=environment, start_new_session=True)
    last = tmp_path / "run" / "checkpoints" / "last.safetensors"
    try:
        while not last.exists() or not Checkpoint.load(last).progress["step"]:
            assert process.poll() is None
            time.sleep(0.2)
        family = [process, *process.children(recursive=True)]
        hosts = {
            end.ip for p in family for c in p.net_connections() for end in (c.laddr, c.raddr) if end
        }
    finally:
        os.killpg(process.pid, signal.SIGINT)
    assert process.wait(120) == 130
    assert hosts <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    _, alive = psutil.wait_procs(family, timeout=10)
    assert [p.cmdline() for p in alive if p.status() != psutil.STATUS_ZOMBIE] == []
    assert Checkpoint.load(last).progress["step"] == curve(tmp_path / "run", "train/loss")[-1][0]
    # The driver and both workers had the user's home, and Ray wrote nothing there.
    assert [bool(re.fullmatch(r"\d+", p.name)) for p in (tmp_path / "home").iterdir()] == [True] * 3


def test_one_process_never_imports_ray(warm, tmp_path):
    code = (
        "import sys, rlcap;"
        f"rlcap.train(init={str(warm.run)!r}, out='run', trainer=rlcap.SCST(steps=1));"
        "sys.exit('ray' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("workers=0", "workers must be a whole number"),
        ("workers=40", "trainer.batch_size=32 counts the images of all workers"),
        ("workers=20 device=cuda", "needs 20 GPUs, and this machine has"),
        ("workers=2 device=cuda:1", "CUDA_VISIBLE_DEVICES"),
        ("workers=2 ray.gpus_per_worker=2", "a worker uses one GPU"),
        ("+ray.reward_actors.slow=2", "slow is not a term of the reward"),
        ("+ray.adress=x", "ray.adress is not a setting"),
    ],
)
def test_bad_settings_are_refused_before_ray_starts(overrides, message, data, refused, monkeypatch):
    monkeypatch.setattr(ray, "init", None)
    assert message in refused("train", f"data={data}", "out=run", *overrides.split())
    assert not Path("run").exists()


def test_turns_go_round_in_order_whatever_the_timing():
    turns, seen = Turns(3), []

    def task(name, rounds):
        for _ in range(rounds):
            time.sleep(0.01 * (name == "a"))
            seen.append(name)
            turns.give_way()
        return name

    tasks = [lambda: task("a", 3), lambda: task("b", 1), lambda: task("c", 2)]
    assert turns.run(tasks) == ["a", "b", "c"]
    assert "".join(seen) == "abcaca"


@needs_gpus
@pytest.mark.parametrize("share", [0.5, 1.0], ids=["one GPU, gloo", "two GPUs, NCCL"])
def test_gpu_workers_are_placed_and_learn(share, warm, tmp_path):
    if torch.cuda.device_count() < 2 * share:
        pytest.skip("needs two GPUs")

    def placed(device, examples):
        if device.type == "cuda":
            (tmp_path / f"{os.getpid()}.gpu").write_text(os.environ["CUDA_VISIBLE_DEVICES"])
        return [0] * len(examples)

    outcome = rlcap.train(
        init=warm.run,
        out=tmp_path / "run",
        trainer=SCST(steps=200, learning_rate=1e-3),
        reward={"cider": "rlcap.rewards.cider.CiderD", "placed": placed},
        workers=2,
        ray={"gpus_per_worker": share},
    )
    gpus = [path.read_text() for path in tmp_path.glob("*.gpu")]
    assert (len(gpus), len(set(gpus))) == (2, 2 * share)
    assert outcome.best["CIDEr"] > 1.05 * outcome.before["CIDEr"]
