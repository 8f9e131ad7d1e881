"""Find the controllers that CONTROLLERS names. Internal."""

import importlib
import importlib.machinery
import importlib.util
import logging
import os
import pkgutil
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from app.api.controller import Controller, Job
from app.api.definition import Definition, Planner, PluginParts
from app.api.lanes import with_separate_lanes
from app.api.permissions import plurals_in
from app.api.plugin import Plugin
from app.api.resource import crd_of
from app.core.errors import FleetError
from app.core.keys import Kind
from app.settings import Settings, near_misses

log = logging.getLogger(__name__)


_OUR_PACKAGES = ("app", "tasks")


def entries(setting: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, setting.split(",")))))


def own_controllers(setting: str) -> dict[Kind, Definition]:
    """Load only the module:object entries. The built-in controllers need settings of their own."""
    own = [entry for entry in entries(setting) if entry not in installed_names()]
    return load_controllers(",".join(own)) if own else {}


def installed_names() -> list[str]:
    """The plug-ins that a bare name stands for: each package in `tasks` has one, in `plugin.py`."""
    folders = importlib.import_module("tasks").__path__
    return sorted(found.name for found in pkgutil.iter_modules(folders) if found.ispkg)


def known_plugins(setting: str = "") -> list[PluginParts]:
    """The installed plug-ins, and those that these entries name. Loads no controller of theirs."""
    named = (_find(entry) for entry in dict.fromkeys([*installed_names(), *entries(setting)]))
    return [value._parts for value in named if isinstance(value, Plugin)]


def planners(setting: str) -> list[Planner]:
    """Those of the plug-ins that these entries name, or of the installed ones if they have none."""
    named = (_find(entry) for entry in entries(setting))
    parts = dict.fromkeys(value._parts for value in named if isinstance(value, Plugin))
    found = [planner for plugin in parts for planner in plugin.planners]
    return found or [planner for plugin in known_plugins() for planner in plugin.planners]


def plugins_of(definitions: Mapping[Kind, Definition]) -> list[PluginParts]:
    parts = (found.plugin for found in definitions.values() if found.plugin)
    return list(dict.fromkeys(part.whole or part for part in parts))


def crds_of(definitions: Mapping[Kind, Definition]) -> list[dict[str, Any]]:
    """The CRDs that the controllers' models give."""
    plural = plurals_in(definitions)
    try:
        return [
            crd_of(d.model, d.api_version, d.kind, plural(d.api_version, d.kind))
            for kind, d in definitions.items()
            if d.model and kind.is_custom
        ]
    except ValueError as error:
        raise FleetError(str(error)) from None


def setting_names(setting: str = "") -> set[str]:
    groups = filter(None, (plugin.settings for plugin in known_plugins(setting)))
    return {*Settings.names(), *(name for group in groups for name in group.names())}


def load_controllers(setting: str) -> dict[Kind, Definition]:
    for warning in near_misses(os.environ, setting_names(setting)):
        log.warning("%s", warning)
    found: dict[Kind, Definition] = {}
    for entry in entries(setting):
        with _blaming(entry):
            definitions = _definitions(entry, _find(entry))
        for definition in definitions:
            if not (definition.reconcile or definition.job):
                raise _bad(entry, f"{definition.kind} has no function marked with `reconcile`.")
            if found.setdefault(definition.type, definition) != definition:
                raise _bad(entry, f"{definition.kind} has another controller. Keep one of them.")
    if not found:
        raise _bad(setting, f"It names no controller. Use {_choices()}.")
    return with_separate_lanes(found)


def _find(entry: str) -> object:
    if entry in installed_names():
        return importlib.import_module(f"tasks.{entry}.plugin").plugin
    module_name, _, attribute = entry.partition(":")
    if not attribute or not all(map(str.isidentifier, module_name.split("."))):
        raise _bad(entry, f"Use {_choices()}, separated by commas.")
    with _blaming(entry):
        module = _import(module_name)
    if not hasattr(module, attribute):
        there = [n for n, value in vars(module).items() if isinstance(value, Controller | Plugin)]
        hint = f" Its controllers are: {', '.join(there)}." if there else ""
        raise _bad(entry, f"The module {module_name} has no {attribute}.{hint}")
    return getattr(module, attribute)


def _definitions(entry: str, value: object) -> list[Definition]:
    value = value() if callable(value) else value
    if isinstance(value, Plugin):
        return value._parts.definitions()
    declared: list[Any] = list(value) if isinstance(value, Iterable) else [value]
    if not declared or not all(isinstance(found, Controller | Job) for found in declared):
        name = entry.partition(":")[2]
        raise _bad(entry, f"{name} is not a Controller, nor a list of them, nor a Plugin.")
    return [found._definition for found in declared]


@contextmanager
def _blaming(entry: str) -> Iterator[None]:
    try:
        yield
    except FleetError:
        raise
    except Exception as error:
        raise _bad(entry, _why(entry.partition(":")[0], error)) from None


def _choices() -> str:
    return f"{', '.join(installed_names())} or module:object"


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
