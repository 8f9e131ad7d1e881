"""The commands `plan` and `webhook`. Each imports what it needs as it runs."""

import logging
import signal
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.api import Forbidden, Key, Runtime

if TYPE_CHECKING:
    from tasks.lattice.reconcile.plan import Plan

log = logging.getLogger(__name__)

_INCOMPLETE, _CHANGES = 1, 2
_STYLES = {"create": "green", "change": "yellow", "delete": "red", "error": "bold red"}


def plan(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
) -> None:
    """Show what the fleet would change in VPC Lattice. Writes nothing.

    Exits with 0 for no changes, 2 for changes, and 1 if a read failed.
    """
    import json
    from contextlib import suppress
    from dataclasses import asdict

    from tasks.lattice.read.cluster import ClusterReader
    from tasks.lattice.reconcile.plan import make_plans
    from tasks.lattice.settings import LatticeSettings

    settings, runtime = LatticeSettings.load(), Runtime.load()
    typer.echo("Comparing every object with AWS, at about seven reads for each route.", err=True)
    plans = make_plans(settings, ClusterReader(runtime.kube))
    waiting = []
    with suppress(Forbidden):  # Before a switch, whoever plans may have no rights in our namespace.
        waiting = [
            {"id": id_, "summary": text} for id_, text in runtime.waiting_approvals().items()
        ]
    if as_json:
        print(
            json.dumps(
                {"plans": [asdict(found) for found in plans], "approvals": waiting}, indent=2
            )
        )
    else:
        _print_table(plans)
        for approval in waiting:
            print(f"Approval {approval['id']} is waiting: {approval['summary']!r}")
    if any(found.error for found in plans):
        raise typer.Exit(_INCOMPLETE)
    if any(found.changes for found in plans):
        raise typer.Exit(_CHANGES)


def _print_table(plans: "list[Plan]") -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(title, overflow="fold") for title in ("OBJECT", "ACTION", "WHAT"))
    table = Table(*columns, box=None, pad_edge=False)
    for found in plans:
        rows = [(change.action, change.what) for change in found.changes]
        rows += [("note", note) for note in found.notes]
        rows += [("error", found.error)] if found.error else []
        label = Key("", found.kind, found.namespace, found.name).label
        for index, (action, what) in enumerate(rows):
            table.add_row(
                Text("" if index else label), Text(action, _STYLES.get(action, "")), Text(what)
            )
    if table.rows:
        Console().print(table)
    changing, failed = sum(bool(p.changes) for p in plans), sum(bool(p.error) for p in plans)
    summary = f"{changing} would change." if changing or failed else "No changes."
    print(f"Objects planned: {len(plans) - failed} of {len(plans)}. {summary}")


def webhook(
    cert_dir: Annotated[Path, typer.Option(help="The folder that holds tls.crt and tls.key.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 9443,
) -> None:
    """Run the readiness gate webhook. It gates the pods that are behind VPC Lattice."""
    from tasks.lattice.webhook import ServingCertificate, Webhook

    runtime, certificate = Runtime.load(logs=True), ServingCertificate(cert_dir)
    with Webhook(runtime.settings["BIND_ADDRESS"], port, certificate, runtime.kube) as server:
        for number in (signal.SIGTERM, signal.SIGINT):
            # `shutdown` waits for the loop below, so it cannot be called on this thread.
            signal.signal(number, lambda *_: threading.Thread(target=server.shutdown).start())
        log.info("Serving the webhook", extra={"webhook_port": server.server_port})
        server.serve_forever()
