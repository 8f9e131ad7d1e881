"""All that the watcher and the workers know about a controller and its plug-in. Internal."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from app.api.objects import Object
from app.api.resource import Resource, parse
from app.api.results import Requeue
from app.api.runtime import Runtime
from app.api.views import View, any_edit, user_edits
from app.core.keys import Key, Kind
from app.core.predecessor import Predecessor
from app.kube.client import copy_of
from app.settings import EnvSettings

JOB_API = "reconfleet.io/v1"
JOB_NAME = "fleet"

Names = Callable[[Object], Iterable[str]]
"""Each name is `namespace/name`, or just `name` for the namespace of the object given."""

ResyncCalls = tuple[str, int | Callable[[Object], int]]
"""An API's name, and the calls to it that one resync of an object makes."""

Reconciler = Callable[[Any, Any], Requeue | None]
Checks = Callable[[Runtime], Iterable[tuple[str, str | None]]]
Explainer = Callable[[Runtime, Object], Iterable[str]]
Describer = Callable[[Runtime, Object], Iterable[tuple[str, str]]]
LogReader = Callable[[Runtime, Object], str]
Planner = Callable[[Runtime], Iterable[Mapping[str, Any]]]
HistoryReader = Callable[[Runtime, Key], Iterable[Mapping[str, Any]]]
RefPlanner = Callable[[Runtime, Object, str], Mapping[str, Any] | None]
Admission = Callable[[Runtime, dict[str, Any]], dict[str, Any]]


def own_name(found: Object) -> list[str]:
    return [found.name]


def paths_named_by(names: Names, found: Object) -> tuple[tuple[str, str], ...]:
    """Call a function that returns names, and give each as a namespace and a name."""
    given = names(found) or ()
    split = (name.rpartition("/") for name in ([given] if isinstance(given, str) else given))
    return tuple(sorted({(ns if slash else found.namespace, n) for ns, slash, n in split}))


@dataclass(frozen=True)
class Watch:
    """Another kind whose changes run a controller. It has either `needs` or `affects`."""

    api_version: str
    kind: str
    needs: Names | None = None
    """Given a controlled object, the watched objects that it depends on."""
    known_as: Names = own_name
    """Given a watched object, the names under which `needs` refers to it."""
    affects: Names | None = None
    """Given a watched object, the controlled objects that it concerns."""
    view: View = any_edit
    transitive: bool = False
    """Also run when something that the watched object's own controller depends on changes."""
    express_if: Callable[[Object], bool] | None = None
    """Given a controlled object, whether these changes put it before all other work."""
    owned: bool = False
    """Whether the controller makes the watched objects."""

    @property
    def type(self) -> Kind:
        return Kind.of(self.api_version, self.kind)


@dataclass(frozen=True)
class ObjectGauge:
    name: str
    help: str
    labels: Mapping[str, str] | None
    value: Callable[[Object], float]


@dataclass
class Definition:
    api_version: str
    kind: str
    concurrency: int
    timeout_seconds: float
    lane: str
    reconcile: Reconciler | None = None
    cleanup: Reconciler | None = None
    watches: list[Watch] = field(default_factory=list)
    gauges: list[ObjectGauge] = field(default_factory=list)
    view: View = user_edits
    backoff_cap_seconds: float = 300
    resync_seconds: float = 0
    resync_calls: ResyncCalls | None = None
    sharded: bool = True
    shares_lane: bool = False
    """Whether the lane was named by the controller, rather than after its kind."""
    finalizer: str = ""
    during_deletion: bool = False
    selects: Callable[[Object], bool] | None = None
    snapshot_if: Callable[[Object], bool] | None = None
    model: type[Resource] | None = None
    validators: list[Callable[[Any, Any], object]] = field(default_factory=list)
    job: Callable[[Any], Requeue | None] | None = None
    plugin: "PluginParts | None" = None

    @property
    def replaces(self) -> Predecessor | None:
        return self.plugin.replaces if self.plugin else None

    @property
    def permit(self) -> str:
        """Names what only one fleet may run. Fleets that select their objects may share a kind."""
        if self.replaces:
            return self.replaces.lease
        if self.job or self.selects:
            return ""
        origin = self.plugin.name if self.plugin else self.reconcile.__module__
        return "-".join(re.findall("[a-z0-9]+", f"{origin} {self.type.label}".lower()))

    @property
    def type(self) -> Kind:
        return Kind.of(self.api_version, self.kind)

    @property
    def name(self) -> str:
        return self.kind.lower()

    def as_given(self, found: Object) -> Any:
        """Return the copy of an object that the controller's function gets. May raise Misfit."""
        return parse(self.model, found) if self.model else Object(copy_of(found))


class Permission(NamedTuple):
    """An RBAC rule that workers need in every namespace. With `name`, on that object alone."""

    group: str
    resource: str
    verbs: Sequence[str]
    name: str = ""


class Declared(Protocol):
    _definition: Definition


@dataclass(eq=False)
class PluginParts:
    """What a plug-in has declared."""

    name: str
    controllers: Iterable[Declared] | Callable[[], Iterable[Declared]]
    settings: type[EnvSettings] | None = None
    permissions: Sequence[Permission] = ()
    crds: Path | None = None
    replaces: Predecessor | None = None
    replaces_by_group: Mapping[str, Predecessor] = field(default_factory=dict)
    whole: "PluginParts | None" = None
    """Set in the copy that one API group's controllers get, whose `replaces` is that group's."""
    checks: list[Checks] = field(default_factory=list)
    explainers: list[Explainer] = field(default_factory=list)
    describers: list[Describer] = field(default_factory=list)
    log_readers: list[LogReader] = field(default_factory=list)
    planners: list[Planner] = field(default_factory=list)
    history_readers: list[HistoryReader] = field(default_factory=list)
    ref_planners: list[RefPlanner] = field(default_factory=list)
    starts: list[Callable[[Runtime], object]] = field(default_factory=list)
    admissions: dict[str, Admission] = field(default_factory=dict)
    commands: list[Callable[..., None]] = field(default_factory=list)

    def definitions(self) -> list[Definition]:
        declared = self.controllers() if callable(self.controllers) else self.controllers
        found = (controller._definition for controller in declared)
        return [replace(one, plugin=self._for_group(one.type.group)) for one in found]

    def _for_group(self, group: str) -> "PluginParts":
        old = self.replaces_by_group.get(group)
        return replace(self, replaces=old, whole=self) if old else self
