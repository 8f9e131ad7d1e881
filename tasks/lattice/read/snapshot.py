"""Answer a new route's reads from what the watcher has seen, where that is safe.

Watches of different kinds keep no order among themselves, so what the watcher has not seen may
exist. That is read fresh. So is every auth policy.
"""

from collections.abc import Sequence

from app.api import Context, Object
from tasks.lattice.model import names
from tasks.lattice.model.desired import Json
from tasks.lattice.read.cluster import SLICE_LABEL


def is_new(route: Object) -> bool:
    """Whether we have never acted on the route, so that a run can only add to AWS."""
    return names.finalizer(route["kind"]) not in route.metadata.get("finalizers", ())


class SnapshotSource:
    """Serves one route only: a list holds just the objects that this route depends on."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx

    def is_uninstalled(self, api_version: str, kind: str) -> bool:
        return self._ctx.kube.is_uninstalled(api_version, kind)

    def get(self, api_version: str, kind: str, namespace: str, name: str) -> Json | None:
        seen = self._ctx.snapshot(api_version, kind) or ()
        found = next((o for o in seen if (o.namespace, o.name) == (namespace, name)), None)
        return found or self._ctx.kube.get(api_version, kind, namespace, name)

    def list(self, api_version: str, kind: str, namespace: str, labels: str) -> Sequence[Json]:
        seen = self._ctx.snapshot(api_version, kind)
        here = [found for found in seen or () if found.namespace == namespace]
        if kind == "EndpointSlice":
            own = [s for s in here if f"{SLICE_LABEL}={s.labels.get(SLICE_LABEL)}" == labels]
            if own:
                return own
        elif kind in ("TargetGroupPolicy", "BackendTLSPolicy") and seen is not None:
            return here  # One that is seen later runs the route again.
        return self._ctx.kube.list(api_version, kind, namespace, labels)
