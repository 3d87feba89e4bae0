"""`rlcap prepare`: captions and photographs to a data set that is ready for training."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

from rlcap.data.captions import read_captions
from rlcap.data.dataset import Dataset
from rlcap.data.entities import add_entity_graphs
from rlcap.data.example import SPLITS
from rlcap.data.feature_files import copy_features
from rlcap.data.graph_table import index_graphs
from rlcap.data.locating import locate_features, locate_images
from rlcap.data.splits import assign_splits
from rlcap.data.store import new_array, new_data_folder, open_data, write_records
from rlcap.defaults import DEFAULT_ENCODER
from rlcap.errors import RlcapError
from rlcap.folders import PathLike
from rlcap.graphs.asg import Box
from rlcap.hardware import Hardware
from rlcap.vision.encoders import encode_files, load_encoder
from rlcap.vision.images import image_size

logger = logging.getLogger(__name__)


def prepare(
    captions: PathLike,
    out: PathLike,
    *,
    images: PathLike | None = None,
    features: PathLike | None = None,
    encoder: str | None = None,
    entities: PathLike | None = None,
    box_features: PathLike | None = None,
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
) -> Dataset:
    """Write a prepared data set to the new folder `out`, and open it.

    Features are computed from `images` by `encoder`, or read from `features`. With both
    folders, the features are read and the photographs serve rewards and TensorBoard.
    `entities` is Flickr30k Entities, whose boxes give each caption a graph.
    `seed` draws the splits that the captions do not give.
    """
    if images is None and features is None:
        raise RlcapError("give a folder of photographs (--images) or of features (--features)")
    if features is not None and encoder is not None:
        raise RlcapError("--encoder computes features from --images; leave it out with --features")
    hardware = Hardware.choose(device, precision)
    out = Path(out).expanduser()
    with new_data_folder(out) as folder:
        examples = assign_splits(read_captions(Path(captions)), Path(captions), seed)
        photographs = [] if images is None else locate_images(examples, Path(images))
        if entities is not None:
            add_entity_graphs(examples, Path(entities).expanduser())
        for example, photograph in zip(examples, photographs, strict=False):
            if any(example.graphs):
                size = image_size(photograph)
                example.graphs = [graph and graph.inside(size) for graph in example.graphs]
        graphs, regions = index_graphs(example.graphs for example in examples)
        if features is None:
            name = encoder or DEFAULT_ENCODER
            description = _encode(photographs, regions, name, hardware, folder)
        else:
            description = None
            copy_features(locate_features(examples, Path(features)), folder)
        if images is not None:
            for example, photograph in zip(examples, photographs, strict=True):
                example.image = Path(os.path.relpath(photograph, images)).as_posix()
        image_folder = None if images is None else Path(images)
        write_records(folder, examples, graphs, description, image_folder)
    counts = Counter(example.split for example in examples)
    sizes = ", ".join(f"{counts[split]:,} {split}" for split in SPLITS)
    with_graphs = f", with {len(graphs):,} graphs" if graphs else ""
    logger.info(f"Prepared {out}: {sizes} images{with_graphs}.")
    return open_data(out)


def _encode(
    files: Sequence[Path],
    regions: Sequence[Sequence[Box]],
    name: str,
    hardware: Hardware,
    folder: Path,
) -> dict[str, Any]:
    encoder = load_encoder(hardware, name)
    starts = [0, *accumulate(map(len, regions))]
    encoded = encode_files(encoder, files, regions, hardware.device)
    for index, (vector, in_boxes) in enumerate(encoded):
        if index == 0:
            pooled = new_array(folder, "pooled", len(files), len(vector))
            if starts[-1]:
                boxes = new_array(folder, "boxes", starts[-1], in_boxes.shape[1])
        pooled[index] = vector
        if len(in_boxes):
            boxes[starts[index] : starts[index + 1]] = in_boxes
    return encoder.description
