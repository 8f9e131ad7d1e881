"""Ask external-dns for a CNAME from a route's hostname to the domain that Lattice assigned."""

from contextlib import suppress

from app.api import Context, KindNotServed, Object
from tasks.lattice.model import names
from tasks.lattice.model.desired import Json
from tasks.lattice.model.policies import DNS_API, DNS_KIND

_TTL_SECONDS = 300
_KEPT = "reconfleet.io/kept"


def publish_dns(ctx: Context, service: Json | None) -> None:
    """Write the running route's DNSEndpoint, or with no service delete it.

    Without the CRD, this does nothing.
    """
    if service and not (service["customDomainName"] and service["domainName"]):
        return
    with suppress(KindNotServed):
        _publish(ctx, service)


def keep_dns(ctx: Context) -> None:
    """Let the running route's DNSEndpoint outlive it, for a route of the same name to take back."""
    with suppress(KindNotServed):
        found = ctx.get(DNS_API, DNS_KIND, names.dns_endpoint_name(ctx.latest.name))
        if found and _is_owned(ctx, found):
            kept = {"ownerReferences": None, "annotations": {_KEPT: "true"}}
            ctx.kube.patch(DNS_API, DNS_KIND, found.namespace, found.name, {"metadata": kept})


def _is_owned(ctx: Context, found: Object) -> bool:
    owners = found.metadata.get("ownerReferences", [])
    return any(owner["uid"] == ctx.latest.metadata["uid"] for owner in owners)


def _publish(ctx: Context, service: Json | None) -> None:
    name = names.dns_endpoint_name(ctx.latest.name)
    found = ctx.get(DNS_API, DNS_KIND, name)
    is_ours = bool(found and _is_owned(ctx, found))
    is_kept = bool(found and not is_ours and _KEPT in found.annotations)
    if service is None:
        if is_ours:
            ctx.delete(DNS_API, DNS_KIND, name)
        return
    record = {
        "dnsName": service["customDomainName"],
        "recordType": "CNAME",
        "recordTTL": _TTL_SECONDS,
        "targets": [service["domainName"]],
    }
    if found and not is_kept and found.spec.get("endpoints") == [record]:
        return
    if found and not (is_ours or is_kept):
        message = f"DNSEndpoint {name} is not this route's, so no record is published. Delete it."
        ctx.event("DNSEndpointConflict", message, warning=True)
    else:
        ctx.apply(DNS_API, DNS_KIND, name, owned=True, adopt=is_kept, spec={"endpoints": [record]})
