"""Find or delete a route's service. It is found by its tags, whatever the route's spec."""

from app.api import Pending
from tasks.lattice.act.associations import delete_association, read_associations, waiting_for
from tasks.lattice.act.listeners import delete_listener, read_listeners
from tasks.lattice.act.service import candidates, read_service
from tasks.lattice.act.session import SyncSession
from tasks.lattice.aws.errors import NOT_FOUND, tolerating
from tasks.lattice.aws.inventory import USUAL_AGE_SECONDS
from tasks.lattice.aws.listing import SERVICES, owned
from tasks.lattice.decide.ownership import Claim, ownership_of
from tasks.lattice.model import names
from tasks.lattice.model.desired import Json
from tasks.lattice.model.gateway import Route


def find_own_service(session: SyncSession, route: Route) -> Json | None:
    """The route's service, if it has one. Adopts nothing and creates nothing."""
    name = route.metadata.annotations.get(names.NAME_OVERRIDE) or names.service_name(route.owner)
    # A miss takes the finalizer off, so it must then come from a fresh listing.
    is_held = names.finalizer(route.kind) in route.metadata.finalizers
    for max_age_seconds in (USUAL_AGE_SECONDS, 0) if is_held else (USUAL_AGE_SECONDS,):
        for entry in _own_services(session, name, max_age_seconds):
            if entry["status"] != "DELETE_IN_PROGRESS":
                return entry
    return None


def tear_down(session: SyncSession, name: str) -> list[str]:
    """Delete whatever service the route owns, and return the names that may now be free.

    Target groups are left to garbage collection. Raises Pending until the service has gone.
    """
    known = session.inventory.find(SERVICES, owned(session.aws.managed_by, session.owner))
    going = [entry["name"] for entry in known if entry["status"] == "DELETE_IN_PROGRESS"]
    # A run that was killed just after creating a service left no entry, so a miss proves nothing.
    for max_age_seconds in (USUAL_AGE_SECONDS, 0):
        ours = _own_services(session, name, max_age_seconds)
        for entry in ours:
            delete_service(session, entry)
        if ours or going:
            return [entry["name"] for entry in ours] or going
    return [name]


def _own_services(session: SyncSession, name: str, max_age_seconds: float) -> list[Json]:
    return [
        entry
        for entry in candidates(session, name, max_age_seconds)
        if ownership_of(name, entry["tags"], session.owner, session.aws.managed_by) is Claim.OURS
    ]


def delete_service(session: SyncSession, entry: Json) -> None:
    """Delete a service, and raise Pending until it has gone. Its tags must be freshly checked."""
    waiting = Pending(f"Service {entry['name']} is being deleted.")
    status = entry["status"]
    if status != "ACTIVE" and (status := _status(session, entry)).endswith("_IN_PROGRESS"):
        raise waiting
    if status != "GONE":
        _leave_all_networks(session, entry)
        # Deleting the service would take them along, but would free their target groups late.
        for listener in list(read_listeners(session, entry)):
            delete_listener(session, entry, listener)
        session.inventory.record(SERVICES, entry | {"status": "DELETE_IN_PROGRESS"})
        with tolerating(NOT_FOUND):
            session.change(
                "DeleteService", f"service {entry['name']}", serviceIdentifier=entry["id"]
            )
        if not session.aws.is_dry_run and _status(session, entry) != "GONE":
            raise waiting
    session.inventory.drop(SERVICES, entry)


def _status(session: SyncSession, service: Json) -> str:
    with tolerating(NOT_FOUND):
        return str(read_service(session, service)["status"])
    return "GONE"


def _leave_all_networks(session: SyncSession, service: Json) -> None:
    found = read_associations(session, service)
    for association in found:
        if not association["status"].endswith("_IN_PROGRESS"):
            delete_association(session, association)
    if found and not session.aws.is_dry_run:
        session.cache.drop(f"associations:{service['id']}")
        if left := read_associations(session, service):
            raise waiting_for(left[0])


def remove_route(session: SyncSession, annotations: dict[str, str]) -> list[str]:
    name = annotations.get(names.NAME_OVERRIDE) or names.service_name(session.owner)
    return tear_down(session, name)
