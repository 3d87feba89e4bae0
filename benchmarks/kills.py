"""Kill runs with SIGKILL, resume them, and compare each with an unbroken one.

    python benchmarks/kills.py [--kills 20] [--seed 0] [--trainers scst mixer ppo]

Every other kill comes after a random time. The rest come at a random one of the moments at which a
file is written but not yet in its place, which the scratch file that they leave behind proves.
Curves are read three ways: record by record, by TensorBoard's Python loader and by its data server.
"""

import argparse
import importlib
import itertools
import logging
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict
from ctypes import c_int
from pathlib import Path

import torch
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.context import RequestContext
from tensorboard.data import server_ingester
from tensorboard.util.grpc_util import ChannelCredsType
from tensorboard.util.tensor_util import make_ndarray

import rlcap
from rlcap.data.dataset import Dataset
from rlcap.data.scenes import make_scenes
from rlcap.text.tables import format_table
from rlcap.training.checkpoints import Checkpoint
from rlcap.training.events import event_files, read_events

TRAINERS = {"scst": rlcap.SCST, "mixer": rlcap.MIXER, "ppo": rlcap.PPO}
STAGES = ("warm_start", ".")
FORK = multiprocessing.get_context("fork")

Points = dict[str, list[tuple[int, float]]]


def carry_on(data: Dataset, trainer: str, run: Path, fatal_save: int | None, saves: c_int) -> None:
    """What a user would do: resume the run, or start it if there is none."""
    replace, numbers = os.replace, itertools.count()

    def replace_or_die(*paths: Path) -> None:
        if (number := next(numbers)) == fatal_save:
            os.kill(os.getpid(), signal.SIGKILL)
        saves.value = number + 1
        replace(*paths)

    os.replace = replace_or_die
    if (run / "run.json").exists():
        rlcap.resume(run, data=data)
        return
    rlcap.train(
        data,
        out=run,
        policy_settings={"width": 16},
        warm_start=rlcap.CrossEntropy(steps=14, batch_size=8, learning_rate=0.03),
        trainer=TRAINERS[trainer](steps=24, batch_size=4, learning_rate=0.01, kl=0.1),
        validate_every=8,
        checkpoint_every=7,  # Odd, so that PPO is saved between two updates of one rollout.
        device="cpu",
    )


def in_child(
    data: Dataset, trainer: str, run: Path, seconds: float | None = None, save: int | None = None
) -> tuple[int, int]:
    """The exit code, and the number of files saved."""
    saves = FORK.RawValue(c_int)
    child = FORK.Process(target=carry_on, args=(data, trainer, run, save, saves))
    child.start()
    child.join(seconds)
    child.kill()
    child.join()
    return child.exitcode, saves.value


def scratch_files(run: Path) -> list[Path]:
    return [path for path in run.rglob(".*") if path.name != ".lock"]


def stored(run: Path) -> dict[str, object]:
    """Every byte of every tensor in every checkpoint, and its progress."""
    found = {}
    for path in run.rglob("*.safetensors"):
        one = Checkpoint.load(path)
        parts = one.weights, one.optimizer, one.learner
        tensors = [{name: part[name].numpy().tobytes() for name in part} for part in parts]
        found[str(path.relative_to(run))] = one.progress, tensors
    return found


def recorded(folder: Path) -> Counter[tuple[str, int]]:
    events = (event for path in event_files(folder) for event, _ in read_events(path))
    return Counter((value.tag, event.step) for event in events for value in event.summary.value)


def loaded(folder: Path) -> Points:
    loader = EventAccumulator(str(folder), {"tensors": 0}).Reload()
    return untimed(
        {
            tag: [(one.step, float(make_ndarray(one.tensor_proto))) for one in loader.Tensors(tag)]
            for tag in loader.PluginTagToContent("scalars")
        }
    )


def served(folder: Path) -> dict[Path, Points]:
    """The curves of all runs below `folder`, from a data server that listens on loopback."""
    binary, curves = server_ingester.get_server_binary(), defaultdict(dict)
    ingester = server_ingester.SubprocessServerDataIngester(
        binary, str(folder), reload_interval=0, channel_creds_type=ChannelCredsType.LOCAL
    )
    ingester.start()
    previous, runs = None, {path.parent for path in folder.rglob("events.*")}
    while len(curves) < len(runs) or curves != previous:  # It loads in the background.
        previous = dict(curves)
        time.sleep(1)
        found = ingester.data_provider.read_scalars(
            RequestContext(), experiment_id="", plugin_name="scalars", downsample=1000
        )
        for run, tags in found.items():
            points = {tag: [(one.step, one.value) for one in tags[tag]] for tag in tags}
            curves[folder / run] = untimed(points)
    return curves


def untimed(curves: Points) -> Points:
    return {tag: [(at, 0 if "seconds" in tag else v) for at, v in curves[tag]] for tag in curves}


def kill_and_resume(data: Dataset, trainer: str, folder: Path, kills: int, seed: int) -> Counter:
    rng, counts, whole = random.Random(f"{trainer} {seed}"), Counter(), folder / "whole"
    started = time.perf_counter()
    code, saves = in_child(data, trainer, whole)
    assert code == 0
    seconds = time.perf_counter() - started
    weights = stored(whole)
    curves = [(recorded(whole / stage), loaded(whole / stage)) for stage in STAGES]
    attempts = itertools.count()
    while counts["kills"] < kills:
        run = folder / str(next(attempts))
        if counts["kills"] % 2:
            code, _ = in_child(data, trainer, run, seconds=rng.uniform(0, seconds))
        else:
            code, _ = in_child(data, trainer, run, save=rng.randrange(saves))
        if code == 0:  # It was done before its time came.
            continue
        assert code == -signal.SIGKILL
        counts["kills"] += 1
        counts["during a save"] += bool(scratch_files(run))
        assert in_child(data, trainer, run)[0] == 0
        ours = [(recorded(run / stage), loaded(run / stage)) for stage in STAGES]
        counts["same weights"] += stored(run) == weights
        counts["same curves"] += ours == curves
        counts["doubled points"] += sum(n - 1 for points, _ in ours for n in points.values())
        counts["scratch left"] += len(scratch_files(run))
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=20, help="for each trainer")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--trainers", nargs="+", choices=TRAINERS, default=list(TRAINERS))
    parser.add_argument("--no-server", action="store_true", help="leave the data server out")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    # Whatever is imported here, no child waits for.
    importlib.import_module("rlcap.commands.train")
    torch.optim.AdamW([torch.zeros(1)])
    data, results = make_scenes(train=24, val=3, test=0), {}
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.trainers:
            results[name] = kill_and_resume(
                data, name, Path(scratch, name), options.kills, options.seed
            )
        curves = {} if options.no_server else served(Path(scratch))
        for name, counts in results.items() if curves else ():
            runs = itertools.product(Path(scratch, name).iterdir(), STAGES)
            whole = Path(scratch, name, "whole")
            counts["served otherwise"] = sum(curves[r / s] != curves[whole / s] for r, s in runs)
    rows = [[name, *map(str, counts.values())] for name, counts in results.items()]
    print(format_table([["trainer", *results[options.trainers[0]]], *rows]))
    return any(
        not counts["kills"] == counts["same weights"] == counts["same curves"]
        or counts["scratch left"] + counts["served otherwise"]
        for counts in results.values()
    )


if __name__ == "__main__":
    sys.exit(main())
