"""The commands that show a waiting change, and approve it."""

import textwrap
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.operate import Namespace
from app.core import approvals
from app.core.errors import FleetError
from app.reports.words import printable

if TYPE_CHECKING:
    from app.api.fleet import Fleet

Id = Annotated[str, typer.Argument(metavar="ID", help="As `explain` or `status` gives it.")]


def show(id: Id, namespace: Namespace = None) -> None:
    """Print exactly what a waiting approval would allow."""
    from app.cli.connection import connect
    from app.reports.approvals import find_approval

    with connect() as fleet:
        print(_describe(fleet, find_approval(fleet, id, namespace)))


def approve(id: Id, namespace: Namespace = None) -> None:
    """Allow what `show` prints for this id, and nothing else."""
    from app.cli.connection import connect
    from app.kube.errors import Forbidden
    from app.reports.approvals import find_approval

    with connect() as fleet:
        approval, user = find_approval(fleet, id, namespace), fleet.approvals.username
        for request in approval.requests:
            if request.second_person and user in (request.author, *request.approvers):
                raise FleetError(printable(f"Refused: {approvals.who_must_approve(request)}"))
        for request in approval.requests:
            try:
                signed = fleet.approvals.approve(request, approval.id)
            except Forbidden:
                raise FleetError(_no_right(fleet, request, user)) from None
            outcome = "Approved" if signed.approved else "Waits for a second person"
            print(printable(f"{outcome}: {request.summary}"))


def _no_right(fleet: "Fleet", request: approvals.ApprovalRequest, user: str) -> str:
    if fleet.settings.pod_name:
        return "The fleet's pods may not approve. Run this on your own machine, as yourself."
    needed = f"approvals.reconfleet.io in {request.key.namespace}, as the approver's role may"
    if not request.team:
        needed = f"ConfigMaps in {fleet.settings.namespace}, as the fleet's administrator may"
    return f"{user} may not approve this. Ask someone who may patch {needed}."


def _describe(fleet: "Fleet", approval: approvals.Approval) -> str:
    """With several changes, each line starts with the id that approves that one alone."""
    from app.reports.approvals import changes_of

    since = approval.requests[0].asked_at
    lines = [f"Approval {approval.id}, waiting since {since:%Y-%m-%d %H:%M} UTC", ""]
    for own_id, _, change in changes_of(fleet, approval):
        lines.append(f"{own_id}  " * (len(approval.requests) > 1) + change.summary)
        if change.details:
            lines.append(textwrap.indent(change.details.rstrip(), "    "))
    rules = dict.fromkeys(filter(None, map(approvals.who_must_approve, approval.requests)))
    command = f"To allow this: reconfleet approve {approval.arguments}"
    return printable("\n".join([*lines, "", *rules, command]))
