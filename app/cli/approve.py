"""The commands that show a waiting change, and approve it."""

import textwrap
from typing import TYPE_CHECKING, Annotated

import typer

from app.core import approvals
from app.reports.words import printable

if TYPE_CHECKING:
    from app.api.fleet import Fleet

Id = Annotated[str, typer.Argument(metavar="ID", help="As `reconfleet status` lists it.")]


def show(id: Id) -> None:
    """Print exactly what a waiting approval would allow."""
    from app.cli.connection import connect
    from app.reports.approvals import find_approval

    with connect() as fleet:
        print(_describe(fleet, find_approval(fleet, id)))


def approve(id: Id) -> None:
    """Allow what `show` prints for this id, and nothing else."""
    from redis import RedisError

    from app.cli.connection import connect
    from app.fleet.queue import RunRequest
    from app.reports.approvals import find_approval

    with connect() as fleet:
        approval = find_approval(fleet, id)
        for request in approval.requests:
            fleet.approvals.approve(request)
            print(printable(f"Approved: {request.summary}"))
        try:
            fleet.queue.add_all(RunRequest(key) for key in approval.keys)
        except RedisError:
            typer.echo("Redis did not answer, so the fleet will notice at its next look.", err=True)


def _describe(fleet: "Fleet", approval: approvals.Approval) -> str:
    """With several changes, each line starts with the id that approves that one alone."""
    from app.reports.approvals import changes_of

    since = approval.requests[0].asked_at
    lines = [f"Approval {approval.id}, waiting since {since:%Y-%m-%d %H:%M} UTC", ""]
    for own_id, _, change in changes_of(fleet, approval):
        lines.append(f"{own_id}  " * (len(approval.requests) > 1) + change.summary)
        if change.details:
            lines.append(textwrap.indent(change.details.rstrip(), "    "))
    return printable("\n".join([*lines, "", f"To allow this: reconfleet approve {approval.id}"]))
