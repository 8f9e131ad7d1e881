"""Find, adopt, take over or create a route's Lattice service."""

import time
from collections.abc import Iterator

from app.api import Pending
from tasks.lattice.act import associations
from tasks.lattice.act.hostnames import require_free_hostname
from tasks.lattice.act.listeners import listener_parts
from tasks.lattice.act.session import Outdated, SyncSession
from tasks.lattice.aws.errors import CONFLICT, NOT_FOUND, AwsError, tolerating
from tasks.lattice.aws.inventory import USUAL_AGE_SECONDS
from tasks.lattice.aws.listing import SERVICES, named, owned, read_tags, service_entry
from tasks.lattice.decide.ownership import Claim, Conflicted, ownership_of
from tasks.lattice.model import names
from tasks.lattice.model.desired import DesiredService, Json


def ensure_service(session: SyncSession, wanted: DesiredService) -> Json:
    """Return the route's service, which may still be in creation. Raises Conflicted."""
    service: Json = session.cache.entries.get("service", {})
    if service:
        tags = session.tags_of(service["arn"])
        session.before_change = lambda: _require_tags(session, service, tags)
    elif found := _locate(session, wanted, USUAL_AGE_SECONDS):
        service = found
    else:
        with tolerating(CONFLICT):
            return session.cache.put("service", _create(session, wanted))
        if (found := _locate(session, wanted, max_age_seconds=0)) is None:
            raise Pending(f"The name of service {wanted.name} is not free yet.")
        service, session.needs_fresh_listing = found, True
    session.cache.put("service", service)
    if service["status"] != "ACTIVE":
        service.update(read_service(session, service))
        session.inventory.record(SERVICES, service | {"tags": session.tags_of(service["arn"])})
    return service


def require_active(session: SyncSession, service: Json) -> None:
    what, status = f"service {service['name']}", service["status"]
    if status.endswith("_FAILED"):
        session.change("DeleteService", what, serviceIdentifier=service["id"])
        raise AwsError("CreateService", status, f"{what}: {service.get('failure')}")
    if status != "ACTIVE":
        raise Pending(f"Service {service['name']} is {status}.")


def read_service(session: SyncSession, service: Json) -> Json:
    return _described(session.aws.call("GetService", serviceIdentifier=service["id"]))


def sync_certificate(session: SyncSession, service: Json, arn: str) -> None:
    if "certificateArn" not in service:
        service.update(read_service(session, service))
    if service["certificateArn"] != arn:
        what = f"certificate of service {service['name']}"
        session.change("UpdateService", what, serviceIdentifier=service["id"], certificateArn=arn)
        service["certificateArn"] = arn


def candidates(session: SyncSession, name: str, max_age_seconds: float) -> Iterator[Json]:
    """Yield, with fresh tags, the services that were last seen to be the route's or so named."""
    seen = set()
    for key in (owned(session.aws.managed_by, session.owner), named(name)):
        entries = session.inventory.find(SERVICES, key, max_age_seconds)
        # Both lookups can share one listing.
        max_age_seconds = USUAL_AGE_SECONDS
        for entry in sorted(entries, key=lambda entry: entry["name"] != name):
            if entry["arn"] not in seen and (fresh := _with_fresh_tags(session, entry)):
                seen.add(entry["arn"])
                yield fresh


def _with_fresh_tags(session: SyncSession, entry: Json) -> Json | None:
    if entry["arn"].split(":")[4] != session.aws.account:
        return None  # Shared by another account, whose names do not collide with ours.
    with tolerating(NOT_FOUND):
        session.cache.drop(f"tags:{entry['arn']}")
        fresh = entry | {"tags": dict(session.tags_of(entry["arn"]))}
        if fresh != entry:
            session.inventory.record(SERVICES, fresh)
        return fresh
    session.inventory.drop(SERVICES, entry)
    return None


def _described(answer: Json) -> Json:
    return service_entry(answer) | {
        "certificateArn": answer.get("certificateArn"),
        "authType": answer.get("authType"),
        "failure": answer.get("failureMessage"),
    }


def _require_tags(session: SyncSession, service: Json, cached: dict[str, str]) -> None:
    if read_tags(session.aws, service["arn"]) != cached:
        raise Outdated


def _locate(session: SyncSession, wanted: DesiredService, max_age_seconds: float) -> Json | None:
    for entry in candidates(session, wanted.name, max_age_seconds):
        claim = ownership_of(
            entry["name"], entry["tags"], wanted.owner, session.aws.managed_by, wanted.takeover_from
        )
        if not isinstance(claim, Conflicted):
            _take(session, entry, claim)
            # Only what never changes is taken from a listing.
            return service_entry(entry) | {"domainName": entry["domainName"]}
        if entry["name"] == wanted.name:
            raise claim
    return None


def _take(session: SyncSession, service: Json, claim: Claim) -> None:
    ours = session.tags_for({})
    needed = ours | names.route_tags(session.owner)
    if needed.items() <= service["tags"].items():
        return
    if not session.inventory.claim(service["arn"], session.owner.label):
        raise Pending(f"Another route is adopting service {service['name']}.")
    if claim is Claim.TAKEOVER:
        # The service's own tag goes last, so that an interrupted takeover is taken up again.
        for found in associations.read_associations(session, service):
            if associations.managed_by(session, found) == service["tags"][names.MANAGED_BY]:
                session.add_tags(found["arn"], associations.label(found), ours)
        for arn, what in listener_parts(session, service):
            session.add_tags(arn, what, ours)
    session.add_tags(service["arn"], f"service {service['name']}", needed)
    session.inventory.record(SERVICES, service | {"tags": service["tags"] | needed})


def _create(session: SyncSession, wanted: DesiredService) -> Json:
    tags = session.tags_for(wanted.tags) | names.route_tags(wanted.owner)
    optional = {"customDomainName": wanted.custom_domain, "certificateArn": wanted.certificate_arn}
    # A custom domain is for good, so a route must be free to choose another before it has one.
    require_free_hostname(session, optional | {"name": wanted.name}, wanted.networks)
    answer = session.write(
        "CreateService",
        f"service {wanted.name}",
        name=wanted.name,
        tags=tags,
        **{key: value for key, value in optional.items() if value},
    )
    answer = {"createdAt": time.time()} | answer
    session.inventory.record(SERVICES, service_entry(answer) | {"tags": tags})
    session.cache.put(f"listeners:{answer['id']}", [])
    session.cache.put(f"associations:{answer['id']}", [])
    session.needs_fresh_listing = False
    return _described(answer)
