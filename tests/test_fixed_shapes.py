"""Fixed shapes give what the prefix tree gives, and replay as a CUDA graph would."""

import dataclasses
from copy import deepcopy

import numpy as np
import pytest
import torch
from conftest import CPU, curve, dataset_of, noise_for, with_regions
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import rlcap
from rlcap import GRPO, MIXER, PPO, SCST, CrossEntropy, PolicyGradient
from rlcap.decoding import cuda_graphs
from rlcap.decoding.fixed_shapes import FixedShapes, _Pass
from rlcap.decoding.rollout import roll_out
from rlcap.envs import CaptionVectorEnv
from rlcap.hardware import Hardware
from rlcap.training.job import find_policy
from rlcap.training.learner import Learner

POLICIES = ["nic", "updown", "attend", "attend_hard", "guided", "transformer"]
REFERENCES = [["a dog runs", "a dog"], ["a cat sits down", "the cat"], ["the dog sits"], ["a cat"]]
DATA = with_regions(dataset_of(REFERENCES), [2, 4, 1, 3])
COMMON = {"steps": 4, "batch_size": 3, "learning_rate": 0.01}
TRAINERS = [
    CrossEntropy(samples=2, **COMMON),
    SCST(baseline="greedy", kl=0.1, temperature=0.8, **COMMON),
    SCST(accumulate=3, **COMMON),
    MIXER(anneal=1.0, delta=1, cross_entropy=0.3, **COMMON),
    PolicyGradient(**COMMON),
    GRPO(**COMMON),
    PPO(**COMMON),
]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        result = operation(*arguments, **(keywords or {}))
        # Aliases, as a graph holds addresses: a tensor may change its shape in place later.
        kept = tree_map_only(torch.Tensor, torch.Tensor.detach, (arguments, keywords or {}, result))
        self.calls.append((operation, *kept))
        return result


class CpuRecorder:
    """Like a CUDA graph, it runs the same operations on the same memory, and no Python of ours."""

    recordings = 0

    def __init__(self, device):
        pass

    @classmethod
    def suits(cls, device):
        return True

    def rehearse(self, work):
        work()

    def record(self, work):
        CpuRecorder.recordings += 1
        with Operations() as operations:
            result = work()

        @torch.autocast("cpu", enabled=False)
        def replay():
            for operation, arguments, keywords, recorded in operations.calls:
                if not operation.is_view and torch.Tag.inplace_view not in operation.tags:
                    fresh = operation(*arguments, **keywords)
                    for old, new in zip(tree_leaves(recorded), tree_leaves(fresh), strict=True):
                        if torch.is_tensor(old):
                            old.copy_(new)
                        else:
                            assert old == new, operation

        return result, replay


@pytest.fixture
def recorded(monkeypatch):
    monkeypatch.setattr(cuda_graphs, "Recorder", CpuRecorder)
    monkeypatch.setattr("rlcap.modeling.layers._WORTH_A_SEARCH", 0)  # As for a large policy.
    CpuRecorder.recordings = 0


def build(name, device=CPU):
    env = CaptionVectorEnv(data=DATA, max_length=5, device=device)
    torch.manual_seed(0)
    policy = find_policy(name)(
        env.vocabulary, DATA.features.sizes, 8, dropout=0.0, image_dropout=0.0
    )
    policy.calibrate(DATA)
    return policy.eval().to(device), env


def assert_same_gradients(name, trainer, hardware, tolerance=1e-4):
    """Over several updates, from weights that change in place."""
    policy, env = build(name, hardware.device)
    fixed = dataclasses.replace(trainer, fixed_shapes=True)
    plain, tuned = (Learner(deepcopy(policy), env, one, hardware, 0) for one in (trainer, fixed))
    sizes = []
    for number in range(trainer.steps):
        tuned.restore(plain.checkpoint({}))
        expected, found = plain.step(number), tuned.step(number)
        assert found.tokens == expected.tokens
        for ours, theirs in zip(tuned.optimizer.weights, plain.optimizer.weights, strict=True):
            ours, theirs = (0 * w if w.grad is None else w.grad for w in (ours, theirs))
            torch.testing.assert_close(ours, theirs, atol=tolerance, rtol=tolerance)
        sizes.append(expected.curves["train/gradient_norm"])
    assert max(sizes) > 100 * tolerance


@pytest.mark.parametrize("name", POLICIES)
def test_rollouts_equal_the_trees(name):
    policy, env = build(name)
    batch = DATA.batch(torch.tensor([2, 0, 1]), CPU)
    prefix = torch.tensor([[3, 4], [2, -1], [-1, -1]])  # With an unknown word, which is banned.
    plain, fixed = (
        roll_out(
            policy, env, batch, noise_for(env, batch, 4), greedy=True, prefix=prefix, fixed=how
        )
        for how in (None, FixedShapes(env.max_length))
    )
    length = plain.actions.shape[2]
    assert (fixed.actions[:, :, length:] == -1).all()
    for part in ("actions", "mask", "log_probs", "outputs"):
        torch.testing.assert_close(getattr(fixed, part)[:, :, :length], getattr(plain, part))
    torch.testing.assert_close(fixed.rewards, plain.rewards)
    torch.testing.assert_close(fixed.greedy_rewards, plain.greedy_rewards)


