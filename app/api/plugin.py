"""Bundle controllers with all that the engine and the command line need to know about them."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from app.api.controller import Controller, Job
from app.api.definition import (
    Admission,
    Checks,
    Describer,
    Explainer,
    HistoryReader,
    LogReader,
    Permission,
    Planner,
    PluginParts,
    RefPlanner,
)
from app.api.loop import is_async, run_on_loop
from app.api.runtime import Runtime
from app.api.store import Store
from app.core.predecessor import Predecessor
from app.fleet.epoch import current_epoch
from app.settings import EnvSettings

Controllers = Iterable[Controller | Job]

_HistoryReader = TypeVar("_HistoryReader", bound=HistoryReader)
_RefPlanner = TypeVar("_RefPlanner", bound=RefPlanner)
_Planner = TypeVar("_Planner", bound=Planner)
_Checks = TypeVar("_Checks", bound=Checks)
_Explainer = TypeVar("_Explainer", bound=Explainer)
_Describer = TypeVar("_Describer", bound=Describer)
_LogReader = TypeVar("_LogReader", bound=LogReader)
_Admission = TypeVar("_Admission", bound=Admission)
_Start = TypeVar("_Start", bound=Callable[[Runtime], object])
_Command = TypeVar("_Command", bound=Callable[..., None])


class Plugin:
    """Controllers and jobs that belong together. `CONTROLLERS=module:plugin` runs them.

    `controllers` may be a function that returns them, if they depend on settings. `settings` is the
    class of those settings, so that a mistyped name gets a warning. `permissions` are checked by
    `doctor` and printed by `rbac`. `Harness` installs the CRDs in the file or folder `crds`.
    `replaces` is a `Predecessor`, or just the name of its Lease. If there are several, it maps
    each API group to the one that its kinds wait for.
    """

    def __init__(
        self,
        name: str,
        controllers: Controllers | Callable[[], Controllers],
        *,
        settings: type[EnvSettings] | None = None,
        permissions: Sequence[Permission] = (),
        crds: Path | None = None,
        replaces: str | Predecessor | Mapping[str, str | Predecessor] = "",
    ) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9-]*", name):
            raise ValueError(
                f"{name!r} cannot name a plug-in. Use lower-case letters, digits and hyphens."
            )
        declared = controllers if callable(controllers) else list(controllers)
        given = replaces if isinstance(replaces, Mapping) else {"*": replaces}
        by_group = {g: Predecessor(p) if isinstance(p, str) else p for g, p in given.items() if p}
        self._parts = PluginParts(
            name, declared, settings, permissions, crds, by_group.get("*"), by_group
        )

    def store(self, runtime: Runtime) -> Store:
        """Return the records that its runs share as `Context.store`, for use outside a run."""
        redis = runtime._fleet.store
        return Store(redis, self._parts.name, current_epoch(redis).id)

    def doctor(self, function: _Checks) -> _Checks:
        """Register checks for `doctor`. Each is a name and what is wrong, or None if nothing is."""
        self._parts.checks.append(function)
        return function

    def explain(self, function: _Explainer) -> _Explainer:
        """Register a function that says what is in an object's way, for `explain`.

        It is given objects of every kind, and yields nothing for those that are not its own.
        """
        self._parts.explainers.append(function)
        return function

    def describe(self, function: _Describer) -> _Describer:
        """Register a function that yields facts about an object for `explain`, each with a heading.

        It is given objects of every kind, and yields nothing for those that are not its own.
        """
        self._parts.describers.append(function)
        return function

    def logs(self, function: _LogReader) -> _LogReader:
        """Register a function that returns the output kept of an object's last runs.

        It is given objects of every kind, and returns "" for those that are not its own. Anyone
        who can open Flower may read the text, so mask secrets in it.
        """
        self._parts.log_readers.append(function)
        return function

    def plan(self, function: _Planner) -> _Planner:
        """Register a function that says what its controllers would change, for `plan`.

        It must write nothing. For each object it yields `kind`, `namespace` and `name`, and any of
        `changes` (each an `action` and a `what`), `notes`, and the `error` of a read that failed.
        """
        self._parts.planners.append(function)
        return function

    def plan_ref(self, function: _RefPlanner) -> _RefPlanner:
        """Register a function that plans one object at a git ref, for `plan KIND NAME --ref`.

        The ref may be empty. It returns what `plan` yields for an object, with any of `commit` and
        `details`, or None for an object that is not its own.
        """
        self._parts.ref_planners.append(function)
        return function

    def history(self, function: _HistoryReader) -> _HistoryReader:
        """Register a function that yields what was done for a key, newest first, for `history`.

        The object may be gone. Each entry has a `number`, an `action` and a `result`, and any of
        `started`, `cause`, `commit`, `edited_by`, `approved_by`, `summary`, `changes` and `log`.
        """
        self._parts.history_readers.append(function)
        return function

    def on_start(self, function: _Start) -> _Start:
        """Register a function that each worker calls once, before its first run.

        If it is `async def`, it runs on the event loop that the worker's runs share.
        """
        self._parts.starts.append(partial(_await, function) if is_async(function) else function)
        return function

    def admission(self, path: str) -> Callable[[_Admission], _Admission]:
        """Register a function that `reconfleet webhook` serves at a path, such as one that mutates.

        It is given an AdmissionRequest, and returns the AdmissionResponse.
        """

        def register(function: _Admission) -> _Admission:
            self._parts.admissions[path] = function
            return function

        return register

    def command(self, function: _Command) -> _Command:
        """Add a command to `reconfleet`. Typer reads its options from the function's signature."""
        self._parts.commands.append(function)
        return function


def _await(start: Callable[[Runtime], Any], runtime: Runtime) -> None:
    run_on_loop(partial(start, runtime))
