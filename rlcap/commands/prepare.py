"""`rlcap prepare`: captions and photographs to a data set that is ready for training.

What needs torch is imported where it is used, since loading it takes longer than copying the
ready features of a small data set.
"""

import logging
import os
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec

import numpy as np

from rlcap.allocator import collection_paused
from rlcap.commands.annotating import add_predicted_graphs, add_recognised_text, fit_graphs
from rlcap.commands.prepare_options import Options
from rlcap.data.asg2cap import Layout
from rlcap.data.asg2cap_features import LayoutFeatures
from rlcap.data.entities import add_entity_graphs
from rlcap.data.example import SPLITS, Example
from rlcap.data.feature_log import FeatureLog
from rlcap.data.graph_table import index_graphs
from rlcap.data.ocr import read_ocr
from rlcap.data.questions import add_question_texts
from rlcap.data.ready_features import ReadyFeatures, copy_features
from rlcap.data.roster import Roster
from rlcap.data.scene_graph_files import read_scene_graphs
from rlcap.data.sources import Reading, Sources, SourcesLike
from rlcap.data.splits import complete_splits
from rlcap.data.unfinished import Workplace, working_on
from rlcap.data.visual_genome import RegionReader
from rlcap.data.writing import place_photographs, write_records
from rlcap.defaults import DEFAULT_ENCODER, DEFAULT_GRID
from rlcap.errors import RlcapError
from rlcap.folders import PathLike

if TYPE_CHECKING:
    from rlcap.data.dataset import Dataset
    from rlcap.vision.detector import DetectorLike

logger = logging.getLogger(__name__)

P = ParamSpec("P")


def write_data(
    captions: SourcesLike | None,
    out: PathLike,
    *,
    images: PathLike | None = None,
    features: SourcesLike | None = None,
    encoder: str | None = None,
    grid: int | None = None,
    entities: PathLike | None = None,
    box_features: PathLike | None = None,
    questions: PathLike | None = None,
    ocr: PathLike | bool = False,
    predictor: PathLike | None = None,
    detector: "DetectorLike | None" = None,
    skip_broken: bool = False,
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
    **reading: Any,
) -> Path:
    """Write a prepared data set to the new folder `out`. `rlcap.prepare` returns it opened.

    Features are computed from `images` by `encoder`, or read from `features`: a folder, or TSV or
    HDF5 files. With both, the features are read and the photographs serve rewards and TensorBoard.
    The encoder also gives a grid for attention, of at most `grid` cells a side; 0 stores none.
    The encoder `none` stores no features, and with no `captions` the data has only photographs.
    `entities` is Flickr30k Entities, whose boxes give each caption a graph.
    `captions` may be the annotation folder of the asg2cap layout, whose ready features are
    `features` and `box_features`. `seed` draws the splits that the captions do not give.
    `captions` may also hold questions, whose text VQA v2 keeps in the file `questions`. `ocr` is a
    file of OCR tokens, or true to read them from the photographs. `predictor`, a run of IMP, gives
    each caption a graph from the `detector`'s boxes.

    `skip_broken` leaves out the images whose photograph or features are missing or unreadable.
    After an interruption, the same call continues the work.
    """
    listed: Any = features if isinstance(features, list | tuple) else [features]
    options = Options(
        sources=Sources(captions, Reading(**reading)) if captions else None,
        images=_path(images),
        features=list(filter(None, map(_path, listed))),
        encoder=encoder,
        grid=grid,
        entities=_path(entities),
        box_features=_path(box_features),
        questions=_path(questions),
        ocr=ocr is True or _path(ocr or None) or False,
        predictor=_path(predictor),
        detector=detector,
        skip_broken=skip_broken,
        seed=seed,
        device=device,
        precision=precision,
    )
    out = Path(out).expanduser()
    runs_no_model = options.features and not options.images  # One might leave garbage.
    with working_on(out) as work, collection_paused() if runs_no_model else nullcontext():
        summary = _make(options, work)
    logger.info(f"Prepared {out}: {summary}.")
    return out


def _then_open(write: Callable[P, Path]) -> Callable[P, "Dataset"]:
    @wraps(write, assigned=["__doc__"])
    def prepare(*arguments: P.args, **options: P.kwargs) -> "Dataset":
        from rlcap.data.store import open_data

        return open_data(write(*arguments, **options))

    prepare.__qualname__ = prepare.__name__  # So that it can be pickled.
    return prepare


prepare = _then_open(write_data)


