"""Writing a prepared data set's records and manifest. `store` reads them."""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rlcap.data.example import Example
from rlcap.data.graph_table import GraphEntry
from rlcap.data.unfinished import Workplace
from rlcap.text.tokenizer import TOKENIZER

FORMAT_VERSION = 4  # Each format has added to the last, so one reader opens them all.
GRAPH_FILES = ("graphs", "scenes")
_RECORD_KEYS = ("image", "image_id", "captions", "split", "columns")


def place_photographs(images: Path, first_digest: str, work: Workplace) -> dict[str, str]:
    """What `write_records` notes of the photographs, so that they are found after a move."""
    images = images.resolve()
    if images.is_relative_to(work.data):
        return {"images": images.relative_to(work.data).as_posix()}
    from_here = os.path.relpath(images, work.out)
    return {"images": str(images), "images_from_here": from_here, "first_photograph": first_digest}


def write_records(
    folder: Path,
    examples: Sequence[Example],
    graphs: Sequence[GraphEntry],
    encoder: dict[str, Any] | None,
    photographs: dict[str, str],
    features_digest: str,
) -> None:
    """Complete a folder that already holds its arrays."""
    with (folder / "examples.jsonl").open("w", encoding="utf-8") as file:
        for example in examples:
            keys = [*_RECORD_KEYS, *["questions"] * bool(example.questions)]
            keys += ["ocr"] * (example.ocr is not None)
            file.write(json.dumps({key: getattr(example, key) for key in keys}) + "\n")
    scenes = [GraphEntry(n, -1, one.scene, ()) for n, one in enumerate(examples) if one.scene]
    digests = dict.fromkeys(GRAPH_FILES)
    for name, entries in zip(GRAPH_FILES, (graphs, scenes), strict=True):
        if entries:
            stored = "".join(entry.to_line() for entry in entries).encode()
            (folder / f"{name}.jsonl").write_bytes(stored)
            digests[name] = short_digest(stored)
    manifest = {
        "format_version": FORMAT_VERSION,
        "tokenizer": TOKENIZER,
        "encoder": encoder,
        "images": None,
        **photographs,
        "features": features_digest,
        **digests,
        "arrays": sorted(path.stem for path in folder.glob("*.npy")),
    }
    (folder / "manifest.json").write_text(json.dumps(manifest, indent=2), encoding="utf-8")


def short_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
