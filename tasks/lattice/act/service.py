"""Find a route's Lattice service, and read what it holds. Nothing here writes to AWS."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from app.api import Key
from tasks.lattice.act.session import SyncSession
from tasks.lattice.act.threads import side_by_side
from tasks.lattice.aws.errors import DENIED, NOT_FOUND, tolerating
from tasks.lattice.aws.inventory import USUAL_AGE_SECONDS
from tasks.lattice.aws.listing import SERVICES, association_entry, named, owned, service_entry
from tasks.lattice.decide.ownership import Claim, Conflicted, ownership_of
from tasks.lattice.model import names
from tasks.lattice.model.actual import (
    ACTIVE,
    ATTRIBUTES,
    NO_MATCH,
    Association,
    Listener,
    Service,
    id_in,
)
from tasks.lattice.model.desired import Json, Port
from tasks.lattice.model.wire import parse_action, parse_rule


def find_service(
    session: SyncSession,
    name: str,
    max_age_seconds: float,
    takeover_from: str | None = None,
    predecessor: Key | None = None,
) -> tuple[Json, Claim | Conflicted] | None:
    """Return the service that is the route's, may become so, or has its name, and which it is."""
    us = session.aws.managed_by
    rival = None
    for entry in candidates(session, name, max_age_seconds):
        claim = ownership_of(entry["name"], entry["tags"], session.owner, us, takeover_from)
        if not isinstance(claim, Conflicted):
            return entry, claim
        if entry["name"] == name:
            rival = entry, claim
    if predecessor:
        for listed in session.inventory.find(SERVICES, owned(us, predecessor)):
            found = _with_fresh_tags(session, listed)
            if found and ownership_of(name, found["tags"], predecessor, us) is Claim.OURS:
                return found, Claim.RENAMED
    return rival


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


def read_service(session: SyncSession, service: Json) -> Json:
    return described(session.aws.call("GetService", serviceIdentifier=service["id"]))


def described(answer: Json) -> Json:
    attributes = {key: answer.get(key) for key in ATTRIBUTES}
    return service_entry(answer) | attributes | {"failure": answer.get("failureMessage")}


def read_parts(session: SyncSession, entry: Json) -> Service:
    """Read a service's listeners, rules and associations."""
    entry = {key: value for key, value in entry.items() if key not in ATTRIBUTES}
    if entry["status"] != ACTIVE:
        entry = entry | read_service(session, entry)
        session.inventory.record(SERVICES, entry | {"tags": session.tags_of(entry["arn"])})
        if entry["status"] != ACTIVE:
            return Service(entry)
    reads: list[Callable[..., Any]] = [_listeners, read_associations]
    return Service(entry, *side_by_side([partial(read, session, entry) for read in reads]))


def refreshed(session: SyncSession, service: Service) -> Service:
    """Read again those parts of a cached service that AWS was still working on."""
    if service.entry["status"] != ACTIVE:
        return read_parts(session, service.entry)
    if any(found.status != ACTIVE for found in service.associations):
        return replace(service, associations=read_associations(session, service.entry))
    return service


def _listeners(session: SyncSession, service: Json) -> tuple[Listener, ...]:
    items = session.aws.items("ListListeners", serviceIdentifier=service["id"])
    return tuple(sorted((_listener(session, service, i) for i in items), key=lambda f: f.port))


def _listener(session: SyncSession, service: Json, item: Json) -> Listener:
    ids = {"serviceIdentifier": service["id"], "listenerIdentifier": id_in(item["arn"])}
    port = Port(item["port"], item["protocol"])
    if port.protocol != "TLS_PASSTHROUGH":
        listed = (r for r in session.aws.items("ListRules", **ids) if not r.get("isDefault"))
        get_rule = partial(session.aws.call, "GetRule", **ids)
        read = side_by_side([partial(get_rule, ruleIdentifier=r["id"]) for r in listed])
        rules = tuple(sorted(map(parse_rule, read), key=lambda rule: rule.priority))
        # If we made the listener and nobody updated it, its default action is still 404.
        is_ours = item["name"] == names.listener_name(session.owner, port.number, port.protocol)
        if is_ours and item.get("createdAt") and item["createdAt"] == item.get("lastUpdatedAt"):
            return Listener(port, NO_MATCH, rules, item["arn"])
    else:
        rules = ()
    default = parse_action(session.aws.call("GetListener", **ids)["defaultAction"])
    return Listener(port, default, rules, item["arn"])


def read_associations(session: SyncSession, service: Json) -> tuple[Association, ...]:
    operation = "ListServiceNetworkServiceAssociations"
    items = session.aws.items(operation, serviceIdentifier=service["id"])
    found = (_association(session, association_entry(item)) for item in items)
    return tuple(sorted(found, key=lambda association: association.id))


def _association(session: SyncSession, entry: Json) -> Association:
    failure = ""
    if entry["status"].endswith("_FAILED"):
        failure = session.aws.call(
            "GetServiceNetworkServiceAssociation",
            serviceNetworkServiceAssociationIdentifier=entry["id"],
        ).get("failureMessage", "")
    network = entry["serviceNetworkName"] or "", entry["serviceNetworkId"] or ""
    return Association(*network, entry["status"], entry["id"] or "", entry["arn"] or "", failure)


def visible_tags(session: SyncSession, arn: str) -> dict[str, str]:
    """Read tags into the cache. What has gone, or another account hides, has none."""
    if arn:
        is_foreign = arn.split(":")[4] != session.aws.account
        with tolerating(NOT_FOUND, DENIED) if is_foreign else tolerating(NOT_FOUND):
            return session.tags_of(arn)
    return {}
