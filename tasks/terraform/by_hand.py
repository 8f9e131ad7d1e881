"""What a person does to a Workspace's state: release its lock, and read or restore a version."""

import getpass
import json
import socket
import time
import uuid
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import typer

from app.api import FleetError, Runtime
from tasks.terraform.act.state.backend import supplied_secret
from tasks.terraform.act.state.store import StateStore
from tasks.terraform.cluster import Cluster
from tasks.terraform.decide import locks
from tasks.terraform.model import limits, records
from tasks.terraform.model.errors import Halted
from tasks.terraform.model.leases import holder_of
from tasks.terraform.model.state import GzipReader, parse_state
from tasks.terraform.model.workspace import Workspace
from tasks.terraform.report.writer import WorkspaceWriter
from tasks.terraform.settings import TerraformSettings
from tasks.terraform.worker import LocalWorker

_WAIT_SECONDS = 120


def find(runtime: Runtime, kind: str, name: str | None, namespace: str) -> WorkspaceWriter:
    cluster = Cluster(runtime.kube, runtime)
    word, _, name = (f"{kind}/{name}" if name else kind).partition("/")
    noun, _, group = word.lower().partition(".")
    if noun not in ("workspace", "workspaces") or not name:
        raise FleetError("Name a Workspace, as `workspace NAME` or `workspace/NAME`.")
    keys = [
        key
        for key in (found.key for found in cluster.workspaces(namespace=namespace))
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
    return WorkspaceWriter(Workspace(found), cluster)


def unlock(writer: WorkspaceWriter, lock_id: str) -> None:
    workspace = writer.initial
    _check_not_running(workspace)
    message = str(workspace.condition("Synced").get("message", ""))
    said = _printable(message.partition(" failed: ")[2])
    if not (held := _printable(workspace.annotations.get(records.LOCKED, ""))):
        last = f"Its last run said: {said}" if said else "Its last run met none."
        raise FleetError(f"{workspace.key.label} has no lock to release. {last}")
    print(f"{workspace.key.label}: {said}")
    if lock_id and lock_id != held:
        raise FleetError(f"The lock's ID is {held}, not {lock_id}. Check its holder again.")
    if not lock_id:
        print("If its holder is still running, it will overwrite what is applied next.")
        typer.confirm("Has it ended?", abort=True)
    # A worker does it, since it has the backend's credentials and this machine may not.
    writer.annotate({records.UNLOCK: held})
    give_up, get = time.monotonic() + _WAIT_SECONDS, writer.cluster.get
    while (found := get(workspace.key)) and records.UNLOCK in Workspace(found).annotations:
        if time.monotonic() > give_up:
            raise FleetError(
                f"No worker has released the lock in {_WAIT_SECONDS} s. The request stands, as the "
                f"annotation {records.UNLOCK}. `reconfleet explain` says what is in the way."
            )
        time.sleep(0.5)
    print(f"The lock {held} is no longer held.")


def list_versions(writer: WorkspaceWriter) -> None:
    store = _store(writer)
    if not (versions := store.versions()):
        print(f"No version is kept yet. The next write to {store.place.key.label} starts them.")
        return
    current = max((v.number for v in versions if store.is_current(v)), default=0)
    rows = [("VERSION", "SAVED (UTC)", "SERIAL", "RESOURCES", "BYTES", "BY")]
    for v in reversed(versions):
        number = f"{v.number} (current)" if v.number == current else str(v.number)
        counts = ["encrypted" if n is None else str(n) for n in (v.serial, v.resources)]
        saved = f"{v.saved:%Y-%m-%d %H:%M:%S}"
        rows.append((number, saved, counts[0], counts[1], str(v.size), v.by or "unknown"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def pull(writer: WorkspaceWriter, number: int | None) -> None:
    typer.echo(_document(_store(writer), number))


def restore(writer: WorkspaceWriter, number: int | None, file: Path | None, *, ask: bool) -> None:
    """Make a version or a file the current state. What it replaces stays among the versions."""
    workspace, store = writer.initial, _store(writer)
    document = _read_file(file) if file else _document(store, number)
    _check_not_running(workspace)
    state, current = parse_state(document), None
    with suppress(Halted):
        current = parse_state(store.document or b"")
    if state and current and (lost := sorted(current.ids.items() - state.ids.items())):
        print("These will exist without being in the state, and may be made again:")
        print("\n".join(_printable(f"  {address} (ID {id_})") for address, id_ in lost))
    if ask:
        typer.confirm(f"Replace the state of {workspace.key.label}?", abort=True)

    lease, who = store.lease(), f"{getpass.getuser()}@{socket.gethostname()}"
    if holder_of(lease):
        raise FleetError(f"The state of {workspace.key.label} is locked. See `reconfleet explain`.")
    id_, now = str(uuid.uuid4()), datetime.now(UTC).isoformat()
    info = {"ID": id_, "Operation": "restore", "Who": who, "Created": now}
    store.set_lock(lease, id_, json.dumps(info))
    try:
        version = store.save(document, f"{who} (restored)")
        # Or the next run would halt at an older serial. An encrypted one's is not known.
        if record := workspace.history.record:
            changes: dict[str, object] = {"serial": state.serial if state else 0}
            if state and not state.populated:
                changes["lineage"] = ""
            writer.annotate({records.STATE: record.model_copy(update=changes).annotation()})
    finally:
        store.set_lock(store.lease(), "", "")
    with suppress(Exception):  # If Redis is out of reach, its next retry or poll does the same.
        writer.cluster.runtime.enqueue(workspace.key)
    print(f"Restored, as version {version.number}.")


def _store(writer: WorkspaceWriter) -> StateStore:
    workspace, runtime = writer.initial, writer.cluster.runtime
    namespace = LocalWorker(runtime, TerraformSettings.load()).state_namespace
    place = supplied_secret(workspace.identity, namespace, workspace.external_name)
    if (record := workspace.history.record) and record.address != place.address():
        raise FleetError(
            f"{workspace.key.label} has no supplied state in the namespace {namespace}. If it "
            "declares a backend, use that backend's tools. If not, set WORKSPACE_STATE_NAMESPACE "
            "as the workers have it."
        )
    return StateStore(writer.cluster, place)


def _document(store: StateStore, number: int | None) -> bytes:
    document = store.document if number is None else store.read_version(number)
    if document is None:
        what = f"{store.place.key.label} is missing" if number is None else f"{number} is not kept"
        raise FleetError(f"{what}. `reconfleet state list` has the versions that are.")
    return document


def _read_file(file: Path) -> bytes:
    if file.stat().st_size > limits.STATE_BYTES:
        raise GzipReader.too_large()
    try:
        state = json.loads(file.read_bytes())
        if state["lineage"] and ("encrypted_data" in state or state["version"] == 4):
            return json.dumps(state, separators=(",", ":"), ensure_ascii=False).encode()
    except (ValueError, KeyError, TypeError, RecursionError):
        pass
    raise FleetError(f"{file} is not a version 4 state. Give a file that `state pull` printed.")


def _check_not_running(workspace: Workspace) -> None:
    for record in records.read_commands(workspace.annotations):
        if locks.judge(record, "", None, None, datetime.now(UTC)).liveness is locks.Liveness.ALIVE:
            raise FleetError(
                f"{workspace.key.label} is running its {record.command} on {record.replica}. Wait "
                "for that to end."
            )


def _printable(text: str) -> str:
    """A module or a lock's holder chose this text, which must not be able to drive the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
