"""`rlcap caption`: captions for new photographs."""

import logging
import os
import random
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from rlcap.commands.graph import find_scenes
from rlcap.commands.opening import EnsembleLike, as_one, load_policies, open_runs
from rlcap.commands.photographs import describe, photographs_at, require_task
from rlcap.data.features import Batch
from rlcap.data.graph_table import index_graphs
from rlcap.decoding.attention import attention_by_word, trace_attention
from rlcap.decoding.decoder import Decoder
from rlcap.errors import RlcapError, name_some, require_range
from rlcap.folders import PathLike
from rlcap.graphs.asg import Graph
from rlcap.graphs.asg_json import parse_graph, read_graphs
from rlcap.graphs.automatic import sample_graphs
from rlcap.hardware import Hardware
from rlcap.modeling.policy import Policy
from rlcap.rewards.episodes import spell
from rlcap.training.job import PolicyLike
from rlcap.training.run import Run
from rlcap.vision.detector import DetectorLike
from rlcap.vision.drawing import (
    attention_panel,
    caption_panel,
    contact_sheet,
    graph_panel,
    sheet_file,
)
from rlcap.vision.images import image_size, open_image

logger = logging.getLogger(__name__)

GraphLike = PathLike | Graph | Mapping[str, Any]

_GRAPHS_A_CAPTION = 4


def caption(
    run: PathLike,
    *images: PathLike,
    ensemble: EnsembleLike = None,
    policy: PolicyLike | None = None,
    graph: GraphLike | Sequence[GraphLike] | None = None,
    diverse: int | None = None,
    predictor: PathLike | None = None,
    detector: DetectorLike | None = None,
    ocr: PathLike | None = None,
    draw: PathLike | None = None,
    checkpoint: str = "best",
    device: str = "auto",
    precision: str = "auto",
    **decoding: Any,
) -> list[dict[str, Any]]:
    """An `{"image", "caption"}` for each photograph, and for each one in or below a folder.

    `decoding` takes the settings of `Decoder`. With `n_best` or `samples`, a photograph has
    several entries, each with its `log_probability`. A graph policy needs a `graph` for each
    photograph, or several for one, which then gets a caption for each. `draw` names a new picture
    of the results. `ocr` is a file of tokens for M4C, in place of the OCR engine's.

    With `diverse`, a graph policy writes that many different captions for graphs that are sampled
    from the `detector`'s boxes, related by the IMP run `predictor` if there is one.
    """
    runs, hardware = open_runs(run, ensemble, policy), Hardware.choose(device, precision)
    decoder = Decoder(**decoding)
    require_task(runs, answering=False)
    files = photographs_at(images)
    if not files:
        return []
    if diverse is None:
        if predictor or detector:
            raise RlcapError(
                "--predictor and --detector make the graphs of --diverse; give that too"
            )
        graphs = _graphs_by_photograph(runs, graph, files)
    else:
        require_range("--diverse", diverse, 1, whole=True)
        if graph or decoder.count > 1 or not runs[0].policy_class().needs_graphs:
            raise RlcapError(
                "--diverse needs a run of policy=asg2caption, and takes the place of --graph, "
                "--samples and --n-best"
            )
        scenes = find_scenes(files, predictor, detector, hardware)
        count = _GRAPHS_A_CAPTION * diverse
        graphs = [sample_graphs(scene, count, random.Random(decoder.seed)) for scene in scenes]
    entries, regions = index_graphs(graphs)
    owners = [files[entry.image] for entry in entries] or files
    if draw is not None:
        draw = sheet_file(draw, len(files) * diverse if diverse else len(owners) * decoder.count)

    policies = load_policies(runs, checkpoint, hardware.device)
    features = describe(runs, files, hardware, ocr, entries, regions)
    model = as_one(policies, features)
    actions, log_probs = decoder(
        model, features[0], torch.arange(len(owners)), runs[0].max_length, hardware
    )
    found = log_probs.isfinite()
    examples, actions, log_probs = found.nonzero()[:, 0].cpu(), actions[found], log_probs[found]
    captions = spell(model.vocabulary, actions, features[0], examples)
    if diverse:
        kept = _first_different([owners[example] for example in examples], captions, diverse)
        examples, actions, log_probs = examples[kept], actions[kept], log_probs[kept]
        captions = [captions[row] for row in kept]

    if draw is not None:
        batch = Batch(features[0], examples, hardware.device)
        panels = _panels(model, policies[0], batch, actions, captions, owners)
        contact_sheet(list(panels)).save(draw)
    results = []
    for example, text, log_prob in zip(examples, captions, log_probs.tolist(), strict=True):
        among_several = {"log_probability": log_prob} if decoder.count > 1 else {}
        results.append({"image": str(owners[example]), "caption": text, **among_several})
    return results


def _first_different(files: Sequence[Path], captions: Sequence[str], count: int) -> list[int]:
    """The rows of each file's first `count` different captions."""
    kept: dict[Path, dict[str, int]] = {file: {} for file in files}
    for row, (file, text) in enumerate(zip(files, captions, strict=True)):
        if len(kept[file]) < count:
            kept[file].setdefault(text, row)
    if short := [str(file) for file, own in kept.items() if len(own) < count]:
        logger.warning(f"There are fewer than {count} different captions for {name_some(short)}.")
    return sorted(row for own in kept.values() for row in own.values())


def _panels(
    model: Policy,
    shown: Policy,
    batch: Batch,
    actions: Tensor,
    captions: Sequence[str],
    files: Sequence[Path],
) -> Iterator[Image.Image]:
    """`shown` is the member of `model` whose attention it gives."""
    table, grid = batch.features.graphs, batch.features.grid
    photographs = (open_image(files[example]) for example in batch.indices)
    if shown.needs_graphs and table and (traces := trace_attention(model, batch, actions)):
        graphs = (table.entries[index].graph for index in batch.indices.tolist())
        return map(graph_panel, photographs, graphs, traces)
    if (
        shown.needs_regions
        and grid is not None
        and (looks := attention_by_word(model, batch, actions))
    ):
        cells = (
            [(word, weights.reshape(grid.shape[1:3])) for word, weights in own] for own in looks
        )
        return map(attention_panel, photographs, cells)
    return map(caption_panel, photographs, captions)


def _graphs_by_photograph(
    runs: Sequence[Run], given: GraphLike | Sequence[GraphLike] | None, files: Sequence[Path]
) -> list[list[Graph]]:
    graphs = _read(given, "the graph")
    run = max(runs, key=lambda run: run.policy_class().needs_graphs)
    if not run.policy_class().needs_graphs:
        if graphs:
            raise RlcapError(f"{run.folder} would ignore --graph; train with policy=asg2caption")
        return [[] for _ in files]
    if not graphs:
        raise RlcapError(
            f"{run.folder} writes what a graph asks for; give --diverse N, or --graph a file "
            "such as "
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
