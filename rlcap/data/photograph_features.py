"""A data set's photographs: finding and checking them, and computing their features."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from rlcap.data.feature_log import FeatureLog
from rlcap.data.graph_table import index_graphs
from rlcap.data.journal import key_of
from rlcap.data.locating import locate_images
from rlcap.data.roster import Fault, Member, Roster
from rlcap.data.text_tables import places_of
from rlcap.errors import RlcapError
from rlcap.graphs.asg import Box
from rlcap.hardware import Hardware
from rlcap.vision.encoders import Encoder, batch_size, encode_files, weights_digest
from rlcap.vision.images import check_image

_CHECKED_AT_ONCE = 128  # Ctrl-C waits for all that the pool has been given.


def check_photographs(roster: Roster, folder: Path, decode: bool) -> None:
    """Give each member its photograph and that file's digest, or else a fault."""
    present = []
    for member, path in zip(roster.members, locate_images(roster.examples, folder), strict=True):
        if path:
            member.photograph = path
            present.append(member)
        else:
            reason = f"{folder} has no photograph for {member.example.image}"
            roster.blame(member, Fault.NO_PHOTOGRAPH, reason)

    def check(member: Member) -> str | None:
        try:
            member.photograph_digest = check_image(member.photograph, decode)
        except RlcapError as error:
            return str(error)
        return None

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        problems = chain.from_iterable(
            pool.map(check, group) for group in _groups(present, _CHECKED_AT_ONCE)
        )
        each = tqdm(present, "Checking photographs", unit="image", disable=None, delay=1)
        for member, problem in zip(each, problems, strict=True):
            if problem:
                roster.blame(member, Fault.BAD_PHOTOGRAPH, problem)


def store_encoded(
    roster: Roster, log: FeatureLog, encoder: Encoder, side: int, hardware: Hardware
) -> None:
    """`side` is that of the grid."""
    recipe = key_of(encoder.description, weights_digest(encoder), side, hardware.precision)
    for member in roster.members:
        member.key = key_of(recipe, member.example.image, member.photograph_digest, _boxes(member))
    log.resume([member.key for member in roster.members])
    # The last bits of a vector can depend on its batch, so the batches stay as they were.
    batches = _groups(roster.members, batch_size(hardware.device))
    pending = [
        m for batch in batches if any(m.key not in log.digests for m in batch) for m in batch
    ]
    files, boxes = [member.photograph for member in pending], list(map(_boxes, pending))
    broken: dict[Path, str] = {}
    together = [graphs + ocr for graphs, ocr in boxes]
    encoded = encode_files(encoder, files, together, hardware.device, side, broken)
    for member, (graphs, _), (vector, in_boxes, grid) in zip(pending, boxes, encoded, strict=True):
        if member.photograph in broken:
            roster.blame(member, Fault.BAD_PHOTOGRAPH, broken[member.photograph])
        elif member.key not in log.digests:
            arrays = dict(zip(("boxes", "ocr"), np.split(in_boxes, [len(graphs)]), strict=True))
            arrays |= {"pooled": vector[None]} | ({"grid": grid[None]} if side else {})
            log.add(member.key, arrays)


def _boxes(member: Member) -> tuple[list[Box], list[Box]]:
    """Those of the graphs, and those of the OCR tokens."""
    return index_graphs([member.example.graphs])[1][0], places_of(member.example.ocr or [])


def _groups(members: Sequence[Member], size: int) -> list[Sequence[Member]]:
    return [members[start : start + size] for start in range(0, len(members), size)]
