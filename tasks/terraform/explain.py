"""Say what stands in a Workspace's way, for `reconfleet explain`. This only reads."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from app.api import Forbidden, Runtime
from tasks.terraform.act.state.backend import StateSecret
from tasks.terraform.cluster import Cluster
from tasks.terraform.decide import locks
from tasks.terraform.decide.locks import Liveness, UnfinishedCommand
from tasks.terraform.model import kinds, records
from tasks.terraform.model.diagnostics import StateLock
from tasks.terraform.model.durations import format_duration
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.keys import LEASE, POD, Json
from tasks.terraform.model.leases import lock_in_lease
from tasks.terraform.model.workspace import Workspace

_BLOCKING_MESSAGES = ("halted: ", "the state is locked ", "the state of CLI workspace ")
_WAITING_REASONS = ("WaitingForDependency", "WaitingForDependents", "ApplyInterrupted")


def obstacles(runtime: Runtime, raw: Json) -> list[str]:
    workspace = Workspace(raw)
    found = list(_blocking_conditions(workspace))
    try:
        found += _commands_and_locks(Cluster(runtime.kube, runtime), workspace)
    except WorkspaceError as error:
        found.append(str(error))
    return [text[0].upper() + text[1:] for text in found]


def _blocking_conditions(workspace: Workspace) -> Iterator[str]:
    if workspace.paused:
        yield (
            f"it is paused, by the annotation {kinds.PAUSED} or an empty spec.managementPolicies. "
            "Nothing runs, not even a destroy."
        )
    others = [name for name in workspace.finalizers if name != kinds.FINALIZER]
    if workspace.deleting and others:
        yield f"its destroy waits for these finalizers to go: {', '.join(others)}."
    for condition in workspace.status.get("conditions") or []:
        cause = condition.get("message", "").partition(" failed: ")[2]
        if condition.get("reason") in _WAITING_REASONS:
            yield condition["message"]
        if condition["type"] == "Synced" and cause.startswith(_BLOCKING_MESSAGES):
            yield f"at its last run, {cause.replace('halted', 'it halted', 1)}"


def _commands_and_locks(cluster: Cluster, workspace: Workspace) -> Iterator[str]:
    now, unfinished = datetime.now(UTC), []
    for record in records.read_commands(workspace.annotations):
        pod = None
        if record.pod:
            with suppress(Forbidden):
                pod = cluster.get(POD.key(record.pod.namespace, record.pod.name))
        unfinished.append(locks.judge(record, "", None, pod, now))
        yield _describe_command(unfinished[-1], now)
    if lock := _held_lock(cluster, workspace):
        takers = [earlier.liveness for earlier in unfinished if earlier.took(lock)]
        if Liveness.DEAD in takers:
            yield f"that command left the state lock {lock.id}, which the next run releases."
        elif Liveness.ALIVE not in takers:
            yield _describe_lock(cluster, workspace, lock, unfinished)


def _describe_lock(
    cluster: Cluster, workspace: Workspace, lock: StateLock, unfinished: list[UnfinishedCommand]
) -> str:
    now = datetime.now(UTC)
    others = (other for other in cluster.workspaces() if other.uid != workspace.uid)
    if live := locks.live_holder(lock, others, now):
        return locks.describe_live(*live)
    return locks.describe(lock, unfinished, now, workspace.key)


def _describe_command(earlier: UnfinishedCommand, now: datetime) -> str:
    record = earlier.record
    what = f"its {record.command} on {record.replica}"
    if record.unsaved:
        return f"{what} could not save its state. Nothing else runs until that state is pushed."
    if earlier.liveness is Liveness.DEAD:
        return f"{what} ended without recording its result. The next run checks the state."
    if earlier.liveness is Liveness.ALIVE:
        age = format_duration((now - record.started).total_seconds())
        return f"{what} has been running for {age}. The next run waits for it."
    silence = format_duration((now - record.renewed).total_seconds())
    return f"{what} has been silent for {silence}, and nothing proves that it has ended."


def _held_lock(cluster: Cluster, workspace: Workspace) -> StateLock | None:
    """Return the state's lock. Only the `kubernetes` backend's can be read without the CLI."""
    record, leases = workspace.history.record, list[Json]()
    with suppress(Forbidden):
        for namespace in cluster.namespaces:
            leases += cluster.list(LEASE, namespace, "tfstate=true")
    for lease in leases:
        holder, place = lease["spec"].get("holderIdentity"), StateSecret.labelled_on(lease)
        if holder and record and place.address() == record.address:
            unreadable = StateLock(holder, "someone unknown", "unknown operation", None)
            return lock_in_lease(lease) or unreadable
    return None
