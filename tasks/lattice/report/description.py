"""Say where a route is reached and where it sends requests, for `explain` and the Fleet page."""

from collections.abc import Iterator

from app.api import Object
from tasks.lattice.model import names
from tasks.lattice.model.gateway import BackendRef, Route


def describe(found: Object) -> Iterator[tuple[str, str]]:
    if not (
        found["apiVersion"].startswith(f"{names.GATEWAY_GROUP}/") and "parentRefs" in found.spec
    ):
        return
    route = Route.parse_leniently(found)
    yield "Domain", route.metadata.annotations.get(names.ASSIGNED_DOMAIN) or "none yet"
    if route.spec.hostnames:
        yield "Hostnames", ", ".join(route.spec.hostnames)
    for number, rule in enumerate(route.spec.rules, 1):
        backends = (_backend(ref, len(rule.backend_refs) > 1) for ref in rule.backend_refs)
        yield "Backends", f"rule {number}: {', '.join(backends) or 'none'}"


def _backend(ref: BackendRef, is_weighted: bool) -> str:
    path = f"{ref.namespace}/{ref.name}" if ref.namespace else ref.name
    port = f":{ref.port}" if ref.port else ""
    return f"{ref.kind} {path}{port}" + (f" (weight {ref.weight})" if is_weighted else "")
