"""`rlcap graph`: from photographs to boxes, and from those to scene graphs."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from rlcap.commands.photographs import photographs_at
from rlcap.data.features import Batch, Features
from rlcap.decoding.scene_graphs import predict
from rlcap.defaults import DEFAULT_DETECTOR
from rlcap.errors import RlcapError
from rlcap.folders import PathLike
from rlcap.graphs.asg_json import graph_to_json
from rlcap.graphs.scene import Prediction, overlaps
from rlcap.hardware import Hardware
from rlcap.training.graph_run import GraphRun
from rlcap.vision.detector import Detections, Detector, DetectorLike
from rlcap.vision.drawing import contact_sheet, scene_panel, sheet_file
from rlcap.vision.encoders import encode_files, load_encoder
from rlcap.vision.images import image_size, open_image


def graph(
    run: PathLike,
    *images: PathLike,
    detector: DetectorLike | None = None,
    draw: PathLike | None = None,
    checkpoint: str = "best",
    device: str = "auto",
    precision: str = "auto",
) -> list[dict[str, Any]]:
    """An `{"image", "graph"}` for each photograph. Each graph is in the form of a graph file."""
    files = photographs_at(images)
    if draw is not None:
        draw = sheet_file(draw, len(files))
    scenes = find_scenes(files, run, detector, Hardware.choose(device, precision), checkpoint)
    graphs = [scene.graph(image_size(file)) for file, scene in zip(files, scenes, strict=True)]
    if draw is not None and files:
        contact_sheet(list(map(scene_panel, map(open_image, files), graphs))).save(draw)
    return [
        {"image": str(f), "graph": graph_to_json(g)} for f, g in zip(files, graphs, strict=True)
    ]


def find_scenes(
    files: Sequence[Path],
    run: PathLike | None,
    detector: DetectorLike | None,
    hardware: Hardware,
    checkpoint: str = "best",
) -> Iterator[Prediction]:
    """Each photograph's scene graph. With no `run` of IMP, boxes are related by their overlap."""
    opened = None if run is None else GraphRun(run)
    if opened and opened.reads_grid and opened.encoder is None:
        raise RlcapError(f"{run} was trained on ready-made features, so it cannot see photographs")
    model = opened.load_model(checkpoint).to(hardware.device) if opened else None
    detect, grids = Detector(detector or DEFAULT_DETECTOR, hardware), None
    if opened and opened.encoder and opened.reads_grid:
        encoder = load_encoder(hardware, **opened.encoder)
        grids = encode_files(encoder, files, [[]] * len(files), hardware.device, opened.grid_side)
    for file in tqdm(files, "Detecting", unit="image", disable=None, delay=1):
        found = detect(open_image(file))
        if model is None:
            yield _by_overlap(found)
            continue
        features = Features(np.empty((1, 0)), grid=next(grids)[2][None] if grids else None)
        with hardware.autocast():
            [scene] = predict(model, Batch(features, torch.tensor([0]), hardware.device), [found])
        yield scene
    detect.report()


def _by_overlap(found: Detections) -> Prediction:
    pairs = np.argwhere(~np.eye(len(found.boxes), dtype=bool))
    chances = 0.1 + 0.9 * overlaps(found.boxes, found.boxes)[tuple(pairs.T)]
    return Prediction(*found, pairs, [None] * len(pairs), chances)