@pytest.mark.parametrize("trainer", TRAINERS, ids=lambda trainer: type(trainer).__name__)
def test_replayed_updates_of_every_trainer_equal_the_trees(trainer, recorded):
    assert_same_gradients("nic", trainer, Hardware.choose("cpu"))
    assert CpuRecorder.recordings


@pytest.mark.parametrize("name", POLICIES[1:])
def test_every_policy_is_recorded_once_though_its_regions_vary(name, recorded):
    assert_same_gradients(name, SCST(**COMMON | {"batch_size": 2}), Hardware.choose("cpu"))
    assert CpuRecorder.recordings == 2  # The pass, and its gradient.


def test_an_update_that_records_has_the_dropout_of_one_that_replays(recorded):
    policy, env = build("nic")
    policy.output[1].p = 0.5
    trainer = CrossEntropy(fixed_shapes=True, **COMMON | {"learning_rate": 0})
    learner = Learner(policy, env, trainer, Hardware.choose("cpu"), 0)
    assert learner.step(0).total == learner.step(0).total != learner.step(1).total


def test_a_replay_in_bfloat16_reads_the_new_weights(monkeypatch):
    def weights_after(recorder):
        monkeypatch.setattr(cuda_graphs, "Recorder", recorder)
        policy, env = build("updown")
        trainer = SCST(fixed_shapes=True, **COMMON)
        learner = Learner(policy, env, trainer, Hardware.choose("cpu", "bf16"), 0)
        for number in range(3):
            learner.step(number)
        return policy.state_dict()

    torch.testing.assert_close(weights_after(cuda_graphs.Recorder), weights_after(CpuRecorder))


@pytest.mark.parametrize("name", POLICIES)
def test_a_pass_and_its_gradient_never_ask_the_device_for_a_value(name, monkeypatch):
    """The meta device has shapes and no values, so any such question raises."""
    policy, _ = build(name)
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda kind: False)  # Meta has none.
    with torch.no_grad():
        context = policy.encode(DATA.batch(torch.arange(2), CPU))
    context = tree_map_only(torch.Tensor, lambda part: part.to("meta"), context)
    given, noise = torch.full((6, 2), -1, device="meta"), torch.empty(6, 2, 2, device="meta")
    one_pass = _Pass(policy.to("meta"), 2, 0.5)
    with Operations() as operations:
        one_pass(context, given, noise, given[:, 0] < 0).log_probs.sum().backward()
    tensors = [one for one in tree_leaves(operations.calls) if torch.is_tensor(one)]
    assert {one.device.type for one in tensors if one.ndim} == {"meta"}
    assert policy.head.weight.grad is not None


def test_a_run_with_fixed_shapes_learns_and_says_where_its_time_goes(warm, tmp_path):
    trainer = SCST(steps=40, learning_rate=2e-3, fixed_shapes=True)
    outcome = rlcap.train(init=warm.run, trainer=trainer, out=tmp_path / "run")
    assert outcome.last["reward"] > outcome.before["reward"]
    phases = ("data", "sampling", "reward", "backward", "optimizer")
    parts = np.array([curve(outcome.run, f"seconds/{phase}") for phase in phases])[:, :, 1]
    whole = np.array(curve(outcome.run, "train/seconds_per_update"))[:, 1]
    assert (parts > 0).all()
    assert (parts.sum(0) <= whole * 1.001).all()


@pytest.mark.parametrize("policy", ["asg2caption", "m4c", "imp"])
def test_other_policies_are_refused(policy, refused, tmp_path):
    short = "trainer=xe", "trainer.steps=1"
    assert "fixed_shapes" in refused(
        "train", f"policy={policy}", *short, "trainer.fixed_shapes=true"
    )
    assert not list(tmp_path.iterdir())


@needs_gpu
@pytest.mark.parametrize("trainer", TRAINERS, ids=lambda trainer: type(trainer).__name__)
def test_cuda_graphs_on_a_gpu_equal_the_tree_for_every_trainer(trainer):
    assert_same_gradients("nic", trainer, Hardware.choose("cuda", "fp32"))


@needs_gpu
@pytest.mark.parametrize("name", POLICIES[1:])
def test_cuda_graphs_on_a_gpu_equal_the_tree_for_every_policy(name):
    assert_same_gradients(name, SCST(**COMMON), Hardware.choose("cuda", "fp32"), 1e-3)


@needs_gpu
def test_cuda_graphs_on_a_gpu_learn_in_the_default_precision(warm, tmp_path):
    trainer = SCST(steps=200, learning_rate=1e-3, fixed_shapes=True)
    outcome = rlcap.train(init=warm.run, trainer=trainer, device="cuda", out=tmp_path / "run")
    assert outcome.best["reward"] > 1.05 * outcome.before["reward"]
