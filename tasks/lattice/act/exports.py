"""Empty and delete the target groups of an export that has been withdrawn."""

from app.api import Pending
from tasks.lattice.act.groups import delete_group, own_groups, read_group
from tasks.lattice.act.session import SyncSession
from tasks.lattice.act.targets import sync_targets
from tasks.lattice.aws.inventory import USUAL_AGE_SECONDS
from tasks.lattice.model import names
from tasks.lattice.model.desired import Json


def remove_export(session: SyncSession) -> None:
    """Empty and delete an export's groups. Raises Pending until they have gone."""
    # The usual listing may lack a group whose maker was killed, so the last look is a fresh one.
    for max_age_seconds in (USUAL_AGE_SECONDS, 0):
        entries = own_groups(session, max_age_seconds)
        if obstacles := [why for entry in entries if (why := _remove_exported(session, entry))]:
            raise Pending(" ".join(obstacles))


def _remove_exported(session: SyncSession, entry: Json) -> str | None:
    """Return why the group is still there."""
    session.hold(entry)
    if (found := read_group(session, entry)) is None:
        return None
    what = f"group {found['name']}"
    if found["status"].endswith("_IN_PROGRESS"):
        return f"Target {what} is {found['status']}."
    sync_targets(session, found, ())
    if found["serviceArns"]:
        session.add_tags(found["arn"], f"target {what}", {names.SUPERSEDED: "true"})
        return f"Target {what} is still imported by {', '.join(found['serviceArns'])}."
    return None if delete_group(session, entry) else f"Target {what} is draining."
