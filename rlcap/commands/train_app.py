"""The Hydra app around `train`. Its config goes no further down than this file."""

import argparse
import logging
import os
import re
import signal
import sys
from importlib.resources import files
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlcap.errors import RlcapError
from rlcap.folders import require_vacant
from rlcap.loading import list_presets, read_preset
from rlcap.text.files import read_text
from rlcap.training.interrupts import Terminated, prompt_interrupts

logger = logging.getLogger(__name__)

_PATH_OVERRIDE = re.compile(
    r"(\+{0,2}(?:data|out|init|resume|policy\.(?:model|prompt)|reward\.[\w-]+\.(?:fn|rubric)))=(.*)",
    re.S,
)
_OWN_POLICY = re.compile(r"policy=['\"]?(.+[.:]\w+)['\"]?", re.S)
_SECRET = re.compile(r"\+*reward\.judge\.(?:(?:api_?)?(?:key|token)=|url=.*[@?#])", re.I)
_MAY_CHANGE_ON_RESUME = ("data", "init", "trust", "device", "precision", "workers")


def run_app(arguments: list[str]) -> None:
    _refuse_shadowed_configs(arguments)
    _refuse_secrets(arguments)
    sweeping = bool({"-m", "--multirun"} & set(arguments))
    arguments = [_protect_path(argument, sweeping) for argument in _open_policy(arguments)]
    # This is a word on one resume, and no part of any config.
    arguments = [f"+{one}" if one.startswith("trust=") else one for one in arguments]
    refusals: list[RlcapError] = []

    @hydra.main("pkg://rlcap.configs", "train", version_base="1.3")
    def app(config: DictConfig) -> None:
        try:
            _run_job(config)
        except RlcapError as error:
            if sweeping:  # Hydra then says which job it was.
                raise
            refusals.append(error)

    with (
        patch.object(sys, "argv", ["rlcap train", *arguments]),
        patch.dict(os.environ, HYDRA_FULL_ERROR="1"),  # Errors reach us, to be printed briefly.
        # Python 3.14 checks help texts, and one of Hydra's is not a string.
        patch.object(argparse.ArgumentParser, "_check_help", lambda *_: None, create=True),
        prompt_interrupts(),
    ):
        try:
            app()
        except Terminated:
            sys.exit(128 + signal.SIGTERM)
        except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
            message = re.split(
                r"\n\s*(?:Config search path|To append(?!.*\+trainer\.)|See http)", str(error)
            )[0]
            raise RlcapError(f"{' '.join(message.split())} (see `rlcap train --help`)") from error
    if refusals:
        raise refusals[0]


def _run_job(config: DictConfig) -> None:
    from rlcap.commands.train import resume, train

    state, settings = HydraConfig.get(), _settings(config)
    given = {re.split("[=@]", override.lstrip("+~"))[0] for override in state.overrides.task}
    if run := settings.pop("resume"):
        print(resume(run, **_resume_arguments(run, settings, given)))
    else:
        print(train(**_train_arguments(settings, given, state)))


def _settings(config: DictConfig) -> dict[str, Any]:
    if missing := sorted(OmegaConf.missing_keys(config)):
        raise RlcapError(f"there is no default for {', '.join(missing)}; give each as KEY=VALUE")
    settings: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    known = yaml.safe_load((files("rlcap.configs") / "train.yaml").read_text(encoding="utf-8"))
    if unknown := settings.keys() - {*known, "policy", "trainer", "warm_start", "reward", "trust"}:
        raise RlcapError(f"{min(unknown)} is not a setting (see `rlcap train --help`)")
    for key in ("data", "out", "init", "resume"):
        if settings[key] == "":
            raise RlcapError(f"{key}= is empty; give a path, or leave it out")
        settings[key] = None if settings[key] is None else str(settings[key])
    return settings


def _resume_arguments(run: str, settings: dict[str, Any], given: set[str]) -> dict[str, Any]:
    fixed = {key for key in given if not key.startswith(("hydra", "ray."))}
    if fixed := fixed - {"resume", *_MAY_CHANGE_ON_RESUME}:
        raise RlcapError(
            f"resume= continues a run as it was, so {min(fixed)} cannot change; "
            f"to go on with other settings, use init={run}"
        )
    named = {key.split(".")[1] for key in given if key.startswith("ray.")}
    changed = {key: settings[key] for key in _MAY_CHANGE_ON_RESUME if key in given}
    return changed | {"ray": {key: settings["ray"][key] for key in named}}


