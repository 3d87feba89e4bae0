"""Whether a run may be resumed, which does whatever its config says.

A run of rlcap's own parts always may. Any other needs a record, outside its folder where its maker
cannot reach, that this user started or allowed it.
"""

import hashlib
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from rlcap.errors import RlcapError, name_some
from rlcap.loading import list_presets, read_preset
from rlcap.training.locking import resume_command

logger = logging.getLogger(__name__)

# One module and one name in it: nothing that the module imports can be reached, nor any file.
_OWN_CLASS = re.compile(r"rlcap\.(?:policies|training|commands)\.[a-z]\w*\.[A-Z]\w*")
_JUDGE = "rlcap.rewards.judge.Judge"
_WRITTEN = ("checkpoints", "reward_sources", "warm_start", ".lock", "events.out.tfevents.*")


def is_own_class(target: str) -> bool:
    return bool(_OWN_CLASS.fullmatch(target))


def allow(folder: Path, identity: str, config: Mapping[str, Any]) -> None:
    """Record that this user stands by the run's config as it is now."""
    if not (risks := dict(_risks(folder, config))):
        return
    try:
        (record := _record(identity, risks)).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        record.touch()
    except (OSError, RuntimeError) as error:  # The second is for a user with no home.
        logger.warning(f"Resuming {folder} will need trust=true: {error}")


def require_allowed(
    folder: Path, identity: str, config: Mapping[str, Any], replaced: Iterable[str]
) -> None:
    """`replaced` are the keys of the config for which the caller brings values of its own."""
    remaining = dict(_risks(folder, {**config, **{key: {} for key in replaced}}))
    if remaining and not _is_recorded(identity, dict(_risks(folder, config))):
        raise RlcapError(
            f"resuming {folder} would {name_some(list(remaining), 10)}, and "
            "there is no record that you started it so; if you trust that, run "
            f"`{resume_command(folder)} trust=true`"
        )


def _risks(folder: Path, config: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """What resuming would do beyond rlcap's own work in the folder, and the settings behind it."""
    for key in ("policy", "trainer", "warm_start"):
        if part := config.get(key):
            if not is_own_class(part["_target_"]):
                yield f"run the {key} {part['_target_']!r}", part
            yield from _remote_code(key, part)
    for name, term in config["reward"].items():
        if term.get("fn") == _JUDGE:
            key = f" and the secret in {term['key_variable']!r}" if term.get("key_variable") else ""
            yield f"send your data{key} to {term.get('url')!r} for the reward {name!r}", term
        elif term.get("fn") and term["fn"] not in _own_terms():
            yield f"run {term['fn']!r} as the reward {name!r}", term
        yield from _remote_code(f"reward {name!r}", term)
    if address := (config.get("ray") or {}).get("address"):
        yield f"join the Ray cluster at {address!r}", None
    for place in (folder, folder / "warm_start"):
        for path in sorted(path for pattern in _WRITTEN for path in place.glob(pattern)):
            if path.is_symlink():
                link = path.relative_to(folder)
                yield f"write through the link {str(link)!r} to {str(path.readlink())!r}", None


def _remote_code(user: str, settings: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    if settings.get("trust_remote_code"):
        yield f"run the code of the model {settings.get('model')!r} for the {user}", settings


@cache
def _own_terms() -> set[str]:
    """Those of the presets. Other names in rlcap.rewards can be made to load anything."""
    presets = (read_preset("reward", name) for name in list_presets("reward"))
    return {term["fn"] for preset in presets for term in preset.values()}


def _is_recorded(identity: str, risks: Mapping[str, Any]) -> bool:
    try:
        return _record(identity, risks).is_file()
    except (OSError, RuntimeError):
        return False


def _record(identity: str, risks: Mapping[str, Any]) -> Path:
    digest = hashlib.sha256(ascii((identity, risks)).encode()).hexdigest()
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    state = state if state.is_absolute() else Path.home() / ".local" / "state"
    return state / "rlcap" / "trusted" / digest
