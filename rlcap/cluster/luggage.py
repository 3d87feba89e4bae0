"""What a process on any node needs to work on a job: the user's code, and the data."""

import os
import site
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ray import cloudpickle

from rlcap.data.dataset import Dataset
from rlcap.data.store import open_data
from rlcap.errors import RlcapError
from rlcap.loading import is_from_file
from rlcap.rewards.specs import TermSpec


@dataclass
class UserCode:
    """The Python files that are loaded here and not installed, and the places to import from."""

    sources: dict[Path, bytes]
    import_path: list[str]
    folder: Path
    home: str | None
    """To give back to a process that Ray started with a scratch one."""
    _mirror: Path | None = None

    @classmethod
    def collect(cls, home: str | None) -> "UserCode":
        installed = [sys.base_prefix + "/lib", *site.getsitepackages(), site.getusersitepackages()]
        sources = {}
        for name, module in list(sys.modules.items()):
            file = Path(getattr(module, "__dict__", {}).get("__file__") or "")
            is_users = name.partition(".")[0] != "rlcap" and file.suffix == ".py"
            if is_users and not any(map(file.is_relative_to, installed)) and file.is_file():
                sources[file.resolve()] = file.read_bytes()
        return cls(sources, [str(Path(entry).resolve()) for entry in sys.path], Path.cwd(), home)

    def install(self) -> None:
        """Where a node lacks a file, or has another version of it, it gets copies of them all."""
        if self.home:
            os.environ["HOME"] = self.home
        if self.folder.is_dir():
            os.chdir(self.folder)
        if any(not f.is_file() or f.read_bytes() != text for f, text in self.sources.items()):
            self._mirror = Path(tempfile.mkdtemp(prefix="rlcap-code-"))
            for file, text in self.sources.items():
                self._local(file).parent.mkdir(parents=True, exist_ok=True)
                self._local(file).write_bytes(text)
            for folder in {file.parent for file in self.sources if file.parent.is_dir()}:
                for neighbour in folder.iterdir():  # Such as a word list that a reward opens.
                    if not self._local(neighbour).exists():
                        self._local(neighbour).symlink_to(neighbour)
            sys.path[:0] = [str(self._local(Path(entry))) for entry in self.import_path]
        sys.path += [entry for entry in self.import_path if entry not in sys.path]

    def relocate(self, spec: TermSpec) -> TermSpec:
        file, _, name = spec.fn.rpartition(":") if isinstance(spec.fn, str) else ("", "", "")
        is_carried = Path(file) in self.sources
        return replace(spec, fn=f"{self._local(Path(file))}:{name}") if is_carried else spec

    def _local(self, path: Path) -> Path:
        return self._mirror / path.relative_to(path.anchor) if self._mirror else path


@dataclass(frozen=True)
class StoredData:
    """A prepared data set, which each process maps from its own disk."""

    source: str
    fingerprint: str
    per_graph: bool
    per_question: bool

    def __reduce__(self) -> tuple[Any, ...]:
        return _open_here, (self.source, self.fingerprint, self.per_graph, self.per_question)


def _open_here(source: str, fingerprint: str, per_graph: bool, per_question: bool) -> Dataset:
    advice = "every node needs the same data at that path"
    try:
        data = open_data(source)
    except RlcapError as error:
        raise RlcapError(f"on a worker, {error}; {advice}") from error
    if data.fingerprint != fingerprint:
        raise RlcapError(f"a worker has other data in {source}; {advice}")
    return data.per_graph() if per_graph else data.per_question() if per_question else data


def pack(data: Dataset, **things: Any) -> bytes:
    """For `unpack`, once the user's code is installed. Data that is only in memory goes whole."""
    views = bool(data.features.graphs), bool(data.features.questions)
    stored = StoredData(data.source, data.fingerprint, *views)
    for kind in filter(is_from_file, map(type, things.values())):
        cloudpickle.register_pickle_by_value(sys.modules[kind.__module__])
    try:
        things["data"] = stored if data.is_stored else data
        return cloudpickle.dumps({name: cloudpickle.dumps(one) for name, one in things.items()})
    except Exception as error:
        raise RlcapError(
            f"the reward or the policy cannot be sent to workers ({error}); "
            "give a reward as a class or as file.py:name, and each worker builds its own"
        ) from error


def unpack(luggage: bytes, *only: str) -> dict[str, Any]:
    """Everything, or `only` some things: a pretrained policy loads its model as it is unpacked."""
    packed = cloudpickle.loads(luggage)
    return {name: cloudpickle.loads(packed[name]) for name in only or packed}
