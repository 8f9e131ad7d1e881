"""Decide whether an earlier run is still alive, and whether it took a given state lock.

Locks do not fence: a process whose lock was forced still writes its state afterwards. So only
proof of death counts. Silence, age, a lapsed lease and a vanished Pod prove nothing.
"""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum
from typing import Any

from app.api import Key
from tasks.terraform.model.diagnostics import StateLock
from tasks.terraform.model.durations import format_duration
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.records import INIT, RunRecord, read_runs
from tasks.terraform.model.workspace import Workspace

RENEW_EVERY = timedelta(seconds=15)
SILENT_AFTER = timedelta(seconds=60)
WORKER_CONTAINER = "worker"
_UNLOCK = "reconfleet unlock workspace"

# Init and plan run before the state is claimed, so its owner may be applying on the same host.
# They can have taken only locks for these operations.
_UNCLAIMED_LOCKS = {INIT: [INIT], "plan": [INIT, "OperationTypePlan"]}


class Liveness(Enum):
    """Whether a run's process is still running."""

    ALIVE = "alive"
    DEAD = "dead"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class UnfinishedRun:
    """A run that never recorded its result, and what is known of its process."""

    run: RunRecord
    liveness: Liveness
    last_alive: datetime

    def ended_run(self) -> RunRecord:
        """Return the record marked as ended, for replicas that cannot see this host's proof."""
        return self.run.at(self.last_alive, ended=True)

    def took(self, lock: StateLock) -> bool:
        """Whether this run took `lock`.

        Someone in a shell on the worker has the same `Who`, so the time must match too.
        """
        if lock.who != self.run.who or lock.created is None:
            return False
        if lock.operation not in _UNCLAIMED_LOCKS.get(self.run.command, [lock.operation]):
            return False
        return self.run.started <= lock.created <= self.last_alive


def judge(
    run: RunRecord,
    token: str,
    last_seen: datetime | None,
    pod: Mapping[str, Any] | None,
    now: datetime,
) -> UnfinishedRun:
    """Decide whether a run that has not recorded its result is alive, dead or unknown.

    `token` is that of the work directory which we hold, `last_seen` is when a worker using that
    directory last saw the run's process, and `pod` is the Pod that now has its Pod's name.
    """
    if run.ended:
        return UnfinishedRun(run, Liveness.DEAD, run.renewed)
    proofs = [_container_exit(run, pod)] if pod else []
    if run.token == token:
        proofs.append(last_seen or run.renewed)
    if times := [time for time in proofs if time]:
        return UnfinishedRun(run, Liveness.DEAD, max(run.renewed, *times))
    liveness = Liveness.ALIVE if now - run.renewed < SILENT_AFTER else Liveness.UNKNOWN
    return UnfinishedRun(run, liveness, run.renewed + RENEW_EVERY)


def _container_exit(run: RunRecord, pod: Mapping[str, Any]) -> datetime | None:
    """Return the last moment at which the run could be alive, if its container has ended.

    This goes by the node's own timestamps. A restart count would mislead, since a Pod's status
    may still describe the previous container when a run starts.
    """
    if run.pod is None or pod["metadata"]["uid"] != run.pod.uid:
        return None
    statuses = pod.get("status", {}).get("containerStatuses", [])
    ours = [s for s in statuses if len(statuses) == 1 or s["name"] == WORKER_CONTAINER]
    proof = None
    for status in ours:
        for state in (status.get("state", {}), status.get("lastState", {})):
            exit_ = state.get("terminated") or {}
            # The kubelet gives this reason for a container that it has merely lost sight of.
            if not exit_.get("finishedAt") or exit_.get("reason") == "ContainerStatusUnknown":
                continue
            # Kubernetes rounds its timestamps down to the second.
            finished = datetime.fromisoformat(exit_["finishedAt"]) + timedelta(seconds=1)
            began = datetime.fromisoformat(exit_.get("startedAt") or exit_["finishedAt"])
            if began <= run.started < finished:
                return finished
            if run.started < began:
                proof = run.renewed  # A later container has come and gone.
    return proof


def live_holder(
    lock: StateLock, workspaces: Iterable[Workspace], now: datetime
) -> tuple[Workspace, RunRecord] | None:
    """Return a run of any Workspace that is still going, and may have taken `lock`."""
    for workspace in workspaces:
        with suppress(WorkspaceError):
            for run in read_runs(workspace.annotations):
                judged = judge(run, "", None, None, now)
                if judged.liveness is Liveness.ALIVE and judged.took(lock):
                    return workspace, run
    return None


def describe(
    lock: StateLock, unfinished: Iterable[UnfinishedRun], now: datetime | None, key: Key
) -> str:
    """Describe a lock that only a person may release. Without `now`, its age is left out."""
    facts = f"{lock.operation}, ID {lock.id}"
    if now:
        age = format_duration((now - lock.created).total_seconds()) if lock.created else "unknown"
        facts += f", age {age}"
    text = f"the state is locked by {lock.who} ({facts})."
    if run := next((earlier.run for earlier in unfinished if earlier.took(lock)), None):
        pod = f" (Pod UID {run.pod.uid})" if run.pod else ""
        text += f" That is our {run.command} on {run.replica}{pod}, which may still be running."
    where = f"{key.name} -n {key.namespace}" if key.namespace else key.name
    text += f" Once you are sure that its holder has ended, run `{_UNLOCK} {where}`."
    if lock.operation == INIT:
        text += " If that is refused as well, delete the lock in the backend."
    return text


def describe_live(holder: Workspace, run: RunRecord) -> str:
    return (
        f"the state is locked by our {run.command} of {holder.key.label} on {run.replica}, which "
        "is still running. Wait for it to end."
    )


def offered_lock(message: str) -> str | None:
    """Return the ID of the lock in a message that `describe` wrote."""
    found = re.search(rf"the state is locked by .*, ID ([^,)]+)[,)].*`{_UNLOCK} ", message)
    return found[1] if found else None


def lock_in_lease(lease: Mapping[str, Any]) -> StateLock | None:
    """Return the lock that a Lease of the `kubernetes` backend holds, if it can be read."""
    try:
        info = json.loads(lease["metadata"]["annotations"]["app.terraform.io/lock-info"])
        created = datetime.fromisoformat(info["Created"])
        lock = StateLock(info["ID"], info["Who"], info["Operation"], created)
    except (KeyError, TypeError, ValueError):
        return None
    return lock if created.tzinfo and lock.id == lease["spec"].get("holderIdentity") else None
