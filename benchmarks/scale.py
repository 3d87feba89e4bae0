"""Time and memory of `rlcap prepare` and `rlcap train` at the size of COCO, on Linux.

    python benchmarks/scale.py [--parts size cap long] [--scratch FOLDER]

  size   all 123,287 images of COCO 2014 with generated features, against a tenth of them
  cap    region features that are larger than the memory allowed
  long   resident memory in the course of 20,000 SCST updates

Each command is a process of its own, so its figures include starting Python. "Own" memory is
resident memory less the pages of mapped files, which the kernel takes back as it needs them.
The cap is RLIMIT_DATA. It counts the heap and every private writable mapping, resident or not,
and does not count files that are mapped for reading.
"""

import argparse
import json
import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
from base64 import b64encode
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import psutil
from common import captions_by_image, coco_annotations

from rlcap.cli import main as rlcap_main
from rlcap.training.learner import Learner

PARTS = "size", "cap", "long"
REGIONS, FEATURE_WIDTH = 36, 2048
MB = 10**6

Images = Sequence[tuple[int, list[str]]]


class Cost(NamedTuple):
    wall: float
    cpu: float
    own: float
    resident: float

    def __str__(self) -> str:
        return (
            f"{self.wall:6.1f} s wall {self.cpu:6.1f} s CPU, at most {self.own / MB:6,.0f} MB own "
            f"and {self.resident / MB:6,.0f} MB resident"
        )


def measure(*arguments: object, cap: int = resource.RLIM_INFINITY) -> Cost:
    def cpu_seconds() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    wall, cpu, own, resident = time.perf_counter(), cpu_seconds(), 0, 0
    with tempfile.TemporaryFile("w+") as log:
        child = subprocess.Popen(
            [sys.executable, "-m", "rlcap", *map(str, arguments)],
            stdout=log,
            stderr=log,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (cap, cap)),
        )
        watched = psutil.Process(child.pid)
        while time.sleep(0.05) or child.poll() is None:
            memory = watched.memory_info()
            own, resident = max(own, memory.rss - memory.shared), max(resident, memory.rss)
        if child.returncode:
            log.seek(0)
            sys.exit(f"rlcap {arguments[0]} failed:\n{log.read()}")
    return Cost(time.perf_counter() - wall, cpu_seconds() - cpu, own, resident)


def write_captions(images: Images, folder: Path) -> Path:
    """In Karpathy's form and proportions: about 4% each for validation and test."""
    held_out = len(images) * 5000 // 123_287
    splits = ["val"] * held_out + ["test"] * held_out + ["train"] * (len(images) - 2 * held_out)
    records = [
        {
            "filename": f"{n}.jpg",
            "cocoid": n,
            "split": split,
            "sentences": [{"raw": t} for t in texts],
        }
        for (n, texts), split in zip(images, splits, strict=True)
    ]
    folder.mkdir()
    (folder / "captions.json").write_text(json.dumps({"images": records}))
    return folder / "captions.json"


def prepare_vectors(images: Images, folder: Path, width: int) -> Cost:
    """From one .npy file an image."""
    captions, rng = write_captions(images, folder), np.random.default_rng(0)
    (folder / "features").mkdir()
    for image_id, _ in images:
        np.save(folder / "features" / str(image_id), rng.random(width, np.float32))
    return measure("prepare", captions, "--features", folder / "features", "--out", folder / "data")


def training(folder: Path, updates: int, *settings: str) -> list[str]:
    places = f"data={folder / 'data'}", f"out={folder / 'run'}"
    return ["train", *places, "device=cpu", f"trainer.steps={updates}", *settings]


def compare_sizes(images: Images, scratch: Path, updates: int) -> None:
    costs = []
    for some in (images[::10], images):
        folder = scratch / f"size_{len(some)}"
        prepared = prepare_vectors(some, folder, FEATURE_WIDTH)
        print(f"prepare, {len(some):7,} images: {prepared}")
        trained = measure(
            *training(folder, updates, f"warm_start.steps={updates}", "policy.width=128")
        )
        print(f"train,   {len(some):7,} images: {trained}")
        costs.append((prepared, trained))
    for name, tenth, whole in zip(("prepare", "train"), *costs, strict=True):
        ratios = zip(Cost._fields, np.divide(whole, tenth), strict=True)
        print(f"{name}, all against a tenth: " + ", ".join(f"{k} {r:.1f}x" for k, r in ratios))


def train_under_cap(images: Images, folder: Path, cap: int, updates: int) -> None:
    """From a TSV file of bottom-up features."""
    captions, rng = write_captions(images, folder), np.random.default_rng(0)
    boxes = b64encode(np.ones((REGIONS, 4), np.float32))
    with (folder / "regions.tsv").open("wb") as file:
        for image_id, _ in images:
            features = b64encode(rng.random((REGIONS, FEATURE_WIDTH), np.float32))
            file.write(b"%d\t640\t480\t%d\t%b\t%b\n" % (image_id, REGIONS, boxes, features))
    cost = measure("prepare", captions, "--features", file.name, "--out", folder / "data", cap=cap)
    size = (folder / "data" / "regions.npy").stat().st_size
    print(f"{size / MB:,.0f} MB of regions for {len(images):,} images, cap {cap / MB:,.0f} MB")
    print(f"prepare: {cost}")
    settings = "policy=updown", "policy.width=128", f"warm_start.steps={updates}"
    print(f"train:   {measure(*training(folder, updates, *settings), cap=cap)}")


def train_for_long(folder: Path, updates: int) -> None:
    """Runs in a fresh process."""
    step, numbers = Learner.step, count(1)

    def watched(learner: Learner, *arguments: Any) -> Any:
        if (done := next(numbers)) % (updates // 10) == 0 or done == updates // 100:
            resident = psutil.Process().memory_info().rss / MB
            print(
                f"update {done:6,}: {resident:7.1f} MB resident, {time.process_time():4.0f} s CPU"
            )
        return step(learner, *arguments)

    tiny = "policy.width=16", "trainer.batch_size=2", "trainer.samples=2"
    short = "warm_start=null", "max_length=5", "min_count=100"
    with patch.object(Learner, "step", watched):
        sys.exit(rlcap_main(training(folder, updates, *tiny, *short)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--scratch", help="where to work; it needs 14 GB (default: the temporary folder)")
    add("--images", type=int, default=123_287, help="the larger size")
    add("--updates", type=int, default=50, help="of the warm start and of SCST, in size and cap")
    add("--cap", type=int, default=1500, help="in MB")
    add("--regions", type=int, default=4500, help="in MB")
    add("--long-updates", type=int, default=20_000)
    options = parser.parse_args()
    by_split = (captions_by_image(coco_annotations(split)) for split in ("train", "val"))
    images = sorted(pair for captions in by_split for pair in captions.items())[: options.images]

    for part in options.parts:
        with tempfile.TemporaryDirectory(dir=options.scratch) as name:
            folder = Path(name) / part
            if part == "size":
                compare_sizes(images, Path(name), options.updates)
            elif part == "cap":
                some = images[: options.regions * MB // (REGIONS * FEATURE_WIDTH * 4)]
                train_under_cap(some, folder, options.cap * MB, options.updates)
            else:
                prepare_vectors(images[::10], folder, 16)
                process = multiprocessing.get_context("spawn").Process(
                    target=train_for_long, args=(folder, options.long_updates)
                )
                process.start()
                process.join()
                if process.exitcode:
                    sys.exit(process.exitcode)


if __name__ == "__main__":
    main()
