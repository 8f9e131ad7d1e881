"""The commands that show a waiting change, and approve it."""

import textwrap
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.words import printable
from app.core import approvals
from app.core.errors import FleetError

if TYPE_CHECKING:
    from app.api.fleet import Fleet

Id = Annotated[str, typer.Argument(metavar="ID", help="As `reconfleet status` lists it.")]


def show(id: Id) -> None:
    """Print exactly what a waiting approval would allow."""
    from app.cli.connection import connect

    with connect() as fleet:
        print(describe(fleet, _find(fleet, id)))


def approve(id: Id) -> None:
    """Allow what `show` prints for this id, and nothing else."""
    from redis import RedisError

    from app.cli.connection import connect
    from app.fleet.queue import RunRequest

    with connect() as fleet:
        approval = _find(fleet, id)
        for request in approval.requests:
            fleet.approvals.approve(request)
            print(printable(f"Approved: {request.summary}"))
        try:
            fleet.queue.add_all(RunRequest(key) for key in approval.keys)
        except RedisError:
            typer.echo("Redis did not answer, so the fleet will notice at its next look.", err=True)


def describe(fleet: "Fleet", approval: approvals.Approval) -> str:
    """With several changes, each line starts with the id that approves that one alone."""
    since = approval.requests[0].asked_at
    lines = [f"Approval {approval.id}, waiting since {since:%Y-%m-%d %H:%M} UTC", ""]
    for request in approval.requests:
        change, own_id = fleet.approvals.change(request), approvals.Approval([request]).id
        lines.append(f"{own_id}  " * (len(approval.requests) > 1) + change.summary)
        if change.details:
            lines.append(textwrap.indent(change.details.rstrip(), "    "))
    return printable("\n".join([*lines, "", f"To allow this: reconfleet approve {approval.id}"]))


def _find(fleet: "Fleet", id_: str) -> approvals.Approval:
    requests = fleet.approvals.requests()
    if found := approvals.find(id_.strip().lower(), requests):
        return found
    ids = ", ".join(approval.id for approval in approvals.waiting(requests))
    now = f"These wait: {ids}." if ids else "Nothing waits there. Check POD_NAMESPACE."
    raise FleetError(
        f"No approval {id_!r} waits in the namespace {fleet.settings.namespace}. It may have been "
        f"given already, or what it stood for may have changed. {now}"
    )
