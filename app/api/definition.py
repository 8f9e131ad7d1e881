"""All that the watcher and the workers know about one controller. Internal."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from app.api.objects import Object
from app.api.results import Requeue
from app.api.views import OUR_PREFIX, View, any_edit, user_edits
from app.core.keys import Kind
from app.fleet.routes import Route

if TYPE_CHECKING:
    from app.api.fleet import Fleet

Names = Callable[[Object], Iterable[str]]
"""Each name is `namespace/name`, or just `name` for the namespace of the object given."""

Reconciler = Callable[[Object, Any], Requeue | None]


def own_name(found: Object) -> list[str]:
    return [found.name]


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
    through: bool = False
    """Also run when something that the watched object's own controller depends on changes."""
    express_if: Callable[[Object], bool] | None = None
    """Given a controlled object, whether these changes put it before all other work."""

    @property
    def type(self) -> Kind:
        return Kind.of(self.api_version, self.kind)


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
    view: View = user_edits
    backoff_cap_seconds: float = 300
    resync_seconds: float = 0
    sharded: bool = True
    replaces: str = ""
    built_in: bool = False
    is_job: bool = False
    without_object: Callable[[Any], Requeue | None] | None = None
    on_worker_start: Callable[["Fleet"], object] | None = None

    @property
    def type(self) -> Kind:
        return Kind.of(self.api_version, self.kind)

    @property
    def name(self) -> str:
        return self.kind.lower()

    @property
    def finalizer(self) -> str:
        return f"{OUR_PREFIX}cleanup"

    @property
    def route(self) -> Route:
        api_version = "" if self.is_job else self.api_version
        return Route(self.name, self.lane, self.sharded, self.replaces, api_version)
