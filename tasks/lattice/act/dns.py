"""Ask external-dns for a CNAME from a route's hostname to the domain that Lattice assigned."""

from contextlib import suppress

from app.api import Context, KindNotServed
from tasks.lattice.model import names
from tasks.lattice.model.desired import Json
from tasks.lattice.model.policies import DNS_API, DNS_KIND

_TTL_SECONDS = 300


def publish_dns(ctx: Context, service: Json | None) -> None:
    """Write the running route's DNSEndpoint, or with no service delete it.

    Without the CRD, this does nothing.
    """
    if service and not (service["customDomainName"] and service["domainName"]):
        return
    with suppress(KindNotServed):
        _publish(ctx, service)


def _publish(ctx: Context, service: Json | None) -> None:
    route = ctx.latest
    name = names.dns_endpoint_name(route.name)
    found = ctx.get(DNS_API, DNS_KIND, name)
    owners = found.metadata.get("ownerReferences", []) if found else []
    is_ours = any(owner["uid"] == route.metadata["uid"] for owner in owners)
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
    if found and found.spec.get("endpoints") == [record]:
        return
    if found and not is_ours:
        message = f"DNSEndpoint {name} is not this route's, so no record is published. Delete it."
        ctx.event("DNSEndpointConflict", message, warning=True)
    else:
        ctx.apply(DNS_API, DNS_KIND, name, owned=True, spec={"endpoints": [record]})
