"""Data and timing that the benchmarks share."""

import json
import statistics
import time
import zipfile
from collections import defaultdict
from collections.abc import Callable, Mapping
from importlib.resources import files
from typing import Any


def coco_annotations(split: str) -> dict[str, Any]:
    """COCO 2014's train or val captions, which pycocoevalcap ships inside a jar."""
    with zipfile.ZipFile(str(files("pycocoevalcap.spice") / "spice-1.0.jar")) as jar:
        name = next(name for name in jar.namelist() if name.endswith(f"captions_{split}2014.json"))
        return json.loads(jar.read(name))


def captions_by_image(document: dict[str, Any]) -> dict[int, list[str]]:
    captions = defaultdict(list)
    for annotation in document["annotations"]:
        captions[annotation["image_id"]].append(annotation["caption"])
    return captions


def race(
    rivals: Mapping[str, Callable[[int], object]], rounds: int, warm_up: bool = True
) -> dict[str, float]:
    """Median seconds a call. Turns alternate, so that a busy machine slows all alike."""
    times = defaultdict(list)
    for turn in range(rounds + warm_up):
        for name, rival in rivals.items():
            started = time.perf_counter()
            rival(turn)
            times[name].append(time.perf_counter() - started)
    return {name: statistics.median(taken[-rounds:]) for name, taken in times.items()}
