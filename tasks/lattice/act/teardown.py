"""Delete a route's service, or an export's groups. They are found by their tags alone."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from app.api import Pending
from tasks.lattice.act.apply import Progress, apply
from tasks.lattice.act.groups import load_group, own_groups
from tasks.lattice.act.service import candidates, read_associations, read_service
from tasks.lattice.act.session import SyncSession
from tasks.lattice.aws.errors import NOT_FOUND, tolerating
from tasks.lattice.aws.inventory import USUAL_AGE_SECONDS
from tasks.lattice.aws.listing import GROUPS, SERVICES, owned
from tasks.lattice.decide.diff import removal_steps, tag_steps
from tasks.lattice.decide.group_steps import target_steps
from tasks.lattice.decide.ownership import Claim, ownership_of
from tasks.lattice.model import names
from tasks.lattice.model.actual import ACTIVE, NO_MATCH, Actual, Listener, Service
from tasks.lattice.model.desired import Json, Port
from tasks.lattice.model.steps import DeleteGroup, Leave, Step, Wait

_GOING, _GONE = "DELETE_IN_PROGRESS", "GONE"


def own_services(session: SyncSession, name: str) -> list[Json]:
    """Return the route's services. The inventory misses one that a killed run created."""
    us = session.aws.managed_by
    known = session.inventory.find(SERVICES, owned(us, session.owner))
    was_going = any(entry["status"] == _GOING for entry in known)
    for max_age_seconds in (USUAL_AGE_SECONDS,) if was_going else (USUAL_AGE_SECONDS, 0):
        found = candidates(session, name, max_age_seconds)
        if ours := [
            e for e in found if ownership_of(name, e["tags"], session.owner, us) is Claim.OURS
        ]:
            return ours
    return []


def read_for_deletion(session: SyncSession, entry: Json) -> Actual:
    """Read as much of a service as its deletion needs, which is not its rules."""
    items = session.aws.items("ListListeners", serviceIdentifier=entry["id"])
    listeners = (Listener(Port(i["port"], i["protocol"]), NO_MATCH, arn=i["arn"]) for i in items)
    associations = read_associations(session, entry)
    return Actual(Service(entry | {"status": ACTIVE}, tuple(listeners), associations))


def start_deletion(session: SyncSession, entry: Json) -> bool:
    """Have AWS delete a service whose tags were just checked. Return False if already asked.

    Raises Pending until the service has left its networks.
    """
    status = entry["status"] if entry["status"] == ACTIVE else _status(session, entry)
    if status in (_GOING, _GONE):
        return False
    if status.endswith("_IN_PROGRESS"):
        raise Pending(f"Service {entry['name']} is {status}.")
    steps = removal_steps(actual := read_for_deletion(session, entry))
    if actual.existing.associations:
        make(session, actual, [step for step in steps if isinstance(step, Leave)])
        if left := read_associations(session, entry):
            raise Pending(f"The {left[0]} is {left[0].status}.")
    session.inventory.record(SERVICES, entry | {"status": _GOING})
    make(session, actual, [step for step in steps if not isinstance(step, Leave)])
    return True


def has_gone(session: SyncSession, entry: Json) -> bool:
    if gone := _status(session, entry) == _GONE:
        session.inventory.drop(SERVICES, entry)
    return gone


def _status(session: SyncSession, service: Json) -> str:
    with tolerating(NOT_FOUND):
        return str(read_service(session, service)["status"])
    return _GONE


def mark_kept(session: SyncSession, entry: Json, why: str) -> None:
    """Tag a service that outlives its route, so that garbage collection asks before it deletes."""
    actual = Actual(Service(entry | {"status": ACTIVE}), tags={entry["arn"]: entry["tags"]})
    make(
        session, actual, [*tag_steps(actual, entry["arn"], str(actual.service), {names.KEPT: why})]
    )


def export_removals(
    session: SyncSession, max_age_seconds: float
) -> Iterator[tuple[Actual, list[Step]]]:
    """Yield each group of a withdrawn export, with the steps that empty and delete it."""
    for entry in own_groups(session, max_age_seconds):
        if (group := load_group(session, entry)) is None:
            continue
        key, arn = entry["id"], entry["arn"]
        actual, steps = Actual(groups={key: group}), [*target_steps(key, group, (), 0)]
        if importers := ", ".join(group.entry["serviceArns"]):
            actual = replace(actual, tags={arn: session.tags_of(arn)})
            steps += tag_steps(actual, arn, str(group), {names.SUPERSEDED: "true"}, key)
            steps.append(Wait(what=f"The {group} is still imported by {importers}.", subject=key))
        else:
            steps.append(DeleteGroup(what=str(group), subject=key))
        yield actual, steps


def remove_export(session: SyncSession) -> None:
    """Empty and delete an export's groups. Raises Pending until they have gone."""
    # The shared listing may miss a group that a killed run created, so list afresh at the end.
    for max_age_seconds in (USUAL_AGE_SECONDS, 0):
        obstacles = []
        for actual, steps in export_removals(session, max_age_seconds):
            try:
                make(session, actual, steps)
            except Pending as pending:
                obstacles.append(str(pending))
        if obstacles:
            raise Pending(" ".join(obstacles))


def make(session: SyncSession, actual: Actual, steps: Sequence[Step]) -> None:
    """Make all of these steps, or raise."""
    progress = apply(session, Progress(actual), steps)
    progress.raise_first_error()
    if progress.left:
        first = progress.left[0]
        raise Pending(first.what if isinstance(first, Wait) else f"AWS is busy with {first.what}.")
    for step in steps:
        if isinstance(step, DeleteGroup):
            session.inventory.drop(GROUPS, actual.groups[step.subject].entry)
