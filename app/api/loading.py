"""Find the controllers that CONTROLLERS names. Internal."""

import importlib
import importlib.machinery
import importlib.util
import logging
import os
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from app.api.controller import Controller
from app.api.definition import Definition
from app.api.lanes import with_separate_lanes
from app.core.errors import FleetError
from app.core.keys import Kind
from app.settings import EnvSettings, near_misses

log = logging.getLogger(__name__)

BUILT_IN = {"lattice": "tasks.lattice", "terraform": "tasks.terraform"}


_OUR_PACKAGES = ("app", "tasks")


def entries(setting: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, setting.split(",")))))


def setting_names() -> set[str]:
    for package in BUILT_IN.values():
        importlib.import_module(f"{package}.settings")
    return {name for group in EnvSettings.__subclasses__() for name in group.names()}


def load_controllers(setting: str) -> dict[Kind, Definition]:
    for warning in near_misses(os.environ, setting_names()):
        log.warning("%s", warning)
    found: dict[Kind, Definition] = {}
    for entry in entries(setting):
        for controller in _controllers(entry):
            definition = controller._definition
            if not (definition.reconcile or definition.is_job):
                raise _bad(entry, f"{definition.kind} has no function marked with `reconcile`.")
            if found.setdefault(definition.type, definition) is not definition:
                raise _bad(entry, f"{definition.kind} has another controller. Keep one of them.")
    if not found:
        raise _bad(setting, "It names no controller. Use lattice, terraform or module:object.")
    return with_separate_lanes(found)


def _controllers(entry: str) -> list[Controller]:
    target = f"{BUILT_IN[entry]}.controllers:controllers" if entry in BUILT_IN else entry
    module_name, _, attribute = target.partition(":")
    if not attribute or not all(map(str.isidentifier, module_name.split("."))):
        raise _bad(entry, "Use lattice, terraform or module:object, separated by commas.")
    try:
        module = importlib.import_module(module_name) if entry in BUILT_IN else _import(module_name)
        if not hasattr(module, attribute):
            there = [name for name, value in vars(module).items() if isinstance(value, Controller)]
            hint = f" Its controllers are: {', '.join(there)}." if there else ""
            raise _bad(entry, f"The module {module_name} has no {attribute}.{hint}")
        value = getattr(module, attribute)
        value = value() if callable(value) else value
    except FleetError:
        raise
    except Exception as error:
        raise _bad(entry, _why(module_name, error)) from None
    controllers = list(value) if isinstance(value, Iterable) else [value]
    if not controllers or not all(isinstance(c, Controller) for c in controllers):
        raise _bad(entry, f"{attribute} is not a Controller, nor a list of them.")
    return controllers


def _import(name: str) -> ModuleType:
    """Import from the current folder too, but never let that shadow an installed package."""
    here = str(Path.cwd())
    if here not in sys.path:
        sys.path.append(here)
    top, dot, rest = name.partition(".")
    local = importlib.machinery.PathFinder.find_spec(top, [here])
    if top in _OUR_PACKAGES and local and local.origin:
        # The user's own tasks.py or app.py is loaded under another name, beside ours.
        alias = f"local_{top}"
        spec = importlib.util.spec_from_file_location(alias, local.origin)
        if spec and spec.loader and alias not in sys.modules:
            sys.modules[alias] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[alias])
        name = alias + dot + rest
    return importlib.import_module(name)


def _why(module_name: str, error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
        return f"There is no module {module_name} in {Path.cwd()} or among the installed packages."
    ours = (str(Path(__file__).parent), str(Path(importlib.__file__).parent), "<frozen")
    frames = [
        f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(ours)
    ]
    place = f" at {frames[-1].filename}, line {frames[-1].lineno}" if frames else ""
    return f"Importing {module_name} failed{place}: {type(error).__name__}: {error}"


def _bad(entry: str, why: str) -> FleetError:
    return FleetError(f"CONTROLLERS: cannot use {entry!r}. {why}")
