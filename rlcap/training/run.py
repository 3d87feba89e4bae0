"""The run folder."""

import hashlib
import inspect
import logging
import re
import sys
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from torch import nn

from rlcap.data.dataset import Dataset
from rlcap.data.store import DataLike, open_data
from rlcap.data.text_tables import OcrTable
from rlcap.errors import RlcapError
from rlcap.folders import PathLike
from rlcap.loading import is_from_file
from rlcap.modeling.policy import Policy
from rlcap.modeling.tuned_encoder import TunedEncoder
from rlcap.policies.imp_inputs import Labels
from rlcap.text.copying import CopyVocabulary
from rlcap.text.files import read_text
from rlcap.text.tokenizer import TOKENIZER
from rlcap.text.vocabulary import Vocabulary, WordVocabulary
from rlcap.training import run_files, trust
from rlcap.training.checkpoints import Checkpoint
from rlcap.training.data_traits import DataTraits
from rlcap.training.durable import make_folder, save_text, saving, writing_to
from rlcap.training.job import Job, PolicyLike, find_policy, with_defaults
from rlcap.training.locking import locked, never_began, require_unclaimed, resume_command
from rlcap.training.moved import is_there, likely_places
from rlcap.training.run_files import CONFIG, MANIFEST, UNSAVED, damaged

logger = logging.getLogger(__name__)

WARM_START = "warm_start"


