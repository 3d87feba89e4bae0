"""A run's two text files. They may be a stranger's, so reading one is quick whatever it holds."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from rlcap.errors import RlcapError
from rlcap.limits import NESTING
from rlcap.text.files import read_json, read_text
from rlcap.training.durable import save_text

FORMAT_VERSION = 2  # Format 1 is the same without grids, tuned encoders and pretrained models.
CONFIG, MANIFEST = "config.yaml", "run.json"
UNSAVED = "<not saved> "

# A shape is a type, a list of one shape, or a dict of shapes in which ... stands for every key.
# Keys that some format lacks, or that may be null, end in "?".
_TRAINER = {"_target_": str, "steps?": int, "patience?": int}
_CONFIG_SHAPE = {
    "data": str,
    "init?": str,
    "policy": {"_target_": str},
    "trainer": _TRAINER,
    "warm_start?": _TRAINER,
    "reward": {...: {"fn?": str}},
    "seed": int,
    "device": str,
    "precision": str,
    "max_length": int,
    "min_count?": int,
    "tune_encoder?": int,
    "encoder_rate?": int | float,
    "ray?": dict,
}
_MANIFEST_SHAPE = {
    "encoder?": {"name": str, "preprocessing?": dict},
    "feature_sizes": {...: int},
    "grid_side?": int,
    "data_fingerprint": str,
    "vocabulary?": [str],
    "labels?": {"classes": [str], "predicates": [str]},
}


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    manifest = read_json(path)
    _require_shape(manifest, {"format_version": int}, path)
    if manifest["format_version"] > FORMAT_VERSION:
        raise RlcapError(f"the run {folder} is from a newer rlcap; upgrade to open it")
    _require_shape(manifest, _MANIFEST_SHAPE, path)
    _require_shape(manifest, {"feature_sizes": {"pooled": int}}, path)
    return manifest


def read_config(folder: Path) -> dict[str, Any]:
    config = read_yaml(folder / CONFIG)
    _require_shape(config, _CONFIG_SHAPE, folder / CONFIG)
    return config


def read_yaml(path: Path) -> Any:
    """Plain values only. rlcap writes no aliases, and a few of them can stand for gigabytes."""
    if not path.is_file():
        raise damaged(path, "there is no such file")
    text, depth = read_text(path), 0
    try:
        for event in yaml.parse(text, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            line = f"line {event.start_mark.line + 1}"
            if isinstance(event, yaml.AliasEvent):
                raise damaged(path, f"{line} has an alias")
            if depth > NESTING:
                raise damaged(path, f"{line} is nested more than {NESTING} deep")
        return yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        raise damaged(path, " ".join(str(error).split())) from error


def write_manifest(folder: Path, entries: Mapping[str, Any]) -> None:
    manifest = {"format_version": FORMAT_VERSION, **entries}
    save_text(folder / MANIFEST, json.dumps(manifest, indent=1))


def write_config(folder: Path, config: Mapping[str, Any]) -> None:
    save_text(folder / CONFIG, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))


def plain(value: Any) -> Any:
    """`value` in YAML's own types. Any other object is recorded by the name of its type."""
    if isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    return f"{UNSAVED}{type(value).__name__}"


def damaged(path: Path, problem: object) -> RlcapError:
    return RlcapError(f"{path} is damaged ({problem}); mend it, or copy the run again")


def _require_shape(value: Any, shape: Any, path: Path, place: str = "") -> None:
    kind: Any = type(shape) if isinstance(shape, dict | list) else shape
    if not isinstance(value, kind):
        problem = "is missing" if value is None else f"cannot be of type {type(value).__name__}"
        raise damaged(path, f"{place[1:] or 'its content'} {problem}")
    if isinstance(shape, list):
        for item in value:
            _require_shape(item, shape[0], path, f"{place}[]")
    elif isinstance(shape, dict) and ... in shape:
        for key, item in value.items():
            _require_shape(item, shape[...], path, f"{place}[{key!r}]")
    elif isinstance(shape, dict):
        for marked, part in shape.items():
            key = marked.removesuffix("?")
            if key == marked or value.get(key) is not None:
                _require_shape(value.get(key), part, path, f"{place}.{key}")
