"""The prepared data set on disk."""

import hashlib
import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from rlcap.data.dataset import SIGNS, Dataset
from rlcap.data.example import Example, OcrToken, Question
from rlcap.data.features import Features
from rlcap.data.graph_table import GraphEntry, GraphTable
from rlcap.data.photo_folder import open_photographs
from rlcap.data.scenes import SCENES, make_scenes
from rlcap.data.signs import make_signs
from rlcap.data.text_tables import OcrTable
from rlcap.errors import RlcapError
from rlcap.folders import PathLike
from rlcap.text.files import numbered_lines, parse_json, read_json, read_text
from rlcap.text.tokenizer import TOKENIZER
from rlcap.vision.images import open_image

FORMAT_VERSION = 3  # Format 2 is the same without grids and text, and 1 without graphs too.
_GRAPH_FILES = ("graphs", "scenes")
_RECORD_KEYS = ("image", "image_id", "captions", "split", "columns")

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
        if folder.is_dir() and (photographs := open_photographs(folder)):
            return photographs
        problem = "is not a prepared data set" if folder.exists() else "does not exist"
        raise RlcapError(f"the data {data} {problem}; `rlcap prepare` makes one")
    try:
        return _read(folder, read_json(folder / "manifest.json"))
    except (OSError, ValueError, EOFError, KeyError, TypeError) as error:
        raise RlcapError(f"the data {data} is damaged ({error!r}); prepare it again") from error


def _read(folder: Path, manifest: dict[str, Any]) -> Dataset:
    if manifest["format_version"] > FORMAT_VERSION:
        raise RlcapError(f"the data {folder} was prepared by a newer rlcap; upgrade to open it")
    path = folder / "examples.jsonl"
    examples = [_example(parse_json(line, path, n)) for n, line in numbered_lines(read_text(path))]
    arrays = {name: np.load(folder / f"{name}.npy", mmap_mode="r") for name in manifest["arrays"]}
    box_features, appearance = arrays.pop("boxes", None), arrays.pop("ocr", None)
    if any(example.ocr is not None for example in examples[:1]):
        arrays["ocr"] = OcrTable.of([example.ocr or [] for example in examples], appearance)
    for name in arrays.keys() & {"pooled", "grid"}:
        if len(arrays[name]) != len(examples):
            raise ValueError(f"{len(examples)} examples, but features for {len(arrays[name])}")

    def photograph(index: int) -> Image.Image:
        return open_image(Path(manifest["images"]) / examples[index].image)

    def load(name: str) -> GraphTable:
        stored = (folder / f"{name}.jsonl").read_bytes()
        if _digest(stored) != manifest[name]:
            raise RlcapError(f"the graphs of the data {folder} are damaged; prepare it again")
        lines = stored.decode().splitlines()
        return GraphTable(list(map(GraphEntry.from_line, lines)), box_features)

    features = Features(**arrays, photograph=photograph if manifest["images"] else None)
    graphs, scenes = (partial(load, name) if manifest.get(name) else None for name in _GRAPH_FILES)
    digest = "".join(manifest.get(name) or "" for name in _GRAPH_FILES)
    return Dataset(str(folder), examples, features, manifest["encoder"], graphs, digest, scenes)


def _example(record: dict[str, Any]) -> Example:
    example = Example(**record)
    example.questions = [Question(*parts) for parts in example.questions]
    example.ocr = example.ocr and [OcrToken(w, box and tuple(box)) for w, box in record["ocr"]]
    return example


def new_array(folder: Path, name: str, *shape: int, dtype: Any = np.float32) -> np.ndarray:
    """A memory-mapped array that `open_data` finds as `boxes`, `ocr` or a field of `Features`."""
    return np.lib.format.open_memmap(folder / f"{name}.npy", "w+", dtype, shape)


def write_records(
    folder: Path,
    examples: Sequence[Example],
    graphs: Sequence[GraphEntry],
    encoder: dict[str, Any] | None,
    images: Path | None,
) -> None:
    """Complete a folder that already holds its arrays."""
    with (folder / "examples.jsonl").open("w", encoding="utf-8") as file:
        for example in examples:
            keys = [*_RECORD_KEYS, *["questions"] * bool(example.questions)]
            keys += ["ocr"] * (example.ocr is not None)
            file.write(json.dumps({key: getattr(example, key) for key in keys}) + "\n")
    scenes = [GraphEntry(n, -1, one.scene, ()) for n, one in enumerate(examples) if one.scene]
    digests = dict.fromkeys(_GRAPH_FILES)
    for name, entries in zip(_GRAPH_FILES, (graphs, scenes), strict=True):
        if entries:
            stored = "".join(entry.to_line() for entry in entries).encode()
            (folder / f"{name}.jsonl").write_bytes(stored)
            digests[name] = _digest(stored)
    manifest = {
        "format_version": FORMAT_VERSION,
        "tokenizer": TOKENIZER,
        "encoder": encoder,
        "images": images and str(images.resolve()),
        **digests,
        "arrays": sorted(path.stem for path in folder.glob("*.npy")),
    }
    (folder / "manifest.json").write_text(json.dumps(manifest, indent=2), encoding="utf-8")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
