"""Finding the functions, classes and presets that a config names."""

import hashlib
import importlib
import importlib.util
import inspect
import pkgutil
import sys
from importlib.resources import files
from pathlib import Path
from types import ModuleType
from typing import Any

import yaml

from rlcap.errors import RlcapError

_FILES: dict[str, Path] = {}
"""The modules that were loaded by their file's name."""


def list_presets(group: str) -> list[str]:
    """The options of a packaged config group."""
    folder = files("rlcap.configs") / group
    return sorted(file.name.removesuffix(".yaml") for file in folder.iterdir())


def read_preset(group: str, name: str) -> dict[str, Any]:
    """One option of a packaged config group, such as `reward=cider`."""
    if name not in (options := list_presets(group)):
        raise RlcapError(f"there is no {group} {name!r}; choose from {', '.join(options)}")
    file = files("rlcap.configs") / group / f"{name}.yaml"
    return yaml.safe_load(file.read_text(encoding="utf-8"))


def load_object(reference: str) -> Any:
    """`file.py:name`, `package.module:name` or `package.module.name`."""
    place, _, name = reference.rpartition(":")
    if reference.endswith(".py"):
        raise RlcapError(f"say what to take from the file, as in {reference}:name")
    if not place.endswith(".py"):
        # Inside a stranger's run, its files would answer other libraries' optional imports.
        if not reference.startswith("rlcap."):
            _make_importable(Path.cwd())  # A console script does not look there by itself.
        return pkgutil.resolve_name(reference)
    module = _import_file(Path(place).expanduser())
    if not hasattr(module, name):
        raise RlcapError(f"{place} defines no {name!r}")
    return getattr(module, name)


def anchor(reference: str) -> str:
    """The same reference, valid from any working directory."""
    place, _, name = reference.rpartition(":")
    return f"{Path(place).expanduser().resolve()}:{name}" if place.endswith(".py") else reference


def reference_to(thing: Any) -> str | None:
    """The reference that `load_object` takes, for what stands at the top of a module."""
    if not inspect.isfunction(thing) and not inspect.isclass(thing):
        return None
    module, name = thing.__module__, thing.__name__
    is_at_top = getattr(sys.modules.get(module), name, None) is thing
    if is_at_top and module in _FILES:
        return f"{_FILES[module]}:{name}"
    return f"{module}.{name}" if is_at_top and module != "__main__" else None


def is_from_file(thing: Any) -> bool:
    """Whether it was loaded as `file.py:name`, under a name that no other process can import."""
    return thing.__module__ in _FILES


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise RlcapError(f"the file {path} does not exist")
    # Under a name of its own, the file can be called anything, and loads again once edited.
    source = path.read_bytes()
    name = f"{path.stem}_{hashlib.sha256(bytes(path.resolve()) + source).hexdigest()[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        _make_importable(path.resolve().parent)
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
        _FILES[name] = path.resolve()
    return sys.modules[name]


def _make_importable(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
        importlib.invalidate_caches()
