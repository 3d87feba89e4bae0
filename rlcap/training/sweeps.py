"""Finding the runs in a folder, such as Hydra's `--multirun` writes, and telling them apart."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from rlcap.errors import RlcapError
from rlcap.training.run import Run
from rlcap.training.run_files import MANIFEST, read_yaml

SWEEP_NOTE = "multirun.yaml"
_MOST_CHOICES = 100_000  # A note can name a range of any length.

Settings = dict[str, str]


def is_job(folder: Path) -> bool:
    """Whether Hydra made this folder. That of a job that failed at once is empty."""
    return folder.name.isdecimal() and folder.is_dir() and (folder.parent / SWEEP_NOTE).is_file()


def runs_in(folder: Path) -> list[Path]:
    """The runs and jobs directly in a folder that is not itself a run, numbers first."""
    if _is_run(folder) or not folder.is_dir():
        return []
    found = [path for path in folder.iterdir() if _is_run(path) or is_job(path)]
    numbered = sorted((p for p in found if p.name.isdecimal()), key=lambda p: int(p.name))
    return numbered + sorted(set(found) - set(numbered))


def label_runs(runs: Sequence[Run]) -> list[str]:
    """Each folder's name, and after a mere number the settings that set the run apart."""
    folders = [run.folder.resolve() for run in runs]
    numbered = {f: run for f, run in zip(folders, runs, strict=True) if f.name.isdecimal()}
    differing = _differences({folder: run.config for folder, run in numbered.items()})
    settings = {folder: _swept(folder) or differing[folder] for folder in numbered}
    return [
        " ".join([_unique_tail(f, folders), *map("=".join, settings.get(f, {}).items())])
        for f in folders
    ]


def _is_run(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()


def _unique_tail(folder: Path, folders: Sequence[Path]) -> str:
    others, length = set(folders) - {folder}, 1
    while any(other.parts[-length:] == folder.parts[-length:] for other in others):
        length += 1
    return Path(*folder.parts[-length:]).as_posix()


def _swept(job: Path) -> Settings:
    """A job's swept keys, with the values as typed: a config keeps no name such as `spider`.

    It is empty unless the note fixes the order of the jobs.
    """
    try:
        # OmegaConf would resolve the note's interpolations.
        note = read_yaml(job.parent / SWEEP_NOTE)["hydra"]
        sweeper, typed = note["sweeper"], note["overrides"]["task"]
        if not sweeper["_target_"].endswith(".BasicSweeper") or "shuffle(" in str(typed):
            return {}
        typed = [f"{key}={values}" for key, values in (sweeper["params"] or {}).items()] + typed
        overrides = {
            o.get_key_element(): o for o in OverridesParser.create().parse_overrides(typed)
        }
        chosen, rest = [], int(job.name)
        for key, override in reversed(overrides.items()):  # The last key varies fastest.
            if override.is_sweep_override():
                values = list(islice(override.sweep_string_iterator(), _MOST_CHOICES))
                rest, at = divmod(rest, len(values))
                chosen.append((key.lstrip("+"), values[at].strip("'\"")))
        return {} if rest else dict(reversed(chosen))
    except (RlcapError, HydraException, LookupError, TypeError, AttributeError, ArithmeticError):
        return {}


def _differences(configs: Mapping[Path, Mapping[str, Any]]) -> dict[Path, Settings]:
    """The settings that vary, less those that follow from another trainer, policy or reward."""
    flat = {folder: dict(_flatten(config)) for folder, config in configs.items()}
    keys = {key for settings in flat.values() for key in settings}
    varied = {key for key in keys if len({settings.get(key) for settings in flat.values()}) > 1}
    varied = {key for key in varied if not any(key.startswith(f"{group}.") for group in varied)}
    if "trainer" in varied:
        varied.discard("warm_start")
    return {folder: {k: v for k, v in flat[folder].items() if k in varied} for folder in flat}


def _flatten(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Dotted keys. A group's own value is its class, or else the names in it."""
    for key, value in config.items():
        if isinstance(value, Mapping):
            kind = str(value.get("_target_", "")).rpartition(".")[2]
            yield f"{prefix}{key}", kind or "+".join(map(str, value))
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", str(value)
