"""All that the watcher and the workers know about one controller. Internal."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from app.api.objects import Object
from app.api.results import Requeue
from app.api.views import View, any_edit, user_edits
from app.core.keys import Kind
from app.core.predecessor import Predecessor

if TYPE_CHECKING:
    from app.api.plugin import PluginParts

JOB_API = "reconfleet.io/v1"
JOB_NAME = "fleet"

Names = Callable[[Object], Iterable[str]]
"""Each name is `namespace/name`, or just `name` for the namespace of the object given."""

Reconciler = Callable[[Object, Any], Requeue | None]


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
    resync_calls: tuple[str, int] | None = None
    sharded: bool = True
    shares_lane: bool = False
    """Whether the lane was named by the controller, rather than after its kind."""
    finalizer: str = ""
    during_deletion: bool = False
    selects: Callable[[Object], bool] | None = None
    snapshot_if: Callable[[Object], bool] | None = None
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
