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
from rlcap.errors import RlcapError, name_some, require_range
from rlcap.folders import PathLike, new_folder, require_vacant
from rlcap.modeling.policy import Policy
from rlcap.policies import asg2cap_weights, icp_weights
from rlcap.policies.weight_places import Converted
from rlcap.rewards.specs import parse_reward
from rlcap.text.files import read_json
from rlcap.text.tokenizer import tokenize
from rlcap.text.vocabulary import WordVocabulary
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
    checkpoint: PathLike,
    *,
    vocabulary: PathLike,
    data: DataLike,
    out: PathLike,
    heads: int = 8,
    max_length: int | None = None,
) -> Path:
    """Write the new run `out` from a checkpoint and its JSON vocabulary, and return it.

    The checkpoint is ImageCaptioning.pytorch's Up-Down or transformer, or asg2cap's model, and
    `data` must have the features that it was trained on. It stores neither a transformer's
    number of `heads` nor `max_length`, which by default is that of the original code.
    """
    source, word_file, folder = (Path(path).expanduser() for path in (checkpoint, vocabulary, out))
    require_range("--heads", heads, 1, whole=True)
    require_range("--max-length", 1 if max_length is None else max_length, 1, whole=True)
    require_vacant(folder)
    policy, settings, original_length = _convert(source, word_file, heads)
    words, max_length = policy.vocabulary, max_length or original_length
    assert isinstance(words, WordVocabulary)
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
    logger.info(
        f"Wrote the run {folder}: {type(policy).__name__}, {len(words.words):,} words, "
        f"max_length={max_length}, {described}."
    )
    if "heads" in settings:
        logger.info(f"The checkpoint does not say that it has {heads} heads; --heads changes that.")
    if foreign := [word for word in words.words if tokenize(word) != [word]]:
        logger.info(
            f"References are split into other words than {name_some(foreign)}, so the built-in "
            "n-gram rewards never pay for these. Evaluation reads them as text."
        )
    return folder


def _convert(source: Path, word_file: Path, heads: int) -> Converted:
    checkpoint, vocabulary = f"the checkpoint {source}", f"the vocabulary {word_file}"
    with _refusing(checkpoint):
        theirs = _read_tensors(source)
        is_asg2cap = asg2cap_weights.recognises(theirs)
        if not is_asg2cap and not icp_weights.recognises(theirs):
            raise RlcapError(
                "it is not ImageCaptioning.pytorch's updown or transformer, nor a model of "
                f"asg2cap; its weights are {name_some(list(theirs)) or 'none'}"
            )
    with _refusing(vocabulary):
        document = _read_vocabulary(word_file)
        project = asg2cap_weights if is_asg2cap else icp_weights
        words = project.convert_vocabulary(document)
    with _refusing(checkpoint):
        if is_asg2cap:
            return asg2cap_weights.convert(theirs, words)
        return icp_weights.convert(theirs, words, heads)


@contextmanager
def _refusing(what: str) -> Iterator[None]:
    try:
        yield
    except RlcapError as error:
        raise RlcapError(f"cannot import {what}: {error}") from error


def _read_vocabulary(path: Path) -> Any:
    if path.suffix in (".pkl", ".pickle"):
        raise RlcapError(
            "pickles can run code and are never opened; give the JSON file that the model was "
            "trained with, such as cocotalk.json"
        )
    return read_json(path)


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
        if not (isinstance(value, Tensor) and value.layout == torch.strided and value.is_cpu):
            raise RlcapError(f"{name} is not a plain tensor of real numbers")
        # Whole numbers are refused later, once it is known what kind of model has them.
        value = value.detach().float() if value.is_floating_point() else value
        tensors[name] = value
    if all(name.startswith("module.") for name in tensors):  # Saved from DataParallel.
        return {name.removeprefix("module."): value for name, value in tensors.items()}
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
                f"was trained on, with {'--box-features' if kind == 'boxes' else '--features'}"
            )
    if data.encoder:
        logger.warning(
            f"The features of {data.source} come from the encoder {data.encoder['name']}. Their "
            f"widths fit {source}, but unless it was trained on them its captions will be nonsense."
        )
