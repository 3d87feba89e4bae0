"""Time one SCST update of NIC: 10 images x 5 samples, with the reward and the optimiser.

    python benchmarks/scst_step.py [--data DATA] [--peer path/to/ImageCaptioning.pytorch]

Each side first trains its own model by cross-entropy, so that captions have natural lengths.
Both have width 512, untied embeddings, and the same vocabulary, length limit and temperature.
"""

import argparse
import statistics
from pathlib import Path

import numpy as np
import torch
from common import DATA_HELP, load, race
from peers import MAX_LENGTH, SAMPLES, Peer, make_peer

from rlcap import SCST, CrossEntropy
from rlcap.envs import CaptionVectorEnv
from rlcap.hardware import Hardware
from rlcap.modeling.policy import Policy
from rlcap.policies.nic import NIC
from rlcap.training.learner import Learner

IMAGES = 10
# So small that the timed updates leave the captions as they are.
RATE = 1e-6


class PeerLearner:
    def __init__(self, peer: Peer, kind: str, rate: float, hardware: Hardware) -> None:
        self._peer, self._kind, self._hardware = peer, kind, hardware
        self._adam = torch.optim.Adam(peer.model.parameters(), rate)
        self._examples = np.array(list(peer.references))

    def step(self, number: int) -> None:
        examples = np.random.default_rng(number).choice(self._examples, IMAGES).tolist()
        self._adam.zero_grad()
        with self._hardware.autocast():
            loss = self._peer.loss(examples, self._kind)
        loss.backward()
        torch.nn.utils.clip_grad_value_(self._peer.model.parameters(), 0.1)
        self._adam.step()


def compare(
    policy: Policy, env: CaptionVectorEnv, peer: Peer, baseline: str, precision: str, rounds: int
) -> None:
    hardware = Hardware.choose("cpu", precision)
    trainer = SCST(
        batch_size=IMAGES, samples=SAMPLES, baseline=baseline, learning_rate=RATE, temperature=1
    )
    learner = Learner(policy, env, trainer, hardware, seed=1)
    lengths: list[float] = []
    peer.lengths.clear()
    seconds = race(
        {
            "rlcap": lambda n: lengths.append(float(learner.step(n).curves["sample/length"])),
            "peer": PeerLearner(peer, baseline, RATE, hardware).step,
        },
        rounds,
    )
    words = statistics.mean(lengths), statistics.mean(peer.lengths)
    report(f"{precision} {baseline}", peer, seconds, words)


def report(task: str, peer: Peer, seconds: dict[str, float], words: tuple[float, float]) -> None:
    print(
        f"{task:18} rlcap {seconds['rlcap'] * 1e3:6.0f} ms ({words[0]:.1f} words)  "
        f"{peer.name} {seconds['peer'] * 1e3:6.0f} ms ({words[1]:.1f} words)  "
        f"{seconds['peer'] / seconds['rlcap']:.1f}x",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", default="coco", help=DATA_HELP)
    parser.add_argument("--peer", type=Path, help="a checkout, with its cider submodule")
    parser.add_argument("--precision", nargs="+", default=["fp32", "bf16"])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--warm-steps", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--bf16-rounds", type=int, default=20, help="lower it where bf16 is slow")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)

    data, vocabulary = load(options.data)
    peer = make_peer(options.peer, data, vocabulary)
    env = CaptionVectorEnv(data=data, vocabulary=vocabulary, max_length=MAX_LENGTH)
    policy = NIC(vocabulary, data.features.sizes, tie_embeddings=False)
    policy.calibrate(data)
    hardware = Hardware.choose("cpu")
    warm_start = CrossEntropy(steps=options.warm_steps, batch_size=IMAGES, samples=SAMPLES)
    ours, theirs = (
        Learner(policy, env, warm_start, hardware, 0),
        PeerLearner(peer, "xe", 2e-3, hardware),
    )
    for number in range(options.warm_steps):
        ours.step(number)
        theirs.step(number)

    weights = [sum(p.numel() for p in m.parameters()) / 1e6 for m in (policy, peer.model)]
    print(f"{len(vocabulary):,} actions; {weights[0]:.1f}M weights against {weights[1]:.1f}M")
    for precision in options.precision:
        for baseline in ("greedy", "leave_one_out"):
            rounds = options.bf16_rounds if precision == "bf16" else options.rounds
            compare(policy, env, peer, baseline, precision, rounds)


if __name__ == "__main__":
    main()
