"""Say which changes in the cluster concern which objects. This runs in the watcher: no I/O."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from app.api import Controller, Object, user_edits
from tasks.lattice.decide.groups import exported_service
from tasks.lattice.model import names
from tasks.lattice.model.annotations import ON_GATEWAYS
from tasks.lattice.model.desired import Json
from tasks.lattice.read.cluster import SLICE_API, SLICE_LABEL

_ANY = "*"

Names = Callable[[Object], Iterable[str]]


def watch_route_inputs(routes: Controller) -> None:
    services = partial(_backends, kind="Service")
    imports = partial(_backends, kind="ServiceImport")
    routes.depends_on(names.GATEWAY_API, "Gateway", view=_as_parent, transitive=True)(gateways_of)
    routes.depends_on("v1", "Namespace", view=_labels)(lambda route: [route.namespace])
    routes.depends_on(names.AWS_API, "ServiceImport", view=user_edits)(imports)
    routes.depends_on(names.GATEWAY_API, "ReferenceGrant", view=user_edits, known_as=_any_name)(
        _other_namespaces
    )
    routes.depends_on(names.GATEWAY_API, "BackendTLSPolicy", view=_spec, known_as=_targets_of)(
        lambda route: [*services(route), *imports(route)]
    )
    _watch_services(routes, services, services, _has_service)


def watch_export_inputs(exports: Controller) -> None:
    def service(export: Object) -> list[str]:
        return [exported_service(export.name, export.annotations)]

    _watch_services(
        exports, service, lambda export: [export.name, *service(export)], _has_finalizer
    )


def watch_gateway_inputs(gateways: Controller) -> None:
    gateways.depends_on(names.GATEWAY_API, "GatewayClass", view=_spec)(
        lambda gateway: [gateway.spec["gatewayClassName"]]
    )
    for kind in names.ROUTE_KINDS:
        gateways.triggered_by(names.GATEWAY_API, kind, view=_as_child)(gateways_of)


def _watch_services(
    controller: Controller,
    services: Names,
    policy_targets: Names,
    is_serving: Callable[[Object], bool],
) -> None:
    controller.depends_on("v1", "Service", view=_spec)(services)
    controller.depends_on(
        SLICE_API, "EndpointSlice", view=_targets, known_as=_service_of, express_if=is_serving
    )(services)
    controller.depends_on(names.AWS_API, "TargetGroupPolicy", view=user_edits, known_as=_target)(
        policy_targets
    )


def calls_to_verify(route: Object) -> int:
    """Return the most AWS calls that a resync of the route takes, going by its spec alone."""
    matches = [m for rule in route.spec.get("rules") or [] for m in rule.get("matches") or [{}]]
    paths = (match.get("path") or {} for match in matches)
    rules = sum(1 + (p.get("type") != "Exact" and p.get("value", "/") != "/") for p in paths)
    refs = route.spec.get("parentRefs") or []
    listeners = 1 if len(refs) == 1 and refs[0].keys() & {"sectionName", "port"} else 2
    groups = len({(_path(ref, route), ref.get("port")) for ref in _backend_refs(route)})
    parts = listeners * (1 + rules)
    tags = parts + groups + len(refs) if names.USER_TAGS in route.annotations else 0
    return 3 + bool(route.spec.get("hostnames")) + parts + 2 * groups + tags


def gateways_of(route: Object) -> Iterator[str]:
    for ref in route.spec.get("parentRefs") or []:
        if ref.get("kind", "Gateway") == "Gateway":
            yield _path(ref, route)


def _backends(route: Object, kind: str) -> Iterator[str]:
    return (_path(ref, route) for ref in _backend_refs(route) if ref.get("kind", "Service") == kind)


def _other_namespaces(route: Object) -> Iterator[str]:
    return (f"{ref['namespace']}/{_ANY}" for ref in _backend_refs(route) if ref.get("namespace"))


def _backend_refs(route: Object) -> Iterator[Json]:
    return (ref for rule in route.spec.get("rules") or [] for ref in rule.get("backendRefs") or [])


def _path(ref: Json, route: Object) -> str:
    return f"{ref.get('namespace') or route.namespace}/{ref.get('name')}"


def _has_service(route: Object) -> bool:
    return names.SERVICE_ARN in route.annotations


def _has_finalizer(export: Object) -> bool:
    """An export records nothing of its groups, and gets its finalizer just before they are made."""
    return names.finalizer(names.EXPORT) in export.metadata.get("finalizers", ())


def _any_name(found: Object) -> list[str]:
    return [_ANY]


def _service_of(endpoint_slice: Object) -> list[str]:
    return [name] if (name := endpoint_slice.labels.get(SLICE_LABEL)) else []


def _target(policy: Object) -> list[str]:
    return [name] if (name := policy.spec.get("targetRef", {}).get("name")) else []


def _targets_of(policy: Object) -> list[str]:
    return [ref["name"] for ref in policy.spec.get("targetRefs") or []]


def _spec(found: Object) -> object:
    return found.spec


def _labels(found: Object) -> object:
    return found.labels


def _targets(endpoint_slice: Object) -> object:
    """Readiness counts too, because a group that is not probed holds only ready pods."""
    endpoints = sorted(
        (
            endpoint["addresses"],
            endpoint.get("targetRef", {}).get("uid", ""),
            state.get("ready") is not False,
        )
        for endpoint in endpoint_slice.get("endpoints") or []
        if not (state := endpoint.get("conditions") or {}).get("terminating")
    )
    return endpoints, endpoint_slice.get("ports"), endpoint_slice.get("addressType")


def _as_parent(gateway: Object) -> object:
    """Its routes also run when its network, having been missing, appears."""
    conditions = gateway.status.get("conditions") or []
    waiting = [
        c["reason"]
        for c in conditions
        if (c["type"], c["status"]) == ("Programmed", "False") and "observedGeneration" in c
    ]
    return gateway.spec, [gateway.annotations.get(key) for key in ON_GATEWAYS], waiting


def _as_child(route: Object) -> object:
    domain = route.annotations.get(names.ASSIGNED_DOMAIN)
    return route.spec.get("parentRefs"), route.spec.get("hostnames"), domain
