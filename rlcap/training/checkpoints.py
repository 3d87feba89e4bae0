"""Checkpoints: tensors and JSON in one safetensors file, so that opening one runs nothing."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from rlcap.errors import RlcapError
from rlcap.training.durable import saving
from rlcap.training.outcome import Progress


@dataclass(frozen=True)
class Checkpoint:
    weights: dict[str, Tensor]
    progress: dict[str, Any]
    optimizer: dict[str, Tensor] = field(default_factory=dict)
    learner: dict[str, Tensor] = field(default_factory=dict)

    def save(self, path: Path, model: nn.Module | None = None) -> None:
        """Weights must be finite, but a buffer of `model` may be a mask of minus infinity."""
        buffers = () if model is None else model.named_buffers(remove_duplicate=False)
        masks = {f"weights/{name}" for name, _ in buffers}
        parts = {"weights": self.weights, "optimizer": self.optimizer, "learner": self.learner}
        tensors = {f"{p}/{k}": v.contiguous() for p in parts for k, v in parts[p].items()}
        storages = set()
        for name, tensor in tensors.items():
            if name.startswith("weights") and not _is_sound(tensor, name in masks):
                raise RlcapError(f"{name} is not finite, so {path} was not written")
            if tensor.untyped_storage().data_ptr() in storages:  # safetensors refuses tied weights.
                tensors[name] = tensor.clone()
            storages.add(tensor.untyped_storage().data_ptr())
        with saving(path) as scratch:
            save_file(tensors, scratch, {"progress": json.dumps(self.progress)})

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        parts: dict[str, dict[str, Tensor]] = {"weights": {}, "optimizer": {}, "learner": {}}
        with _opening(path) as file:
            for name in file.keys():  # noqa: SIM118 - It is no mapping.
                part, _, key = name.partition("/")
                parts[part][key] = file.get_tensor(name).clone()
            return cls(progress=_progress(file), **parts)

    def load_into(self, policy: nn.Module, path: Path) -> None:
        """Give `policy` every weight, or refuse."""
        for name, buffer in policy.named_buffers():
            if not buffer.numel() and name in self.weights:  # Its size came from the data.
                buffer.resize_(self.weights[name].shape)
        needed = {name: list(tensor.shape) for name, tensor in policy.state_dict().items()}
        stored = {name: list(tensor.shape) for name, tensor in self.weights.items()}
        for name in sorted(needed.keys() | stored.keys()):
            if needed.get(name) != stored.get(name):
                raise RlcapError(
                    f"the checkpoint {path} does not fit this policy: {name} is "
                    f"{stored.get(name, 'absent')} there and {needed.get(name, 'absent')} here"
                )
        policy.load_state_dict(self.weights)


def read_progress(path: Path) -> Progress:
    """How far the run had come when it saved this. The tensors stay on the disk."""
    with _opening(path) as file:
        return Progress(**_progress(file))


@contextmanager
def _opening(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "pt") as file:
            yield file
    except (OSError, SafetensorError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise RlcapError(f"{path} is not a whole rlcap checkpoint ({error})") from error


def _progress(file: Any) -> dict[str, Any]:
    return dict(json.loads(file.metadata()["progress"]))


def _is_sound(tensor: Tensor, may_mask: bool) -> bool:
    return bool((tensor < math.inf if may_mask else tensor.isfinite()).all())
