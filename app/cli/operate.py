"""The commands that look into a running fleet."""

import json
import time
from datetime import UTC, datetime
from typing import Annotated, Literal

import typer

from app.api.views import REQUEUE

KindName = Annotated[
    str, typer.Argument(metavar="KIND", help="As in kubectl: httproute, httproutes, KIND/NAME.")
]
Name = Annotated[str | None, typer.Argument(help="The object's name.", show_default=False)]
Namespace = Annotated[
    str | None, typer.Option("--namespace", "-n", help="By default, that of the kubeconfig.")
]


def status(
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Refresh until Ctrl-C.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, a line each time.")] = False,
) -> None:
    """Show the fleet's state. That is replicas, shards, depths, keys and the lock."""
    from rich.console import Console
    from rich.live import Live

    from app.cli.connection import connect
    from app.cli.status import render_status
    from app.reports.status import read_status

    with connect() as fleet:
        if as_json:
            print(json.dumps(read_status(fleet)), flush=True)
            while watch:
                time.sleep(1)
                print(json.dumps(read_status(fleet)), flush=True)
        elif watch and Console().is_terminal:
            with Live(render_status(read_status(fleet)), auto_refresh=False) as live:
                while True:
                    time.sleep(1)
                    live.update(render_status(read_status(fleet)), refresh=True)
        else:
            Console().print(render_status(read_status(fleet)))
            while watch:
                time.sleep(1)
                Console().print("", render_status(read_status(fleet)))


def explain(kind: KindName, name: Name = None, namespace: Namespace = None) -> None:
    """Say why an object is not ready. Gives its shard, owner, last error and conditions."""
    from app.cli.connection import connect
    from app.reports.explain import explanation
    from app.reports.targets import find_object

    with connect() as fleet:
        print(explanation(fleet, find_object(fleet, kind, name, namespace)))


def requeue(
    kind: KindName,
    name: Name = None,
    namespace: Namespace = None,
    everywhere: Annotated[
        bool, typer.Option("--all-namespaces", "-A", help="Without a name: in every namespace.")
    ] = False,
) -> None:
    """Run one object now, or all of a kind. The run trusts no cache and skips any backoff."""
    from app.cli.connection import connect
    from app.core.priority import Priority
    from app.fleet.queue import RunRequest
    from app.reports.targets import find_all, find_object

    with connect() as fleet:
        if name or "/" in kind:
            targets, priority = [find_object(fleet, kind, name, namespace)], Priority.URGENT
        else:
            targets, priority = find_all(fleet, kind, namespace, everywhere), Priority.BULK
        if queued := [target.key for target in targets if target.has_queue]:
            fleet.queue.add_all(RunRequest(key, priority, verify=True) for key in queued)
        for target in targets:
            if not target.has_queue:
                where = target.placement.api_version, *target.key[1:]
                notes = {REQUEUE: datetime.now(UTC).isoformat()}
                fleet.kube.patch(*where, {"metadata": {"annotations": notes}})
            print(f"{target.key.label} requeued")
    if not targets:
        typer.echo(f"Found no {kind}{'' if everywhere else ' here. Try -n or -A'}.", err=True)


def doctor(
    role: Annotated[
        Literal["watcher", "worker", "both"], typer.Option(help="Whose permissions to check.")
    ] = "both",
) -> None:
    """Check Redis, Kubernetes, RBAC, CRDs and each plug-in's needs. Exits 1 if a check fails."""
    from app.cli.doctor import examine

    failed = False
    for finding in examine(role):
        failed |= finding.level == "FAIL"
        print(f"{finding.level:5} {finding.check}", flush=True)
        if finding.problem:
            print(f"      {finding.problem}")
    raise typer.Exit(1 if failed else 0)
