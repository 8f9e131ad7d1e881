"""Find a waiting approval, and read exactly what it would allow."""

from typing import NamedTuple

from app.api.fleet import Fleet
from app.core import approvals
from app.core.approvals import Approval, Change
from app.core.errors import FleetError
from app.core.keys import Key


class WaitingChange(NamedTuple):
    id: str
    """Approves this change alone."""
    key: Key
    change: Change


def find_approval(fleet: Fleet, id_: str) -> Approval:
    requests = fleet.approvals.requests()
    if found := approvals.find(id_.strip().lower(), requests):
        return found
    ids = ", ".join(approval.id for approval in approvals.waiting(requests))
    now = f"These wait: {ids}." if ids else "Nothing waits there. Check POD_NAMESPACE."
    raise FleetError(
        f"No approval {id_!r} waits in the namespace {fleet.settings.namespace}. It may have been "
        f"given already, or what it stood for may have changed. {now}"
    )


def approvals_of(fleet: Fleet, key: Key) -> list[tuple[Approval, Approval]]:
    """Return what waits for one key, each part with the whole batch that it belongs to."""
    return [
        (Approval(own), batch)
        for batch in approvals.waiting(fleet.approvals.requests())
        if (own := [request for request in batch.requests if request.key == key])
    ]


def changes_of(fleet: Fleet, approval: Approval) -> list[WaitingChange]:
    return [
        WaitingChange(Approval([request]).id, request.key, fleet.approvals.change(request))
        for request in approval.requests
    ]
