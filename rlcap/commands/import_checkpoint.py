"""`rlcap import`: another project's checkpoint, as an ordinary run."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rlcap.data.dataset import Dataset
from rlcap.data.store import DataLike, open_data
from rlcap.errors import RlcapError
from rlcap.folders import PathLike, new_folder, require_vacant
from rlcap.modeling.policy import Policy
from rlcap.policies.asg2cap_weights import convert, convert_vocabulary
from rlcap.rewards.specs import parse_reward
from rlcap.text.files import read_json
from rlcap.training.checkpoints import Checkpoint
from rlcap.training.job import Job, target_of
from rlcap.training.outcome import Progress
from rlcap.training.run import Run
from rlcap.training.xe import CrossEntropy

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Imported(CrossEntropy):
    """Stands for training that was done elsewhere, which `resume=` must not begin again."""

    steps: int | None = 0
    checkpoint: str

    def total_steps(self, images: int) -> int:
        raise RlcapError(
            f"this run was imported from {self.checkpoint}, so it has no training to resume; "
            "to fine-tune it, give it as init= instead"
        )


def import_checkpoint(
    checkpoint: PathLike, *, vocabulary: PathLike, data: DataLike, out: PathLike
) -> Path:
    """Write the new run `out` from an asg2cap checkpoint and its word2int.json, and return it.

    `data` must have the features that the checkpoint was trained on.
    """
    source, word_file, folder = (Path(path).expanduser() for path in (checkpoint, vocabulary, out))
    require_vacant(folder)
    word2int = read_json(word_file)
    with _refusing(f"the vocabulary {word_file}"):
        words = convert_vocabulary(word2int)
    with _refusing(f"the checkpoint {source}"):
        policy, settings, max_length = convert(_read_tensors(source), words)
    dataset = policy.examples_of(open_data(data))
    _check_features(policy, dataset, source)

    job = Job(
        data=dataset.source,
        init=None,
        policy={"_target_": target_of(type(policy)), **settings},
        trainer=Imported(checkpoint=str(source.resolve())),
        warm_start=None,
        reward=parse_reward("cider"),
        seed=0,
        device="auto",
        precision="auto",
        max_length=max_length,
        min_count=None,
        validate_every=None,
        checkpoint_every=None,
    )
    progress = Progress(step=0, before={}, best={}, best_step=0, last={})
    with new_folder(folder) as scratch:
        run = Run.create(scratch, job, dataset, words)
        for which in ("best", "last"):
            Checkpoint(policy.state_dict(), asdict(progress)).save(run.checkpoint_path(which))
    described = ", ".join(f"{name}={str(value).lower()}" for name, value in settings.items())
    logger.info(f"Wrote the run {folder}: {len(words.words):,} words, {described}.")
    return folder


@contextmanager
def _refusing(what: str) -> Iterator[None]:
    try:
        yield
    except RlcapError as error:
        raise RlcapError(f"cannot import {what}: {error}") from error


def _read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        with path.open("rb") as file:
            content = torch.load(file, map_location="cpu", weights_only=True)
    except OSError as error:
        raise RlcapError(error.strerror) from error
    except Exception as error:  # Damage raises all kinds, and PyTorch's advice is to load unsafely.
        raise RlcapError(
            "it is not a whole PyTorch file of tensors alone; "
            "other pickled objects can run code and are never opened"
        ) from error
    if not isinstance(content, Mapping):
        raise RlcapError(f"it holds a {type(content).__name__}, not weights by name")
    tensors: dict[str, Tensor] = {}
    for name, value in _flatten(content):
        is_dense = isinstance(value, Tensor) and value.layout == torch.strided and value.is_cpu
        if not (is_dense and value.is_floating_point()):
            raise RlcapError(f"{name} is not a plain tensor of real numbers")
        tensors[name] = value.detach().float()
        if not tensors[name].isfinite().all():
            raise RlcapError(f"{name} is not finite")
    return tensors


def _flatten(content: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    """A checkpoint may hold one state dict for each of its modules."""
    for name, value in content.items():
        if isinstance(value, Mapping):
            yield from ((f"{name}.{inner}", tensor) for inner, tensor in value.items())
        else:
            yield str(name), value


def _check_features(policy: Policy, data: Dataset, source: Path) -> None:
    for kind, width in policy.feature_sizes.items():
        if data.features.sizes[kind] != width:
            raise RlcapError(
                f"the checkpoint {source} takes features of width {width} ({kind}), but those of "
                f"{data.source} have {data.features.sizes[kind]}; prepare the features that it "
                "was trained on, with --features and --box-features"
            )
    if data.encoder:
        logger.warning(
            f"The features of {data.source} come from the encoder {data.encoder['name']}. Their "
            f"widths fit {source}, but unless it was trained on them its captions will be nonsense."
        )
