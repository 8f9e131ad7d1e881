"""Say what stands in a Workspace's way, for `reconfleet explain`. This only reads."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from app.api.fleet import Fleet
from app.kube.errors import Forbidden
from app.kube.lease import LEASE
from app.kube.transport import Json
from tasks.terraform.act.state.backend import StateSecret
from tasks.terraform.decide import locks as holders
from tasks.terraform.decide.locks import Fate, Verdict
from tasks.terraform.model import kinds
from tasks.terraform.model import records as ledger
from tasks.terraform.model.diagnostics import StateLock
from tasks.terraform.model.durations import format_duration
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.workspace import Workspace

_HOLDS = ("halted: ", "the state is locked ", "the state of CLI workspace ")


def obstacles(fleet: Fleet, workspace_json: Json) -> list[str]:
    workspace = Workspace(workspace_json)
    found = list(_holds(workspace))
    try:
        found += _runs_and_locks(fleet, workspace)
    except WorkspaceError as error:
        found.append(str(error))
    return [text[0].upper() + text[1:] for text in found]


def _holds(workspace: Workspace) -> Iterator[str]:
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
        if condition["type"] == "Synced" and cause.startswith(_HOLDS):
            yield f"at its last pass, {cause.replace('halted', 'it halted', 1)}"


def _runs_and_locks(fleet: Fleet, workspace: Workspace) -> Iterator[str]:
    now, verdicts = datetime.now(UTC), []
    for run in ledger.read_runs(workspace.annotations):
        pod = None
        if run.pod:
            with suppress(Forbidden):
                pod = fleet.kube.get("v1", "Pod", run.pod.namespace, run.pod.name)
        verdicts.append(holders.judge(run, "", None, pod, now))
        yield _describe_run(verdicts[-1], now)
    if lock := _held_lock(fleet, workspace):
        takers = [verdict.fate for verdict in verdicts if verdict.took(lock)]
        if Fate.DEAD in takers:
            yield f"that run left the state lock {lock.id}, which the next pass releases."
        elif Fate.ALIVE not in takers:
            yield holders.describe(lock, verdicts, now)


def _describe_run(verdict: Verdict, now: datetime) -> str:
    run = verdict.run
    what = f"its {run.command} on {run.replica}"
    if run.unsaved:
        return f"{what} could not save its state. Nothing else runs until that state is pushed."
    if verdict.fate is Fate.DEAD:
        return f"{what} ended without recording its result. The next pass checks the state."
    if verdict.fate is Fate.ALIVE:
        age = format_duration((now - run.started).total_seconds())
        return f"{what} has been running for {age}. The next pass waits for it."
    silence = format_duration((now - run.renewed).total_seconds())
    return f"{what} has been silent for {silence}, and nothing proves that it has ended."


def _held_lock(fleet: Fleet, workspace: Workspace) -> StateLock | None:
    """Only the `kubernetes` backend's lock can be read without running the module."""
    record, leases = workspace.history.record, list[Json]()
    with suppress(Forbidden):
        leases += fleet.kube.list(*LEASE, labels="tfstate=true")
    for lease in leases:
        metadata, holder = lease["metadata"], lease["spec"].get("holderIdentity")
        name = metadata["labels"].get("tfstateWorkspace", "")
        suffix = metadata["labels"].get("tfstateSecretSuffix", "")
        place = StateSecret(metadata["namespace"], name, suffix)
        if holder and record and place.address() == record.address:
            unreadable = StateLock(holder, "someone unknown", "unknown operation", None)
            return holders.lock_in_lease(lease) or unreadable
    return None
