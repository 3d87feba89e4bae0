"""New photographs, as the features that a run was trained on."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from rlcap.data.example import Example
from rlcap.data.features import Features
from rlcap.data.graph_table import GraphEntry, GraphTable
from rlcap.data.ocr import read_ocr, recognise_text
from rlcap.data.text_tables import OcrTable, places_of
from rlcap.errors import RlcapError, name_some
from rlcap.folders import PathLike
from rlcap.graphs.asg import Box
from rlcap.hardware import Hardware
from rlcap.training.run import Run
from rlcap.vision.encoders import Encoder, encode_files, load_encoder
from rlcap.vision.images import find_images, open_image

logger = logging.getLogger(__name__)


def photographs_at(places: Sequence[PathLike]) -> list[Path]:
    """Each of `places` is a photograph, or a folder with some in or below it."""
    files = []
    for path in (Path(place).expanduser() for place in places):
        if not path.exists():
            raise RlcapError(f"{path} does not exist")
        if not (found := find_images(path) if path.is_dir() else [path]):
            raise RlcapError(f"{path} holds no photographs")
        files += found
    return files


def require_task(runs: Sequence[Run], answering: bool) -> None:
    for run in runs:
        run.policy_class()  # This refuses a run that writes no text.
        if run.answers_questions != answering:
            task, command = ("captions", "caption") if answering else ("questions", "answer")
            raise RlcapError(f"{run.folder} was trained on {task}; use `rlcap {command}`")
        if run.encoder is None and _reads_features(run):
            raise RlcapError(
                f"{run.folder} was trained on ready-made features, so it has no encoder for "
                "photographs; prepare their features as a data set and use "
                "`rlcap evaluate --data --output`"
            )


def describe(
    runs: Sequence[Run],
    files: Sequence[Path],
    hardware: Hardware,
    ocr: PathLike | None,
    entries: Sequence[GraphEntry] = (),
    regions: Sequence[Sequence[Box]] = (),
) -> list[Features]:
    """Each run's features, for the photographs or their graphs. Runs with one encoder share."""
    plain = Features(np.empty((len(files), 0)), photograph=lambda index: open_image(files[index]))
    boxes = regions or [[]] * len(files)
    if text := _text(runs, files, ocr):  # No policy reads both text and graphs.
        plain, boxes = replace(plain, ocr=text), list(map(places_of, text.tokens))
    attends = any(run.reads_grid for run in runs)
    keys = [
        str((run.encoder, run.grid_side, bool(run.tuned_blocks))) if _reads_features(run) else ""
        for run in runs
    ]
    made = {"": plain}
    for key, run in zip(keys, runs, strict=True):
        if key not in made and run.encoder:
            encoder, side = load_encoder(hardware, **run.encoder), run.grid_side if attends else 0
            encode = _stand_ins if run.tuned_blocks and not text else encode_files
            encoded = encode(encoder, files, boxes, hardware.device, side)
            pooled, in_boxes, grids = zip(*encoded, strict=True)
            vectors = np.concatenate(in_boxes)
            made[key] = replace(
                plain,
                pooled=np.stack(pooled),
                graphs=GraphTable(entries, vectors) if entries else None,
                grid=np.stack(grids) if side else None,
                ocr=text and OcrTable(text.tokens, vectors[:, : run.feature_sizes["ocr"]]),
            )
    return [made[key] for key in keys]


def _stand_ins(
    encoder: Encoder,
    files: Sequence[Path],
    boxes: Sequence[Sequence[Box]],
    device: torch.device,
    grid: int = 0,
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """A policy with a tuned encoder looks at the photographs, and needs only these shapes."""
    [(pooled, in_boxes, cells)] = encode_files(encoder, files[:1], boxes[:1], device, grid)
    return ((pooled, np.zeros((len(own), in_boxes.shape[1]), np.float32), cells) for own in boxes)


def _reads_features(run: Run) -> bool:
    return bool(run.feature_sizes["pooled"]) and not run.policy_class().is_pretrained


def _text(runs: Sequence[Run], files: Sequence[Path], ocr: PathLike | None) -> OcrTable | None:
    if not (runs[0].policy_class().reads_text and "ocr" in runs[0].feature_sizes):
        if ocr is not None:
            raise RlcapError(f"{runs[0].folder} would ignore --ocr; it was not trained to copy")
        return None
    named = [Example(file.as_posix(), file.name, []) for file in files]
    tokens = recognise_text(files) if ocr is None else read_ocr(Path(ocr).expanduser(), named)
    if blank := [str(file) for file, own in zip(files, tokens, strict=True) if not own]:
        logger.info(f"No text was found in {name_some(blank)}.")
    if not runs[0].has_ocr_boxes:  # It has learned to go by their order.
        tokens = [[token._replace(box=None) for token in own] for own in tokens]
    runs[0].require_its_ocr(table := OcrTable.of(tokens, None), ocr)
    return table
