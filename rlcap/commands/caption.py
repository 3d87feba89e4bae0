"""`rlcap caption`: captions for new photographs."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rlcap.data.dataset import Batch, Features
from rlcap.data.graph_table import GraphTable, index_graphs
from rlcap.decoding.attention import trace_attention
from rlcap.decoding.search import decode
from rlcap.errors import RlcapError, require_range
from rlcap.folders import PathLike, require_new_file
from rlcap.graphs.asg import Graph
from rlcap.graphs.asg_json import parse_graph, read_graphs
from rlcap.hardware import Hardware
from rlcap.rewards.episodes import spell
from rlcap.training.run import Run
from rlcap.vision.drawing import caption_panel, contact_sheet, graph_panel
from rlcap.vision.encoders import encode_files, load_encoder
from rlcap.vision.images import find_images, image_size, open_image

GraphLike = PathLike | Graph | Mapping[str, Any]

_PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg")
_MOST_PANELS = 400


def caption(
    run: PathLike,
    *images: PathLike,
    graph: GraphLike | Sequence[GraphLike] | None = None,
    draw: PathLike | None = None,
    beam: int = 1,
    checkpoint: str = "best",
    device: str = "auto",
    precision: str = "auto",
) -> list[dict[str, str]]:
    """An `{"image", "caption"}` for each photograph, and for each one in or below a folder.

    A graph policy needs a `graph` for each photograph, or several for one, which then gets a
    caption for each. `draw` names a new picture of the results.
    """
    opened, hardware = Run(run), Hardware.choose(device, precision)
    require_range("the beam", beam, 1, whole=True)
    if opened.encoder is None:
        raise RlcapError(
            f"{run} was trained on ready-made features, so it has no encoder for photographs; "
            "prepare their features as a data set and use `rlcap evaluate --data --output`"
        )
    files = [file for image in images for file in _files(Path(image))]
    if not files:
        return []
    entries, regions = index_graphs(_graphs_by_photograph(opened, graph, files))
    owners = [files[entry.image] for entry in entries] or files
    if draw is not None:
        _check_picture(draw := Path(draw).expanduser(), len(owners))

    policy = opened.load_policy(checkpoint).to(hardware.device)
    encoder = load_encoder(hardware, **opened.encoder)
    pooled, in_boxes = zip(*encode_files(encoder, files, regions, hardware.device), strict=True)
    table = GraphTable(entries, np.concatenate(in_boxes)) if entries else None
    features, examples = Features(np.stack(pooled), graphs=table), torch.arange(len(owners))
    actions = decode(policy, features, examples, opened.max_length, hardware, beam)
    captions = spell(opened.vocabulary, actions)

    if draw is not None:
        photographs = map(open_image, owners)
        if entries:
            traces = trace_attention(policy, Batch(features, examples, hardware.device), actions)
            panels = map(graph_panel, photographs, (entry.graph for entry in entries), traces)
        else:
            panels = map(caption_panel, photographs, captions)
        contact_sheet(list(panels)).save(draw)
    return [{"image": str(f), "caption": c} for f, c in zip(owners, captions, strict=True)]


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise RlcapError(f"{path} does not exist")
    files = find_images(path) if path.is_dir() else [path]
    if not files:
        raise RlcapError(f"{path} holds no photographs")
    return files


def _graphs_by_photograph(
    run: Run, given: GraphLike | Sequence[GraphLike] | None, files: Sequence[Path]
) -> list[list[Graph]]:
    graphs = _read(given, "the graph")
    if not run.policy_class().needs_graphs:
        if graphs:
            raise RlcapError(f"{run.folder} would ignore --graph; train with policy=asg2caption")
        return [[] for _ in files]
    if not graphs:
        raise RlcapError(
            f"{run.folder} writes what a graph asks for; give --graph a file such as "
            '{"objects": [{"box": [x1, y1, x2, y2], "attributes": 1}], "relations": []}'
        )
    if len(files) not in (1, len(graphs)):
        raise RlcapError(
            f"there are {len(files)} photographs and {len(graphs)} graphs; "
            "give one graph for each, or one photograph with any number of graphs"
        )
    groups = [graphs] if len(files) == 1 else [[graph] for graph in graphs]
    sizes = map(image_size, files)
    return [[graph.inside(size) for graph in own] for own, size in zip(groups, sizes, strict=True)]


def _read(given: GraphLike | Sequence[GraphLike] | None, place: str) -> list[Graph]:
    if isinstance(given, str | os.PathLike):
        return read_graphs(Path(given).expanduser())
    if isinstance(given, Sequence):
        return [graph for at, one in enumerate(given) for graph in _read(one, f"graph[{at}]")]
    if given is None:
        return []
    return [given if isinstance(given, Graph) else parse_graph(given, place)]


def _check_picture(path: Path, panels: int) -> None:
    if path.suffix.lower() not in _PICTURE_SUFFIXES:
        raise RlcapError(f"--draw takes a new {' or '.join(_PICTURE_SUFFIXES)} file, not {path}")
    if panels > _MOST_PANELS:
        raise RlcapError(f"--draw fits {_MOST_PANELS} captions in a picture, not {panels:,}")
    require_new_file(path)
