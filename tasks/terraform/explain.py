"""Say what stands in a Workspace's way, for `reconfleet explain`. This only reads."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from app.api import Forbidden, Runtime
from tasks.terraform.act.state.backend import StateSecret
from tasks.terraform.decide import locks
from tasks.terraform.decide.locks import Liveness, UnfinishedRun
from tasks.terraform.engine.client import ClusterClient
from tasks.terraform.model import kinds, records
from tasks.terraform.model.diagnostics import StateLock
from tasks.terraform.model.durations import format_duration
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.keys import LEASE, POD, Json
from tasks.terraform.model.workspace import Workspace

_BLOCKING_MESSAGES = ("halted: ", "the state is locked ", "the state of CLI workspace ")
_WAITING_REASONS = ("WaitingForDependency", "WaitingForDependents", "ApplyInterrupted")


def obstacles(runtime: Runtime, raw: Json) -> list[str]:
    workspace = Workspace(raw)
    found = list(_blocking_conditions(workspace))
    try:
        found += _runs_and_locks(ClusterClient(runtime.kube, runtime), workspace)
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
            yield f"at its last pass, {cause.replace('halted', 'it halted', 1)}"


def _runs_and_locks(cluster: ClusterClient, workspace: Workspace) -> Iterator[str]:
    now, unfinished = datetime.now(UTC), []
    for run in records.read_runs(workspace.annotations):
        pod = None
        if run.pod:
            with suppress(Forbidden):
                pod = cluster.get(POD.key(run.pod.namespace, run.pod.name))
        unfinished.append(locks.judge(run, "", None, pod, now))
        yield _describe_run(unfinished[-1], now)
    if lock := _held_lock(cluster, workspace):
        takers = [earlier.liveness for earlier in unfinished if earlier.took(lock)]
        if Liveness.DEAD in takers:
            yield f"that run left the state lock {lock.id}, which the next pass releases."
        elif Liveness.ALIVE not in takers:
            yield _describe_lock(cluster, workspace, lock, unfinished)


def _describe_lock(
    cluster: ClusterClient, workspace: Workspace, lock: StateLock, unfinished: list[UnfinishedRun]
) -> str:
    now = datetime.now(UTC)
    others = (other for other in cluster.workspaces() if other.uid != workspace.uid)
    if live := locks.live_holder(lock, others, now):
        return locks.describe_live(*live)
    return locks.describe(lock, unfinished, now, workspace.key)


def _describe_run(earlier: UnfinishedRun, now: datetime) -> str:
    run = earlier.run
    what = f"its {run.command} on {run.replica}"
    if run.unsaved:
        return f"{what} could not save its state. Nothing else runs until that state is pushed."
    if earlier.liveness is Liveness.DEAD:
        return f"{what} ended without recording its result. The next pass checks the state."
    if earlier.liveness is Liveness.ALIVE:
        age = format_duration((now - run.started).total_seconds())
        return f"{what} has been running for {age}. The next pass waits for it."
    silence = format_duration((now - run.renewed).total_seconds())
    return f"{what} has been silent for {silence}, and nothing proves that it has ended."


def _held_lock(cluster: ClusterClient, workspace: Workspace) -> StateLock | None:
    """Return the state's lock. Only the `kubernetes` backend's can be read without the CLI."""
    record, leases = workspace.history.record, list[Json]()
    with suppress(Forbidden):
        leases += cluster.list(LEASE, labels="tfstate=true")
    for lease in leases:
        holder, place = lease["spec"].get("holderIdentity"), StateSecret.labelled_on(lease)
        if holder and record and place.address() == record.address:
            unreadable = StateLock(holder, "someone unknown", "unknown operation", None)
            return locks.lock_in_lease(lease) or unreadable
    return None
