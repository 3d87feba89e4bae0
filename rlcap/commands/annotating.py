"""What `rlcap prepare` adds to the examples before their features: OCR tokens and graphs."""

import logging
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlcap.data.example import OcrToken
from rlcap.data.graph_table import GraphEntry
from rlcap.data.journal import Journal, key_of
from rlcap.data.ocr import recognise_text
from rlcap.data.roster import Fault, Member, Roster
from rlcap.data.scene_graph_files import fit_scene
from rlcap.errors import RlcapError
from rlcap.folders import stamp
from rlcap.graphs.automatic import ground_caption
from rlcap.graphs.scene import FRAME
from rlcap.rewards.object_names import coco_kinds
from rlcap.text.language import require_english
from rlcap.text.tokenizer import tokenize
from rlcap.vision.images import image_size

if TYPE_CHECKING:
    from rlcap.hardware import Hardware
    from rlcap.vision.detector import DetectorLike

logger = logging.getLogger(__name__)

_READ_AT_ONCE = 100  # The most photographs whose text an interruption can lose.


def add_recognised_text(members: Sequence[Member], work: Path) -> None:
    def recognise(pending: Sequence[Member]) -> Iterator[list[OcrToken]]:
        for start in range(0, len(pending), _READ_AT_ONCE):
            yield from recognise_text(
                [m.photograph for m in pending[start : start + _READ_AT_ONCE]]
            )

    keys = [member.photograph_digest for member in members]
    found = _remembered(work / "ocr.jsonl", members, keys, recognise)
    for member, tokens in zip(members, found, strict=True):
        member.example.ocr = [OcrToken(word, box and tuple(box)) for word, box in tokens]


def add_predicted_graphs(
    members: Sequence[Member],
    predictor: Path | None,
    detector: "DetectorLike | None",
    hardware: "Hardware",
    work: Path,
) -> None:
    from rlcap.commands.graph import find_scenes

    examples = [member.example for member in members]
    if any(any(example.graphs) for example in examples) or not examples[0].captions:
        raise RlcapError("--predictor and --detector are for captions that have no graphs")
    captions = [example.captions for example in examples]
    require_english("the parser behind --predictor and --detector", captions)

    def predict(pending: Sequence[Member]) -> Iterator[list[str | None]]:
        scenes = find_scenes([one.photograph for one in pending], predictor, detector, hardware)
        for member, scene in zip(pending, scenes, strict=True):
            words = map(tokenize, member.example.captions)
            graphs = (ground_caption(caption, scene, coco_kinds) for caption in words)
            yield [GraphEntry(0, 0, graph, ()).to_line() if graph else None for graph in graphs]

    models = key_of(_version(predictor), _version(detector), hardware.precision)
    keys = [key_of(models, one.photograph_digest, one.example.captions) for one in members]
    found = _remembered(work / "predicted.jsonl", members, keys, predict)
    for example, lines in zip(examples, found, strict=True):
        example.graphs = [line and GraphEntry.from_line(line).graph for line in lines]
    boxes = [one.box for e in examples for graph in e.graphs if graph for one in graph.objects]
    share = 1 - boxes.count(FRAME) / max(len(boxes), 1)
    logger.info(
        f"{share:.1%} of {len(boxes):,} objects found a box, and the others take the frame."
    )


def fit_graphs(roster: Roster, dropped: Counter[str]) -> None:
    """Check each graph against its own frame, or else its photograph's, and cut it to that."""
    for member in roster.members:
        example, size = member.example, None
        if member.photograph_digest and (example.scene or any(example.graphs)):
            with roster.blaming(member, Fault.BAD_PHOTOGRAPH):
                size = image_size(member.photograph)
            if not size:
                continue
        if example.scene:
            example.scene = fit_scene(example.scene, size, dropped)
        example.graphs = [
            graph.inside(frame) if graph and (frame := graph.size or size) else graph
            for graph in example.graphs
        ]


def _remembered(
    path: Path,
    members: Sequence[Member],
    keys: Sequence[str],
    compute: Callable[[Sequence[Member]], Iterable[Any]],
) -> list[Any]:
    """Each member's result, computed only where no earlier attempt left one under its key."""
    with closing(Journal(path)) as journal:
        pairs = zip(keys, members, strict=True)
        if pending := {key: member for key, member in pairs if key not in journal.entries}:
            for key, result in zip(pending, compute(list(pending.values())), strict=True):
                journal.add(key, result)
        return [journal.entries[key] for key in keys]


def _version(model: "Path | DetectorLike | None") -> object:
    """Tells a model from any other. A function cannot be known again, so its work is not reused."""
    if callable(model):
        return uuid.uuid4()
    if model is None:
        return None
    path = Path(str(model).rpartition(":")[0] if ".py:" in str(model) else model)
    return model, [stamp(file) for file in (path, *sorted(path.rglob("*"))) if file.is_file()]
