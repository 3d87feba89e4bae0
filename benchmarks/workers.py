"""Time SCST updates in one process, with one thread and two, and on two one-thread workers.

    python benchmarks/workers.py RUN

RUN is a warm start. The slow reward spins for 5 ms of CPU a caption, beside CIDEr-D.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

import torch
from common import race

from rlcap import SCST
from rlcap.allocator import keep_freed_memory
from rlcap.cluster.site import Site, open_site
from rlcap.cluster.spread_learner import SpreadLearner
from rlcap.envs import CaptionVectorEnv
from rlcap.hardware import Hardware
from rlcap.rewards.specs import parse_reward
from rlcap.training.job import Job
from rlcap.training.learner import Learner
from rlcap.training.record import Record
from rlcap.training.run import Run
from rlcap.training.spread import RaySettings

# So small that the timed updates leave the captions as they are.
RATE = 1e-7


def slow(examples: list[int]) -> list[float]:
    until = time.thread_time() + 0.005 * len(examples)
    while time.thread_time() < until:
        pass
    return [0.0] * len(examples)


def compare(run: Run, job: Job, site: Site, rounds: int) -> None:
    hardware, data = Hardware.choose("cpu", "fp32"), run.open_data()
    env = CaptionVectorEnv(1, data, job.reward, "train", run.vocabulary, run.max_length)
    alone = Learner(run.load_policy(), env, job.trainer, hardware, job.seed)
    records: list[Record] = []

    def with_threads(threads: int) -> Callable[[int], object]:
        return lambda number: (torch.set_num_threads(threads), alone.step(number))

    with closing(SpreadLearner(site, job, run.load_policy(), env, hardware)) as spread:
        rivals = {
            "one thread": with_threads(1),
            "two threads": with_threads(2),
            "spread": lambda number: (
                torch.set_num_threads(1),
                records.append(spread.step(number)),
            ),
        }
        seconds = race(rivals, rounds)
    summing, cpu = (
        statistics.median(record.curves[f"train/{tag}"] for record in records[1:])
        for tag in ("communication_seconds", "cpu_seconds_per_update")
    )
    print(
        f"{job.trainer.batch_size} images, {' + '.join(job.reward)}, workers={job.workers}", end=""
    )
    print(f", pool {dict(job.ray.reward_actors)}" if job.ray.reward_actors else "")
    for name, taken in seconds.items():
        print(f"  {name:12}{taken * 1e3:6.0f} ms {seconds['one thread'] / taken:5.2f}x")
    print(
        f"  summing gradients {summing * 1e3:.0f} ms; workers' CPU {cpu * 1e3:.0f} ms", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    keep_freed_memory()  # As `rlcap train` does, and every worker.
    run = Run(options.run)
    settings = {"workers": 2, "ray": {"cpus_per_worker": 1}, "device": "cpu", "precision": "fp32"}
    job = Job.from_config(run.config | settings | {"reward": "cider"})
    with_slow = job.reward | parse_reward(slow)
    pooled = RaySettings(cpus_per_worker=1, reward_actors={"slow": 1})
    weights = sum(weight.numel() for weight in run.load_policy().parameters())
    print(f"{4 * weights / 1e6:.1f} MB of gradients")
    with open_site(job) as site:
        for images, changes in [
            (256, {}),
            (32, {}),
            (64, {"reward": with_slow}),
            (64, {"reward": with_slow, "workers": 1, "ray": pooled}),
        ]:
            trainer = SCST(batch_size=images, learning_rate=RATE)
            compare(run, replace(job, trainer=trainer, **changes), site, options.rounds)


if __name__ == "__main__":
    main()
