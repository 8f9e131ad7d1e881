"""Find a waiting approval, and read exactly what it would allow."""

from contextlib import suppress
from typing import NamedTuple

from redis import RedisError

from app.api.fleet import Fleet
from app.core import approvals
from app.core.approvals import Approval, ApprovalRequest, Change
from app.core.errors import FleetError
from app.core.keys import Key
from app.fleet.given import read_given
from app.kube.approvals import ApprovalStore
from app.kube.kubeconfig import default_namespace
from app.reports.words import printable


class WaitingChange(NamedTuple):
    id: str
    """Approves this change alone."""
    key: Key
    change: Change


def find_approval(fleet: Fleet, id_: str, namespace: str | None = None) -> Approval:
    id_, requests = id_.strip().lower(), readable_requests(fleet, namespace)
    if found := approvals.find(id_, requests):
        return found
    if given := given_approval(fleet, id_, namespace):
        (key, by), *others = given.items()
        more = f" and {len(others)} more" if others else ""
        raise FleetError(printable(f"{id_}, for {key.label}{more}, was approved by {by}."))
    ids = ", ".join(approval.id for approval in approvals.waiting(requests))
    now = f"These wait: {ids}." if ids else "Give a team's namespace with -n, or set POD_NAMESPACE."
    raise FleetError(
        f"No approval {id_!r} waits where you may look. It may have been given already, or what "
        f"it stood for may have changed. {now}"
    )


def given_approval(fleet: Fleet, id_: str, namespace: str | None = None) -> dict[Key, str]:
    """Return who gave an approval, by each key that it was for. Empty if that is not known."""
    requests = readable_requests(fleet, namespace)
    given = {r.key: r.approved_by for r in requests if r.approved and r.approved_as == id_}
    with suppress(RedisError):
        given |= read_given(fleet.store, id_)
    return given


def readable_requests(fleet: Fleet, namespace: str | None = None) -> list[ApprovalRequest]:
    """A team may not list Approvals everywhere, so its own namespace is asked as well."""
    own = namespace or default_namespace(fleet.settings.kubeconfig)
    teams = [*(fleet.settings.namespaces or [""]), own]
    return ApprovalStore(fleet.kube, fleet.settings.namespace, teams).requests()


def approvals_of(fleet: Fleet, key: Key) -> list[tuple[Approval, Approval]]:
    """Return what waits for one key, each part with the whole batch that it belongs to."""
    return [
        (Approval(own), batch)
        for batch in approvals.waiting(readable_requests(fleet, key.namespace))
        if (own := [request for request in batch.requests if request.key == key])
    ]


def changes_of(fleet: Fleet, approval: Approval) -> list[WaitingChange]:
    return [
        WaitingChange(Approval([request]).id, request.key, fleet.approvals.change(request))
        for request in approval.requests
    ]