def _train_arguments(settings: dict[str, Any], given: set[str], state: Any) -> dict[str, Any]:
    """What the user left alone is left out: `init=`, the policy or the data may choose it."""
    from rlcap.commands.request import AUTO

    if "trust" in settings:
        raise RlcapError("trust= goes with resume=; a new run does only what you name")
    if settings["init"] and any(key.startswith("warm_start") for key in given):
        logger.warning("init= takes the place of the warm start, so warm_start has no effect.")
    if state.mode == RunMode.MULTIRUN and not settings["out"]:
        settings["out"] = state.runtime.output_dir
    given = given | _keys_in_own_configs(state)
    for key in ("trainer", "warm_start"):
        if isinstance(settings.get(key), dict):
            settings[key] = _chosen(key, "trainer", settings[key], given | {f"{key}._target_"})
    terms, usual = settings.get("reward"), read_preset("reward", "cider")["cider"]
    if "reward" not in given and isinstance(terms, dict) and terms.get("cider") == usual:
        del terms["cider"]
        settings["reward"] = [AUTO, terms] if terms else AUTO
    policy = settings.pop("policy")
    if settings["init"]:
        policy = _chosen(
            "policy", "policy", policy, given | {"policy._target_"} if "policy" in given else given
        )
    return settings | {"policy": policy.pop("_target_", None), "policy_settings": policy}


def _chosen(key: str, group: str, config: dict[str, Any], given: set[str]) -> dict[str, Any]:
    """The part of a config that is `given`, or that differs from its preset."""
    presets = (read_preset(group, name) for name in list_presets(group))
    preset = next((one for one in presets if one["_target_"] == config.get("_target_")), {})
    return {k: v for k, v in config.items() if f"{key}.{k}" in given or v != preset.get(k, ...)}


def _keys_in_own_configs(state: Any) -> set[str]:
    """What the user's config files set, whether they stand in a group or at the top."""
    folders = [Path(one.path) for one in state.runtime.config_sources if one.schema == "file"]
    names = {f"{g.partition('@')[0]}/{o}": g for g, o in state.runtime.choices.items()}
    keys = set()
    for folder, (name, group) in product(folders, (names | {state.job.config_name: ""}).items()):
        if (file := folder / f"{name.removesuffix('.yaml')}.yaml").is_file():
            for key, value in (yaml.safe_load(read_text(file)) or {}).items():
                keys.add(f"{group.rpartition('@')[2]}.{key}")
                if key == "defaults":
                    keys.update(re.findall(r"override /?(\w+)", str(value)))
                if isinstance(value, dict):
                    keys.update(f"{key}.{inner}" for inner in value)
    return keys


def _refuse_secrets(arguments: list[str]) -> None:
    """Hydra prints a sweep's overrides and writes them down before any job can object."""
    for argument in arguments:
        key, _, value = argument.partition("=")
        if key.endswith(".key_variable") and value.strip("'\"") not in (*os.environ, "null"):
            raise RlcapError(
                f"{key.lstrip('+')} takes the name of a variable that is set, never a key"
            )
        if _SECRET.match(argument):
            raise RlcapError(
                f"{key.lstrip('+')} would put a secret in the run's config; "
                "keep it in an environment variable, and name that in reward.judge.key_variable"
            )


def _open_policy(arguments: list[str]) -> list[str]:
    """`policy=file.py:Class` takes the group's place. Its settings, and `init`'s, need no `+`."""
    if not any(_OWN_POLICY.fullmatch(one) or one.startswith("init=") for one in arguments):
        return arguments
    rewritten = []
    for argument in arguments:
        if own := _OWN_POLICY.fullmatch(argument):
            if "," in own[1] and not Path(own[1].rpartition(":")[0]).expanduser().is_file():
                raise RlcapError(f"{argument} names no file; a sweep takes only our policies")
            rewritten += ["~policy", f"+policy._target_={_quote(own[1])}"]
        else:
            rewritten.append(f"++{argument}" if argument.startswith("policy.") else argument)
    return rewritten


def _quote(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _protect_path(argument: str, sweeping: bool) -> str:
    """Quote a path, since Hydra's grammar rejects brackets, commas and accents in it."""
    match = _PATH_OVERRIDE.fullmatch(argument)
    if not match or match[2] == "null" or match[2].startswith(("'", '"')):
        return argument
    key, value = match.groups()
    if sweeping and key == "out" and "${" not in value:
        value = str(Path(value).expanduser())
        # A sweep that was refused before its first run leaves only Hydra's own note.
        if any(path.is_file() and path.name != "multirun.yaml" for path in Path(value).rglob("*")):
            require_vacant(Path(value))
        key = "hydra.sweep.dir"  # Each job then gets a numbered folder inside.
    paths = value.split(",") if sweeping and key != "hydra.sweep.dir" else [value]
    return f"{key}={','.join(map(_quote, paths))}"


def _refuse_shadowed_configs(arguments: list[str]) -> None:
    """Hydra would silently prefer a packaged config to the user's own of the same name."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd", type=Path)
    folder = parser.parse_known_args(arguments)[0].config_dir
    for path in [*folder.glob("*.yaml"), *folder.glob("*/*.yaml")] if folder else []:
        if files("rlcap.configs").joinpath(*path.relative_to(folder).parts).is_file():
            raise RlcapError(f"{path} has the name of one of rlcap's own configs; rename it")
