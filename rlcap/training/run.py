"""The run folder."""

import inspect
import json
import logging
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import yaml
from filelock import FileLock, Timeout
from torch import nn

from rlcap.data.dataset import Dataset
from rlcap.data.store import DataLike, open_data
from rlcap.data.text_tables import OcrTable
from rlcap.errors import RlcapError
from rlcap.folders import PathLike, replacing, require_vacant
from rlcap.loading import is_from_file
from rlcap.modeling.policy import Policy
from rlcap.modeling.tuned_encoder import TunedEncoder
from rlcap.policies.imp_inputs import Labels
from rlcap.text.copying import CopyVocabulary
from rlcap.text.files import read_json, read_text
from rlcap.text.tokenizer import TOKENIZER
from rlcap.text.vocabulary import Vocabulary, WordVocabulary
from rlcap.training.checkpoints import Checkpoint
from rlcap.training.job import Job, PolicyLike, find_policy, with_defaults

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2  # Format 1 is the same without grids, tuned encoders and pretrained models.
UNSAVED = "<not saved> "


class Run:
    """A folder with a job's config, what is needed to rebuild its policy, and its checkpoints."""

    def __init__(self, folder: PathLike, policy: PolicyLike | None = None) -> None:
        """A run of a user's own policy opens only if the caller names that `policy`."""
        self.folder, self.named_policy = Path(folder).expanduser(), policy
        if not (self.folder / "run.json").is_file():
            problem = "is not a run folder" if self.folder.exists() else "does not exist"
            raise RlcapError(f"the run {folder} {problem}")
        self._manifest = manifest = read_json(self.folder / "run.json")
        try:
            if manifest["format_version"] > FORMAT_VERSION:
                raise RlcapError(f"the run {folder} is from a newer rlcap; upgrade to open it")
            self.config: dict[str, Any] = yaml.safe_load(read_text(self.folder / "config.yaml"))
            words = manifest["vocabulary"]
            kind = CopyVocabulary if manifest.get("copying") else WordVocabulary
            self._words = None if words is None else kind(words)
            self.feature_sizes: dict[str, int] = manifest["feature_sizes"]
            self.encoder: dict[str, Any] | None = manifest["encoder"]
            self.grid_side: int = manifest.get("grid_side", 0)
            self.has_ocr_boxes: bool = manifest.get("ocr_boxes", False)
            self.data_fingerprint: str = manifest["data_fingerprint"]
            self.data: str = self.config["data"]
            self.max_length: int = self.config["max_length"]
            self.policy_settings = dict(self.config["policy"])
            self.policy_target: str = self.policy_settings.pop("_target_")
        except (KeyError, TypeError, ValueError, yaml.YAMLError) as error:
            raise RlcapError(f"the run {folder} is damaged ({error!r})") from error

    @classmethod
    def create(cls, folder: Path, job: Job, data: Dataset, vocabulary: Vocabulary | Labels) -> Self:
        require_vacant(folder)
        config = _plain(job.to_config())
        if UNSAVED in str(config["policy"]):
            raise RlcapError(f"a policy's settings must be plain values, not {config['policy']}")
        # Making this folder claims the run: of two processes, one fails here.
        (folder / "checkpoints").mkdir(parents=True)
        _write_config(folder, config)
        manifest = {
            "format_version": FORMAT_VERSION,
            "tokenizer": TOKENIZER,
            "encoder": data.encoder,
            "feature_sizes": data.features.sizes,
            "grid_side": data.features.grid_side,
            "ocr_boxes": bool(data.features.ocr and data.features.ocr.has_boxes),
            "data_fingerprint": data.fingerprint,
            "copying": isinstance(vocabulary, CopyVocabulary),
            "vocabulary": vocabulary.words if isinstance(vocabulary, WordVocabulary) else None,
        }
        if isinstance(vocabulary, Labels):
            manifest["labels"] = asdict(vocabulary)
        with replacing(folder / "run.json") as scratch:
            scratch.write_text(json.dumps(manifest, indent=1), encoding="utf-8")
        return cls(folder)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        vocabulary = self._words or self.policy_class().own_vocabulary(self._settings())
        if vocabulary is None:
            raise RlcapError(f"the run {self.folder} is damaged (it has no vocabulary)")
        return vocabulary

    @contextmanager
    def writing(self) -> Iterator[None]:
        lock = FileLock(self.folder / ".lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise RlcapError(f"another process is training the run {self.folder}") from None
        try:
            yield
        finally:
            lock.release()

    def record_rewards(self, job: Job) -> None:
        """Keep the source of each of the user's terms, and every later version of it."""
        for name, spec in job.reward.items():
            if (source := spec.source()) is None:
                continue
            path, version = self.folder / "reward_sources" / f"{name}.py", 1
            while path.exists() and read_text(path) != source:
                version += 1
                path = path.with_name(f"{name}.{version}.py")
            if not path.exists():
                if version > 1:
                    logger.warning(f"The source of the reward {name!r} has changed; see {path}.")
                path.parent.mkdir(exist_ok=True)
                path.write_text(source, encoding="utf-8")

    def record_policy(self, kind: type[Policy]) -> None:
        """Keep a copy of the file that a user's policy came from. Nothing ever runs it unasked."""
        if is_from_file(kind):
            shutil.copyfile(inspect.getfile(kind), self.folder / "policy_source.py")

    def checkpoint_path(self, which: str) -> Path:
        if which not in ("best", "last"):
            raise RlcapError(f"a checkpoint is best or last, not {which!r}")
        return self.folder / "checkpoints" / f"{which}.safetensors"

    @property
    def start_path(self) -> Path:
        """The weights that training began with, where a KL penalty needs them."""
        return self.folder / "checkpoints" / "start.safetensors"

    def read_checkpoint(self, which: str) -> Checkpoint:
        path = self.checkpoint_path(which)
        if not path.is_file():
            raise RlcapError(
                f"the run {self.folder} has no {which} checkpoint; if it was interrupted, "
                f"continue it with `rlcap train resume={self.folder}`"
            )
        return Checkpoint.load(path)

    def load_weights(self, policy: nn.Module, which: str) -> Checkpoint:
        checkpoint = self.read_checkpoint(which)
        checkpoint.load_into(policy, self.checkpoint_path(which))
        return checkpoint

    @property
    def predicts_graphs(self) -> bool:
        return "labels" in self._manifest

    @property
    def answers_questions(self) -> bool:
        return "questions" in self.feature_sizes

    def policy_class(self) -> type[Policy]:
        if self.predicts_graphs:
            raise RlcapError(f"{self.folder} predicts scene graphs, not text; see `rlcap graph`")
        target = self.policy_target
        module = "" if ":" in target else target.rpartition(".")[0]
        if self.policy_settings.get("trust_remote_code") and self.named_policy is None:
            raise RlcapError(
                f"the run {self.folder} runs the code of the model "
                f"{self.policy_settings.get('model')!r}; if you trust that, say so with "
                "--policy pretrained, or with policy=pretrained in training"
            )
        if module.startswith("rlcap.policies."):
            return find_policy(target)
        if self.named_policy is not None:
            kind = find_policy(self.named_policy)
            if kind.__name__ != re.split("[.:]", target)[-1]:
                raise RlcapError(f"the run {self.folder} holds a {target}, not a {kind.__name__}")
            return kind
        if module not in sys.modules:  # Importing whatever a stranger's run names would run it.
            raise RlcapError(
                f"the run {self.folder} uses the policy {target}, which is not part of rlcap; "
                "if you trust that code, name it with --policy, or with policy= in training"
            )
        return find_policy(target)

    def new_policy(self) -> Policy:
        """The run's kind of policy, with random weights."""
        policy = self.policy_class()(self.vocabulary, self.feature_sizes, **self._settings())
        if self.tuned_blocks:
            rate = self.config["encoder_rate"]
            policy.image_encoder = TunedEncoder(self.encoder, self.tuned_blocks, rate)
        return policy

    @property
    def reads_grid(self) -> bool:
        return self.policy_class().needs_regions or self.policy_class().reads_text

    @property
    def tuned_blocks(self) -> int:
        return self.config.get("tune_encoder", 0)

    def load_policy(self, which: str = "best") -> Policy:
        policy = self.new_policy()
        self.load_weights(policy, which)
        return policy.eval()

    def open_data(self, data: DataLike = None) -> Dataset:
        """The run's own data, unchanged, or else `data`, whose features must suit the policy."""
        dataset = open_data(self.data if data is None else data)
        if data is None and not self.was_trained_on(dataset):
            raise RlcapError(
                f"the data {dataset.source} has changed since {self.folder} was trained on it; "
                "to use it all the same, name it as the data"
            )
        dataset = self.examples_of(dataset)
        self._check_fits(dataset)
        return dataset

    def examples_of(self, data: Dataset) -> Dataset:
        return self.policy_class().examples_of(data)

    def was_trained_on(self, data: Dataset) -> bool:
        return data.fingerprint == self.data_fingerprint and self._has_its_grid(data)

    def require_its_ocr(self, ocr: OcrTable | None, source: object) -> None:
        """M4C goes by its tokens' boxes or by their order, and is lost with the other."""
        kinds = {None: "no OCR tokens", True: "OCR boxes", False: "OCR tokens without boxes"}
        ours = self.has_ocr_boxes if "ocr" in self.feature_sizes else None
        theirs = ocr.has_boxes if ocr and any(ocr.tokens) else ours if ocr else None
        if ours != theirs:
            raise RlcapError(
                f"{self.folder} was trained on {kinds[ours]}, but {source} has {kinds[theirs]}"
            )

    def note_moved_data(self, source: str) -> None:
        self.data = self.config["data"] = source
        _write_config(self.folder, self.config)

    def _settings(self) -> dict[str, Any]:
        return with_defaults(self.policy_class(), self.policy_settings, "policy")

    def _has_its_grid(self, data: Dataset) -> bool:
        return not self.reads_grid or data.features.grid_side == self.grid_side

    def _used_features(self) -> list[str]:
        policy = self.policy_class()
        unused = {"regions": not self.reads_grid, "ocr": not policy.reads_text}
        return [] if policy.is_pretrained else [k for k in self.feature_sizes if not unused.get(k)]

    def _check_fits(self, data: Dataset) -> None:
        if not (used := self._used_features()):
            return
        if not self.predicts_graphs and self.policy_class().reads_text:
            self.require_its_ocr(data.features.ocr, data.source)
        if not self._has_its_grid(data):
            logger.warning(
                f"{self.folder} was trained with --grid {self.grid_side}, and {data.source} has "
                f"--grid {data.features.grid_side}."
            )
        same_encoder = not self.encoder or not data.encoder or self.encoder == data.encoder
        sizes = data.features.sizes
        same_widths = all(self.feature_sizes[kind] == sizes.get(kind) for kind in used)
        if ("questions" in sizes) != self.answers_questions:
            task = "caption" if "questions" in sizes else "answer questions"
            raise RlcapError(
                f"{self.folder} was trained to {task}, and {data.source} is not for that"
            )
        if not (same_encoder and same_widths):
            ours = _features(self.encoder, self.feature_sizes)
            theirs = _features(data.encoder, data.features.sizes)
            raise RlcapError(
                f"the run {self.folder} was trained on {ours}, but {data.source} has {theirs}"
            )


def _write_config(folder: Path, config: Mapping[str, Any]) -> None:
    with replacing(folder / "config.yaml") as scratch:
        text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
        scratch.write_text(text, encoding="utf-8")


def _plain(value: Any) -> Any:
    """`value` in YAML's own types. Any other object is recorded by the name of its type."""
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    return f"{UNSAVED}{type(value).__name__}"


def _features(encoder: Mapping[str, Any] | None, sizes: Mapping[str, int]) -> str:
    return f"{encoder['name'] if encoder else 'ready-made'} features of width {_widths(sizes)}"


def _widths(sizes: Mapping[str, int]) -> str:
    parts = {
        "pooled": "{}",
        "regions": "{} a region",
        "boxes": "{} a box",
        "ocr": "{} an OCR token",
    }
    return " and ".join(part.format(sizes[kind]) for kind, part in parts.items() if kind in sizes)
