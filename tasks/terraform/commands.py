"""The command `unlock`. It imports what it needs as it runs."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from app.api import FleetError, Runtime

if TYPE_CHECKING:
    from tasks.terraform.engine.client import ClusterClient
    from tasks.terraform.model.workspace import Workspace

_WAIT_SECONDS = 120


def unlock(
    kind: Annotated[str, typer.Argument(metavar="KIND", help="workspace, or workspace/NAME.")],
    name: Annotated[str | None, typer.Argument(help="Its name.", show_default=False)] = None,
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="Needed if several have the name.")
    ] = "",
    lock_id: Annotated[
        str, typer.Option("--id", help="Release the lock with this ID, without asking.")
    ] = "",
) -> None:
    """Release a Workspace's state lock, after showing who holds it."""
    from tasks.terraform.engine.client import ClusterClient
    from tasks.terraform.model.records import UNLOCK

    runtime = Runtime.load()
    cluster = ClusterClient(runtime.kube, runtime)
    workspace = _find(cluster, f"{kind}/{name}" if name else kind, namespace)
    label, held = workspace.key.label, _offered_lock(workspace)
    print(f"{label}: {_last_failure(workspace).partition(' Once you are sure')[0]}")
    if lock_id and lock_id != held:
        raise FleetError(f"The lock's ID is {held}, not {lock_id}. Check its holder again.")
    if not lock_id:
        print("If its holder is still running, it will overwrite what is applied next.")
        typer.confirm("Has it ended?", abort=True)
    # A worker does it, since it has the backend's credentials and this machine may not.
    request = {"uid": workspace.uid, "annotations": {UNLOCK: held}}
    cluster.patch(workspace.key, {"metadata": request})
    give_up = time.monotonic() + _WAIT_SECONDS
    while (found := cluster.get(workspace.key)) and UNLOCK in found["metadata"]["annotations"]:
        if time.monotonic() > give_up:
            raise FleetError(
                f"No worker has released the lock in {_WAIT_SECONDS} s. The request stands, as the "
                f"annotation {UNLOCK}. `reconfleet explain` says what is in the way."
            )
        time.sleep(0.5)
    print(f"The lock {held} is no longer held.")


def _find(cluster: "ClusterClient", target: str, namespace: str) -> "Workspace":
    from tasks.terraform.model.workspace import Workspace

    word, _, name = target.partition("/")
    noun, _, group = word.lower().partition(".")
    if noun not in ("workspace", "workspaces") or not name:
        raise FleetError("Name a Workspace, as in `reconfleet unlock workspace NAME`.")
    keys = [
        key
        for key in (found.key for found in cluster.workspaces())
        if key.name == name and group in ("", key.group) and namespace in ("", key.namespace)
    ]
    if len(keys) > 1:
        choices = " or ".join(
            f"workspace.{key.group} {name}" + (f" -n {key.namespace}" if key.namespace else "")
            for key in keys
        )
        raise FleetError(f"Several Workspaces are named {name!r}. Give {choices}.")
    if not keys or (found := cluster.get(keys[0])) is None:
        raise FleetError(f"There is no Workspace named {name!r}. Check the name and the namespace.")
    return Workspace(found)


def _offered_lock(workspace: "Workspace") -> str:
    from datetime import UTC, datetime

    from tasks.terraform.decide import locks
    from tasks.terraform.model.records import read_runs

    label = workspace.key.label
    for run in read_runs(workspace.annotations):
        if locks.judge(run, "", None, None, datetime.now(UTC)).liveness is locks.Liveness.ALIVE:
            raise FleetError(
                f"{label} is running its {run.command} on {run.replica}. Wait for that to end."
            )
    failure = _last_failure(workspace)
    if held := locks.offered_lock(failure):
        return held
    said = f"Its last pass said: {failure}" if failure else "Its last pass met none."
    raise FleetError(f"{label} has no lock to release. {said}")


def _last_failure(workspace: "Workspace") -> str:
    """A lock's holder chose its text, which must not be able to drive the terminal."""
    message = str(workspace.condition("Synced").get("message", "")).partition(" failed: ")[2]
    return "".join(letter if letter.isprintable() else " " for letter in message)
