"""Time each term of a reward inside real SCST updates.

    python benchmarks/reward_share.py RUN [--reward spider]

The updates are taken twice, at a rate too small to matter: first on images that the reward
has not seen, as in a first epoch, and then on the same ones with new samples.
"""

import argparse
import time
from collections import Counter
from unittest.mock import patch

import torch

from rlcap import SCST
from rlcap.envs import CaptionVectorEnv
from rlcap.hardware import Hardware
from rlcap.rewards.episodes import Episodes
from rlcap.rewards.term import Term
from rlcap.training.learner import Learner
from rlcap.training.run import Run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Run)
    parser.add_argument("--reward", default="spider")
    parser.add_argument("--updates", type=int, default=40)
    options = parser.parse_args()
    torch.set_num_threads(1)

    run, trainer = options.run, SCST(learning_rate=1e-6)
    env = CaptionVectorEnv(1, run.data, options.reward, "train", run.vocabulary, run.max_length)
    learner = Learner(run.load_policy(), env, trainer, Hardware.choose("cpu"), seed=0)
    seconds: Counter[str] = Counter()
    call = Term.__call__

    def timed(term: Term, episodes: Episodes) -> torch.Tensor:
        started = time.perf_counter()
        values = call(term, episodes)
        seconds[term.name] += time.perf_counter() - started
        return values

    captions = options.updates * trainer.batch_size * trainer.samples
    with (
        patch.object(Term, "__call__", timed),
        patch.object(
            learner, "batch_examples", lambda n, f=learner.batch_examples: f(n % options.updates)
        ),
    ):
        for visit, label in enumerate(("new images", "seen images")):
            seconds.clear()
            for number in range(options.updates):
                learner.step(visit * options.updates + number)
            times = (f"{name} {taken / captions * 1e3:.3f}" for name, taken in seconds.items())
            print(f"{label}, ms a caption: {', '.join(times)}")


if __name__ == "__main__":
    main()
