"""The prepared data set on disk."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from rlcap.allocator import collection_paused
from rlcap.data.dataset import SIGNS, Dataset
from rlcap.data.example import SPLITS, Example, OcrToken, Question
from rlcap.data.feature_files import NUMPY_DAMAGE
from rlcap.data.features import Features
from rlcap.data.graph_table import GraphEntry, GraphTable
from rlcap.data.photo_folder import open_photographs
from rlcap.data.scenes import SCENES, make_scenes
from rlcap.data.signs import make_signs
from rlcap.data.text_tables import OcrTable
from rlcap.data.unfinished import refuse_unfinished
from rlcap.data.writing import FORMAT_VERSION, GRAPH_FILES, short_digest
from rlcap.errors import RlcapError
from rlcap.folders import PathLike
from rlcap.graphs.asg import Box
from rlcap.text.files import read_json
from rlcap.vision.images import check_image, open_image

_ARRAYS = dict.fromkeys(("pooled", "regions", "boxes", "ocr"), ("f", 2))  # Kind and dimensions.
_ARRAYS |= {"grid": ("f", 4), "region_starts": ("i", 1)}
_DAMAGE = (*NUMPY_DAMAGE, LookupError, AttributeError)

DataLike = Dataset | PathLike | None


def open_data(data: DataLike = None) -> Dataset:
    """Open a folder that `rlcap prepare` wrote, or one of photographs, or else the scenes."""
    if isinstance(data, Dataset):
        return data
    if data is None or data == SCENES:
        return make_scenes()
    if data == SIGNS:
        return make_signs()
    folder = Path(data).expanduser().resolve()
    if not (folder / "manifest.json").is_file():
        refuse_unfinished(folder)
        if folder.is_dir() and (photographs := open_photographs(folder)):
            return photographs
        problem = "is not a prepared data set" if folder.exists() else "does not exist"
        raise RlcapError(f"the data {data} {problem}; `rlcap prepare` makes one")
    with _reading(folder):
        return _read(folder, read_json(folder / "manifest.json"))


def _read(folder: Path, manifest: dict[str, Any]) -> Dataset:
    if manifest["format_version"] > FORMAT_VERSION:
        raise RlcapError(f"the data {folder} was prepared by a newer rlcap; upgrade to open it")
    examples = _read_examples(folder / "examples.jsonl")
    arrays = _map_arrays(folder, manifest["arrays"], len(examples))
    box_features, appearance = arrays.pop("boxes", None), arrays.pop("ocr", None)
    if examples[0].ocr is not None:
        arrays["ocr"] = OcrTable.of([example.ocr or [] for example in examples], appearance)
    images = manifest["images"] and _find_photographs(folder, manifest, examples[0].image)

    def photograph(index: int) -> Image.Image:
        if not images.is_dir():
            raise RlcapError(
                f"the photographs of the data {folder} are no longer in {images}; put them back, "
                f'or write their folder as "images" in {folder / "manifest.json"}'
            )
        return open_image(images / examples[index].image)

    def load(name: str) -> GraphTable:
        with _reading(folder):
            stored = (folder / f"{name}.jsonl").read_bytes()
            if short_digest(stored) != manifest[name]:
                raise RlcapError(f"the graphs of the data {folder} are damaged; prepare it again")
            lines = stored.decode().splitlines()
            return GraphTable(list(map(GraphEntry.from_line, lines)), box_features)

    features = Features(**arrays, photograph=photograph if images else None)
    graphs, scenes = (partial(load, name) if manifest.get(name) else None for name in GRAPH_FILES)
    return Dataset(
        str(folder),
        examples,
        features,
        manifest["encoder"],
        load_graphs=graphs,
        load_scenes=scenes,
        graph_digest="".join(manifest.get(name) or "" for name in GRAPH_FILES),
        features_digest=manifest.get("features", ""),
    )


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        with collection_paused():
            yield
    except _DAMAGE as error:
        cause = f"{type(error).__name__}: {error}"
        raise RlcapError(
            f"the data {folder} is damaged ({cause:.200}); prepare it again"
        ) from error


def _read_examples(path: Path) -> list[Example]:
    examples: list[Example] = []
    with path.open(encoding="utf-8-sig") as file:
        # A call for each line takes twice as long, and one for all holds the file three times over.
        while lines := file.readlines(1 << 18):
            records = json.loads(f"[{','.join(filter(str.strip, lines))}]")
            examples += [Example(**record) for record in records]
    for example in examples:
        if example.questions:
            example.questions = [Question(*parts) for parts in example.questions]
        if example.ocr:
            example.ocr = [OcrToken(word, box and _as_box(box)) for word, box in example.ocr]
    kinds = {(type(one.image), type(one.captions), type(one.columns)) for one in examples}
    texts = set(map(type, chain.from_iterable(one.captions for one in examples)))
    if kinds != {(str, list, dict)} or texts - {str} or {e.split for e in examples} - {*SPLITS}:
        raise ValueError(f"{path.name} holds no examples, or something else")
    return examples


def _as_box(edges: Sequence[float]) -> Box:
    left, top, right, bottom = edges
    return left, top, right, bottom


def _map_arrays(folder: Path, names: Sequence[str], images: int) -> dict[str, Any]:
    arrays = {}
    for name in names:
        kind = _ARRAYS[name]
        try:
            array = arrays[name] = np.lib.format.open_memmap(folder / f"{name}.npy", "r")
        except _DAMAGE as error:
            raise ValueError(f"{name}.npy is missing, cut short or no plain array") from error
        rows = {"pooled": images, "grid": images, "region_starts": images + 1}.get(name, len(array))
        if (array.dtype.kind, array.ndim) != kind or len(array) != rows:
            raise ValueError(f"{images} examples, but {name}.npy is {array.dtype} {array.shape}")
    if "regions" in arrays:
        starts = arrays["region_starts"]
        if starts[0] or starts[-1] != len(arrays["regions"]) or (np.diff(starts) < 1).any():
            raise ValueError("region_starts.npy does not fit regions.npy")
    return arrays


def _find_photographs(folder: Path, manifest: dict[str, Any], first: str) -> Path:
    """Where they were beside the data set, if its first one is still there; else their own path."""
    beside = folder / manifest.get("images_from_here", manifest["images"])
    with suppress(RlcapError):
        if check_image(beside / first, decode=False) == manifest.get("first_photograph"):
            return beside.resolve()
    return folder / manifest["images"]