class Run:
    """A folder with a job's config, what is needed to rebuild its policy, and its checkpoints."""

    def __init__(self, folder: PathLike, policy: PolicyLike | None = None) -> None:
        """A run of a user's own policy opens only if the caller names that `policy`."""
        self.folder, self.named_policy = Path(folder).expanduser(), policy
        if not (self.folder / MANIFEST).is_file():
            problem = "is not a run folder" if self.folder.exists() else "does not exist"
            if never_began(self.folder):
                problem = "stopped before it began; give the command that started it again"
            raise RlcapError(f"the run {folder} {problem}")
        self._manifest = manifest = run_files.read_manifest(self.folder)
        self.config = run_files.read_config(self.folder)
        self.data_traits = traits = DataTraits.read(manifest)
        self.feature_sizes, self.encoder = traits.feature_sizes, traits.encoder
        self.grid_side, self.has_ocr_boxes = traits.grid_side, traits.ocr_boxes
        self.data_fingerprint = traits.data_fingerprint
        self.data: str = self.config["data"]
        self.max_length: int = self.config["max_length"]
        self.policy_settings = dict(self.config["policy"])
        self.policy_target: str = self.policy_settings.pop("_target_")
        kind = CopyVocabulary if manifest.get("copying") else WordVocabulary
        # A policy that brings its own vocabulary has none here.
        self.words = None if manifest.get("vocabulary") is None else kind(manifest["vocabulary"])
        # Readers take a trainer of this name for ours, though a file could have it too.
        trainer = self.config["trainer"]["_target_"]
        if trainer.startswith("rlcap.") and not trust.is_own_class(trainer):
            raise damaged(self.folder / CONFIG, f"rlcap has no trainer {trainer!r}")

    @classmethod
    def create(cls, folder: Path, job: Job, data: Dataset, vocabulary: Vocabulary | Labels) -> Self:
        config = run_files.plain(job.to_config())
        if UNSAVED in str(config["policy"]):
            raise RlcapError(f"a policy's settings must be plain values, not {config['policy']}")
        manifest = {
            "id": uuid.uuid4().hex,
            "tokenizer": TOKENIZER,
            **asdict(DataTraits.of(data)),
            "init_digest": job.init and _best_digest(Path(job.init)),
            "copying": isinstance(vocabulary, CopyVocabulary),
            "vocabulary": vocabulary.words if isinstance(vocabulary, WordVocabulary) else None,
        }
        if isinstance(vocabulary, Labels):
            manifest["labels"] = asdict(vocabulary)
        require_unclaimed(folder)
        with writing_to(folder):
            make_folder(folder)
        with locked(folder):
            require_unclaimed(folder)  # Another process may have been quicker.
            trust.allow(folder, manifest["id"], config)
            run_files.write_config(folder, config)
            run_files.write_manifest(folder, manifest)  # This makes the folder a run.
        return cls(folder)

    @property
    def identity(self) -> str:
        """The same wherever the run is moved."""
        return str(self._manifest.get("id") or self.data_fingerprint)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        vocabulary = self.words or self.policy_class().own_vocabulary(self._settings())
        if vocabulary is None:
            raise damaged(self.folder / MANIFEST, "it has no vocabulary")
        return vocabulary

    def writing(self) -> AbstractContextManager[None]:
        """All that changes the folder happens inside this."""
        return locked(self.folder)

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
                save_text(path, source)

    def record_policy(self, kind: type[Policy]) -> None:
        """Keep a copy of the file that a user's policy came from. Nothing ever runs it unasked."""
        if is_from_file(kind) and not (copy := self.folder / "policy_source.py").exists():
            with saving(copy) as scratch:
                scratch.write_bytes(Path(inspect.getfile(kind)).read_bytes())

    def record_places(self, job: Job) -> None:
        """Keep where the data and the `init` run are now."""
        if (job.data, job.init) != (self.data, self.config.get("init")):
            self.config.update(data=job.data, init=job.init)
            self.data = job.data
            run_files.write_config(self.folder, self.config)

    @property
    def has_saved(self) -> bool:
        return self.checkpoint_path("last").exists()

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
                f"continue it with `{resume_command(self.folder)}`"
            )
        return Checkpoint.load(path)

    def load_weights(self, policy: nn.Module, which: str) -> Checkpoint:
        checkpoint = self.read_checkpoint(which)
        checkpoint.load_into(policy, self.checkpoint_path(which))
        return checkpoint

    @property
    def predicts_graphs(self) -> bool:
        return bool(self._manifest.get("labels"))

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
        if trust.is_own_class(target):
            return find_policy(target)
        if self.named_policy is not None:
            kind = find_policy(self.named_policy)
            if kind.__name__ != re.split("[.:]", target)[-1]:
                raise RlcapError(f"the run {self.folder} holds a {target}, not a {kind.__name__}")
            return kind
        # Importing whatever a stranger's run names would run it, and so can a module's __getattr__.
        if target.rpartition(".")[2] not in getattr(sys.modules.get(module), "__dict__", {}):
            raise RlcapError(
                f"the run {self.folder} uses the policy {target}, which is not part of rlcap; "
                "if you trust that code, name it with --policy, or with policy= in training"
            )
        return find_policy(target)

    def new_policy(self) -> Policy:
        """The run's kind of policy, with random weights."""
        policy = self.policy_class()(self.vocabulary, self.feature_sizes, **self._settings())
        if self.tuned_blocks:
            policy.image_encoder = TunedEncoder(self.encoder, self.tuned_blocks, self.encoder_rate)
        return policy

    @property
    def reads_grid(self) -> bool:
        return self.policy_class().needs_regions or self.policy_class().reads_text

    @property
    def tuned_blocks(self) -> int:
        return self.config.get("tune_encoder") or 0

    @property
    def encoder_rate(self) -> float:
        return self.config.get("encoder_rate", Job.encoder_rate)

    @property
    def has_reward_from_python(self) -> bool:
        """Whether a term is an object that the config could not name."""
        return any(not t.get("fn") or UNSAVED in str(t) for t in self.config["reward"].values())

    def load_policy(self, which: str = "best") -> Policy:
        policy = self.new_policy()
        self.load_weights(policy, which)
        return policy.eval()

    def open_data(self, data: DataLike = None) -> Dataset:
        """The run's own data, unchanged, or else `data`, whose features must suit the policy."""
        dataset = self.find_data() if data is None else open_data(data)
        if data is None and not self.was_trained_on(dataset):
            raise RlcapError(
                f"the data {dataset.source} has changed since {self.folder} was trained on it; "
                "to use it all the same, name it with --data, or with data= in training"
            )
        dataset = self.examples_of(dataset)
        self._check_fits(dataset)
        return dataset

    def find_data(self) -> Dataset:
        """The run's data, wherever it has gone, or else whatever now lies in its place."""
        in_its_place: Dataset | Exception
        try:
            if self.was_trained_on(in_its_place := open_data(self.data)):
                return in_its_place
        except (RlcapError, OSError, ValueError) as error:
            in_its_place = error
        for place in self._other_data_places():
            with suppress(RlcapError, OSError):
                if self.was_trained_on(dataset := open_data(place)):
                    logger.info(f"The data of {self.folder} is now {dataset.source}.")
                    return dataset
        if isinstance(in_its_place, Dataset):
            return in_its_place
        if is_there(self.data):
            raise in_its_place
        raise RlcapError(
            f"{self.folder} was trained on the data {self.data}, which does not exist; if it has "
            "moved, give its new place with --data, or with data= in training"
        )

    def find_init(self, given: PathLike | None) -> str:
        """The run whose best weights this one starts from, until it has saved its own."""
        recorded, digest = self.config["init"], self._manifest.get("init_digest")
        places = [Path(given or recorded).expanduser()]
        if digest and not given:
            places += likely_places(recorded, self.folder, MANIFEST)
        for place in places:
            if (found := _best_digest(place)) and digest in (None, found):
                return str(place.resolve())
        raise RlcapError(
            f"{self.folder} has saved nothing yet, and the weights that it starts from are not "
            f"the best of {places[0]}; if that run has moved, add init=ITS_NEW_PLACE, and "
            "otherwise start a new run"
        )

    def examples_of(self, data: Dataset) -> Dataset:
        return self.policy_class().examples_of(data)

    def was_trained_on(self, data: Dataset) -> bool:
        return self.data_traits.describe(data) and self._has_its_grid(data)

    def require_its_ocr(self, ocr: OcrTable | None, source: object) -> None:
        self.data_traits.require_same_ocr(ocr, source, self.folder)

    def _other_data_places(self) -> Iterator[PathLike]:
        recorded = [self.data]
        if (folder := self.folder.resolve()).name == WARM_START:
            with suppress(RlcapError):  # The run around it may have been told of a move.
                recorded.append(Run(folder.parent).data)
        yield from recorded[1:]
        mark = "manifest.json" if self.data_traits.data_is_prepared else None
        for place in recorded:
            yield from likely_places(place, folder, mark)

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
        self.data_traits.require_same_features(data, used, self.folder)


def _best_digest(run: Path) -> str | None:
    if not is_there(path := run / "checkpoints" / "best.safetensors") or not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
