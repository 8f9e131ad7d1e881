"""Read the Kubernetes objects that a desired state depends on, each once per run."""

from collections.abc import Sequence
from datetime import datetime
from typing import Protocol

from app.api import Key, KindNotServed
from tasks.lattice.decide.targeting import ranked
from tasks.lattice.model import names
from tasks.lattice.model.aws import TargetGroupPolicy, TargetGroupPolicySpec
from tasks.lattice.model.desired import Json
from tasks.lattice.model.gateway import Gateway

SLICE_API = "discovery.k8s.io/v1"
SLICE_LABEL = "kubernetes.io/service-name"


class ObjectSource(Protocol):
    """Fresh reads. Any failure raises: only a true absence is None or empty."""

    def get(self, api_version: str, kind: str, namespace: str, name: str) -> Json | None: ...

    def list(self, api_version: str, kind: str, namespace: str, labels: str) -> Sequence[Json]: ...

    def is_uninstalled(self, api_version: str, kind: str) -> bool: ...


class ClusterReader:
    def __init__(self, source: ObjectSource) -> None:
        self._source = source
        self._objects: dict[tuple[str, ...], Json | None] = {}
        self._lists: dict[tuple[str, ...], Sequence[Json]] = {}

    def afresh(self) -> "ClusterReader":
        """Return a reader that remembers none of this one's reads."""
        return ClusterReader(self._source)

    def get(self, api_version: str, kind: str, namespace: str, name: str) -> Json | None:
        """Get an object. A kind that is not installed has none."""
        try:
            return self._get_strictly(api_version, kind, namespace, name)
        except KindNotServed:
            return None

    def _get_strictly(self, api_version: str, kind: str, namespace: str, name: str) -> Json | None:
        """Get an object, and raise if its kind is not installed. Use it where absence deletes."""
        if (key := (api_version, kind, namespace, name)) not in self._objects:
            self._objects[key] = self._source.get(*key)
        return self._objects[key]

    def list(
        self, api_version: str, kind: str, namespace: str = "", labels: str = ""
    ) -> Sequence[Json]:
        """With no namespace, the objects of all. A kind that is not installed has none."""
        if (key := (api_version, kind, namespace, labels)) not in self._lists:
            try:
                self._lists[key] = self._source.list(*key)
            except KindNotServed:
                self._lists[key] = []
        return self._lists[key]

    def is_uninstalled(self, kind: str) -> bool:
        """Whether the CRD of one of AWS's kinds is going or gone, which is no order to anything."""
        return self._source.is_uninstalled(names.AWS_API, kind)

    def owner(self, owner: Key) -> Json | None:
        return self._get_strictly(
            names.api_version_of(owner.kind), owner.kind, owner.namespace, owner.name
        )

    def is_leaving(self, owner: Key) -> bool:
        """Whether a route or an export is being deleted, or has gone."""
        found = self.get(names.api_version_of(owner.kind), owner.kind, owner.namespace, owner.name)
        return found is None or "deletionTimestamp" in found["metadata"]

    def our_class(self, name: str) -> Json | None:
        found = self._get_strictly(names.GATEWAY_API, "GatewayClass", "", name)
        is_ours = found and found["spec"].get("controllerName") == names.CONTROLLER_NAME
        return found if is_ours else None

    def our_gateway(self, namespace: str, name: str) -> Gateway | None:
        found = self._get_strictly(names.GATEWAY_API, "Gateway", namespace, name)
        return self.as_our_gateway(found) if found else None

    def as_our_gateway(self, found: Json) -> Gateway | None:
        if (class_ := self.our_class(found["spec"].get("gatewayClassName", ""))) is None:
            return None
        has_parameters = "parametersRef" in class_["spec"]
        return Gateway.model_validate({**found, "classHasParameters": has_parameters})

    def class_of(self, namespace: str, gateway: str) -> tuple[str | None, str | None]:
        """A Gateway's class, and that class's controller. None stands for a missing object."""
        found = self._get_strictly(names.GATEWAY_API, "Gateway", namespace, gateway)
        if found is None:
            return None, None
        name = found["spec"].get("gatewayClassName", "")
        class_ = self._get_strictly(names.GATEWAY_API, "GatewayClass", "", name)
        return name, class_["spec"].get("controllerName", "") if class_ else None

    def namespace_labels(self, name: str) -> dict[str, str]:
        found = self.get("v1", "Namespace", "", name)
        return dict(found["metadata"].get("labels") or {}) if found else {}

    def created_at(self) -> float:
        """Return when the cluster was made, in seconds since 1970."""
        found = self.get("v1", "Namespace", "", "kube-system")
        stamp = found and found["metadata"]["creationTimestamp"]
        return datetime.fromisoformat(stamp).timestamp() if stamp else 0

    def service(self, namespace: str, name: str) -> Json | None:
        return self.get("v1", "Service", namespace, name)

    def slices(self, namespace: str, service: str) -> Sequence[Json]:
        return self.list(SLICE_API, "EndpointSlice", namespace, f"{SLICE_LABEL}={service}")

    def group_policy(self, kind: str, namespace: str, name: str) -> TargetGroupPolicySpec | None:
        """The TargetGroupPolicy in force for a Service or ServiceExport: the oldest."""
        found = map(
            TargetGroupPolicy.model_validate,
            self.list(names.AWS_API, "TargetGroupPolicy", namespace),
        )
        rivals = ranked(found, kind, name)
        return rivals[0].spec if rivals else None