def _make(options: Options, work: Workplace) -> str:
    """Everything that is quick to check comes before the long work."""
    regions_read = RegionReader(tidies=True)
    layout = _layout(options)
    examples = _read_examples(options, layout, regions_read, work)
    roster = Roster(examples, options.skip_broken, work)
    with ExitStack() as stack:
        ready: LayoutFeatures | ReadyFeatures | None = None
        if layout and options.features:
            ready = LayoutFeatures(layout)
        elif options.features:
            ready = stack.enter_context(ReadyFeatures(options.features))
        encoder = None
        if options.images:
            from rlcap.data.photograph_features import check_photographs, store_encoded

            hardware = options.hardware
            # The encoder finds for itself the rare damage that only decoding shows.
            decode = options.looks_at_photographs or not (options.encodes or ready)
            check_photographs(roster, options.images, decode)
        if ready:
            ready.check(roster)
        roster.settle()
        if options.encodes:
            from rlcap.vision.encoders import load_encoder

            encoder = load_encoder(hardware, options.encoder or DEFAULT_ENCODER)
        _annotate(roster, options, work)
        fit_graphs(roster, regions_read.dropped)
        regions_read.report(options.sources.paths[0] if options.sources else work.out)
        roster.settle()

        log = stack.enter_context(FeatureLog(work.folder))
        if encoder:
            side = DEFAULT_GRID if options.grid is None else options.grid
            store_encoded(roster, log, encoder, side, hardware)
        elif ready:
            ready.store(roster, log)
        else:
            nothing = {"pooled": np.empty((1, 0), np.float32)}
            copy_features(roster, log, lambda _: None, lambda _: nothing)
        roster.settle()
        roster.report_left_out()
        if emptied := {one.split for one in examples} - {one.split for one in roster.examples}:
            logger.warning(
                f"No image is left of: {', '.join(filter(emptied.__contains__, SPLITS))}."
            )
            complete_splits(roster.examples, options.seed)
        roster.keep_copies_together(options.seed)
        roster.report_repeats(log.digests if encoder or ready else {})
        digest = log.finish([member.key for member in roster.members], work.data)
    return _write(roster, options.images, encoder.description if encoder else None, digest, work)


def _layout(options: Options) -> Layout | None:
    if not (options.sources and options.reads_layout):
        return None
    if not options.images:
        options.check_without_photographs(has_scenes=False)
    folders = next(iter(options.features), None), options.box_features
    # Given the folders at once, it insists on every file in them.
    layout = Layout(options.sources.paths[0], *(() if options.skip_broken else folders))
    layout.pooled, layout.boxes = folders
    return layout


def _read_examples(
    options: Options, layout: Layout | None, regions_read: RegionReader, work: Workplace
) -> list[Example]:
    """With their splits. Where the captions bring photographs, this sets `options.images`."""
    sources, seed = options.sources, options.seed
    if not sources:
        from rlcap.data.photo_folder import read_photographs

        if not options.images or not (examples := read_photographs(options.images, seed)):
            raise RlcapError(
                "give a caption file, or --images with a folder that holds photographs"
            )
        return examples
    scenes = next(filter(None, (read_scene_graphs(p, regions_read) for p in sources.paths)), None)
    if scenes and len(sources.paths) > 1:
        raise RlcapError("give one file of scene graphs; VRD's training file brings its test file")
    examples = scenes or (layout.read_examples() if layout else sources.examples())
    examples = sources.split(examples, seed)
    if not options.images and not (scenes or layout):
        unpacked = work.data / "photographs"
        options.images = unpacked if sources.unpack_photographs(unpacked) else sources.photographs()
    if not options.images:
        options.check_without_photographs(bool(scenes))
    add_question_texts(examples, options.questions, sources.reading.encoding)
    return examples


def _annotate(roster: Roster, options: Options, work: Workplace) -> None:
    examples = roster.examples
    if options.entities:
        add_entity_graphs(examples, options.entities)
    if isinstance(options.ocr, Path):
        for example, tokens in zip(examples, read_ocr(options.ocr, examples), strict=True):
            example.ocr = tokens
    elif options.ocr:
        add_recognised_text(roster.members, work.folder)
    if options.predictor or options.detector:
        models = options.predictor, options.detector
        add_predicted_graphs(roster.members, *models, options.hardware, work.folder)


def _write(
    roster: Roster,
    images: Path | None,
    encoder: dict[str, Any] | None,
    features_digest: str,
    work: Workplace,
) -> str:
    photographs = {}
    if images:
        for member in roster.members:
            member.example.image = Path(os.path.relpath(member.photograph, images)).as_posix()
        photographs = place_photographs(images, roster.members[0].photograph_digest, work)
    examples = roster.examples
    graphs, _ = index_graphs(example.graphs for example in examples)
    write_records(work.data, examples, graphs, encoder, photographs, features_digest)
    return _summary(examples, len(graphs))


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


def _path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path).expanduser()
