"""`rlcap prepare`: captions and photographs to a data set that is ready for training."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, chain, compress, zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from rlcap.commands.graph import find_scenes
from rlcap.data.asg2cap import Layout
from rlcap.data.asg2cap_features import copy_layout_features
from rlcap.data.captions import read_captions
from rlcap.data.dataset import Dataset
from rlcap.data.entities import add_entity_graphs
from rlcap.data.example import SPLITS, Example
from rlcap.data.feature_files import copy_features
from rlcap.data.graph_table import index_graphs
from rlcap.data.locating import locate_features, locate_images
from rlcap.data.ocr import read_ocr, recognise_text
from rlcap.data.photo_folder import read_photographs
from rlcap.data.questions import add_question_texts
from rlcap.data.scene_graph_files import fit_scene, read_scene_graphs
from rlcap.data.sources import Reading, Sources, SourcesLike
from rlcap.data.splits import assign_splits
from rlcap.data.store import new_array, open_data, write_records
from rlcap.data.text_tables import places_of
from rlcap.data.visual_genome import RegionReader
from rlcap.defaults import DEFAULT_ENCODER, DEFAULT_GRID, NO_ENCODER
from rlcap.errors import RlcapError, require_range
from rlcap.folders import PathLike, new_folder, require_vacant
from rlcap.graphs.asg import Box
from rlcap.graphs.automatic import ground_caption
from rlcap.graphs.scene import FRAME, Prediction
from rlcap.hardware import Hardware
from rlcap.rewards.object_names import coco_kinds
from rlcap.text.tokenizer import tokenize
from rlcap.vision.detector import DetectorLike
from rlcap.vision.encoders import Encoder, encode_files, load_encoder
from rlcap.vision.images import image_size, is_readable, open_image, try_images

logger = logging.getLogger(__name__)


def prepare(
    captions: SourcesLike | None,
    out: PathLike,
    *,
    images: PathLike | None = None,
    features: PathLike | None = None,
    encoder: str | None = None,
    grid: int | None = None,
    entities: PathLike | None = None,
    box_features: PathLike | None = None,
    questions: PathLike | None = None,
    ocr: PathLike | bool = False,
    predictor: PathLike | None = None,
    detector: DetectorLike | None = None,
    skip_broken: bool = False,
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
    **reading: Any,
) -> Dataset:
    """Write a prepared data set to the new folder `out`, and open it.

    Features are computed from `images` by `encoder`, or read from `features`. With both
    folders, the features are read and the photographs serve rewards and TensorBoard.
    The encoder also gives a grid for attention, of at most `grid` cells a side; 0 stores none.
    The encoder `none` stores no features, and with no `captions` the data has only photographs.
    `entities` is Flickr30k Entities, whose boxes give each caption a graph.
    `captions` may be the annotation folder of the asg2cap layout, whose ready features are
    `features` and `box_features`. `seed` draws the splits that the captions do not give.
    `captions` may also hold questions, whose text VQA v2 keeps in the file `questions`. `ocr` is a
    file of OCR tokens, or true to read them from the photographs. `predictor`, a run of IMP, gives
    each caption a graph from the `detector`'s boxes.
    """
    sources = Sources(captions, Reading(**reading)) if captions else None
    source, out = sources.paths[0] if sources else None, Path(out).expanduser()
    images, features, entities, box_features = map(
        _path, (images, features, entities, box_features)
    )
    _check_options(source, features, entities, box_features)
    if not images and (ocr is True or predictor or detector):
        raise RlcapError("--ocr, --predictor and --detector read the photographs; give --images")
    for option, value in {"--encoder": encoder, "--grid": grid}.items():
        if features and value is not None:
            raise RlcapError(
                f"{option} computes features from --images; leave it out with --features"
            )
        if not images and value not in (None, NO_ENCODER):
            raise RlcapError(f"{option} computes features from photographs; give --images")
    grid = DEFAULT_GRID if grid is None else grid
    require_range("--grid", grid, 0, whole=True)
    hardware = Hardware.choose(device, precision)
    require_vacant(out)
    regions_read = RegionReader(tidies=True)
    scenes = source and read_scene_graphs(source, regions_read)
    if not (images or features or ocr or scenes or encoder == NO_ENCODER):
        raise RlcapError("give a folder of photographs (--images) or of features (--features)")
    with new_folder(out) as folder:
        layout = Layout(source, features, box_features) if source and source.is_dir() else None
        if source:
            examples = scenes or (layout.read_examples() if layout else read_captions(source))
            examples = assign_splits(examples, source, seed)
        elif not images or not (examples := read_photographs(images, seed)):
            raise RlcapError(
                "give a caption file, or --images with a folder that holds photographs"
            )
        photographs = locate_images(examples, images) if images else []
        if scenes and photographs:
            examples, photographs = _readable(examples, photographs, regions_read.dropped)
        encodes = images and not features and encoder != NO_ENCODER
        loaded = load_encoder(hardware, encoder or DEFAULT_ENCODER) if encodes else None
        add_question_texts(examples, _path(questions))
        if ocr:
            _add_text(examples, photographs, ocr)
        if entities:
            add_entity_graphs(examples, entities)
        if layout and features:  # First, since these files say what frame the boxes are in.
            copy_layout_features(layout, examples, folder)
        if predictor or detector:
            _add_predicted_graphs(examples, find_scenes(photographs, predictor, detector, hardware))
        _fit_graphs(examples, photographs, regions_read.dropped)
        regions_read.report(source or out)
        graphs, regions = index_graphs(example.graphs for example in examples)
        if loaded:
            boxes = {"boxes": regions, "ocr": [places_of(one.ocr or []) for one in examples]}
            _encode(loaded, photographs, boxes, grid, hardware, folder)
        elif not features:
            try_images(open_image, photographs)
            new_array(folder, "pooled", len(examples), 0)
        elif not layout:
            copy_features(locate_features(examples, features), folder)
        if images is not None:
            for example, photograph in zip(examples, photographs, strict=True):
                example.image = Path(os.path.relpath(photograph, images)).as_posix()
        write_records(folder, examples, graphs, loaded.description if loaded else None, images)
    logger.info(f"Prepared {out}: {_summary(examples, len(graphs))}.")
    return open_data(out)


def _summary(examples: Sequence[Example], graphs: int) -> str:
    counts = Counter(example.split for example in examples)
    sizes = ", ".join(f"{counts[split]:,} {split}" for split in SPLITS)
    extras = {
        "graphs": graphs,
        "scene graphs": sum(bool(example.scene) for example in examples),
        "questions": sum(len(example.questions) for example in examples),
        "OCR tokens": sum(len(example.ocr or ()) for example in examples),
    }
    listed = " and ".join(f"{count:,} {kind}" for kind, count in extras.items() if count)
    return f"{sizes} images{listed and ', with '}{listed}"


def _readable(
    examples: list[Example], photographs: list[Path], dropped: Counter[str]
) -> tuple[list[Example], list[Path]]:
    """Visual Genome has a few corrupt photographs. If all are, the encoder says so."""
    if not any(whole := list(map(is_readable, photographs))):
        return examples, photographs
    dropped["images whose photograph cannot be read"] += whole.count(False)
    return [*compress(examples, whole)], [*compress(photographs, whole)]


def _add_text(
    examples: Sequence[Example], photographs: Sequence[Path], ocr: PathLike | bool
) -> None:
    if isinstance(ocr, bool):
        found = recognise_text(photographs)
    else:
        found = read_ocr(Path(ocr).expanduser(), examples)
    for example, tokens in zip(examples, found, strict=True):
        example.ocr = tokens


def _path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path).expanduser()


def _check_options(
    source: Path | None,
    features: Path | None,
    entities: Path | None,
    box_features: Path | None,
) -> None:
    if source is None and (entities or box_features):
        raise RlcapError("--entities and --box-features give graphs to captions; name those too")
    if source and box_features and not source.is_dir():
        raise RlcapError(
            f"--box-features goes with the asg2cap layout's annotation folder, and {source} is "
            "not a folder"
        )
    if source and source.is_dir():
        layout = f"{source} is a folder, so it is read as the asg2cap layout"
        if bool(features) != bool(box_features):
            raise RlcapError(
                f"{layout}: give both --features and --box-features, or --images alone"
            )
        if entities:
            raise RlcapError(f"{layout}, which has graphs of its own; leave out --entities")


def _add_predicted_graphs(examples: Sequence[Example], scenes: Iterable[Prediction]) -> None:
    if any(any(example.graphs) for example in examples) or not examples[0].captions:
        raise RlcapError("--predictor and --detector are for captions that have no graphs")
    for example, scene in zip(examples, scenes, strict=True):
        example.graphs = [
            ground_caption(tokenize(text), scene, coco_kinds) for text in example.captions
        ]
    boxes = [one.box for e in examples for graph in e.graphs if graph for one in graph.objects]
    share = 1 - boxes.count(FRAME) / max(len(boxes), 1)
    logger.info(
        f"{share:.1%} of {len(boxes):,} objects found a box, and the others take the frame."
    )


def _fit_graphs(
    examples: Sequence[Example], photographs: Sequence[Path], dropped: Counter[str]
) -> None:
    """Check each graph against its own frame, or else its photograph's, and cut it to that."""
    for example, photograph in zip_longest(examples, photographs):
        if example.scene:
            example.scene = fit_scene(
                example.scene, image_size(photograph) if photograph else None, dropped
            )
        if any(example.graphs):
            size = photograph and image_size(photograph)
            example.graphs = [
                graph.inside(frame) if graph and (frame := graph.size or size) else graph
                for graph in example.graphs
            ]


def _encode(
    encoder: Encoder,
    files: Sequence[Path],
    boxes: Mapping[str, Sequence[Sequence[Box]]],
    side: int,
    hardware: Hardware,
    folder: Path,
) -> None:
    """`boxes` has, for each array of box features, each image's boxes."""
    starts = {kind: [0, *accumulate(map(len, own))] for kind, own in boxes.items() if any(own)}
    together = [list(chain(*own)) for own in zip(*boxes.values(), strict=True)]
    encoded = encode_files(encoder, files, together, hardware.device, side)
    for index, (vector, in_boxes, grid) in enumerate(encoded):
        if index == 0:
            pooled = new_array(folder, "pooled", len(files), len(vector))
            arrays = {k: new_array(folder, k, starts[k][-1], in_boxes.shape[1]) for k in starts}
            if side:
                grids = new_array(folder, "grid", len(files), *grid.shape, dtype=grid.dtype)
        pooled[index] = vector
        if side:
            grids[index] = grid
        for kind, array in arrays.items():
            start, stop = starts[kind][index : index + 2]
            array[start:stop], in_boxes = np.split(in_boxes, [stop - start])
