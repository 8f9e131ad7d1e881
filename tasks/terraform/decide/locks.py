"""Decide whether an earlier command is still alive, and whether it took a given state lock.

Locks do not fence: a process whose lock was forced still writes its state afterwards. So only
proof of death counts. Silence, age, a lapsed lease and a vanished Pod prove nothing.
"""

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
from tasks.terraform.model.records import INIT, CommandRecord, read_commands
from tasks.terraform.model.workspace import Workspace

RENEW_EVERY = timedelta(seconds=15)
SILENT_AFTER = timedelta(seconds=60)
WORKER_CONTAINER = "worker"

# Init and plan run before the state is claimed, so its owner may be applying on the same host.
# They can have taken only locks for these operations.
_UNCLAIMED_LOCKS = {INIT: [INIT], "plan": [INIT, "OperationTypePlan"]}


class Liveness(Enum):
    """Whether a command's process is still running."""

    ALIVE = "alive"
    DEAD = "dead"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class UnfinishedCommand:
    """A command that never recorded its result, and what is known of its process."""

    record: CommandRecord
    liveness: Liveness
    last_alive: datetime

    def ended_record(self) -> CommandRecord:
        """Return the record marked as ended, for replicas that cannot see this host's proof."""
        return self.record.at(self.last_alive, ended=True)

    def took(self, lock: StateLock) -> bool:
        """Whether this command took `lock`.

        Someone in a shell on the worker has the same `Who`, so the time must match too.
        """
        if lock.who != self.record.who or lock.created is None:
            return False
        if lock.operation not in _UNCLAIMED_LOCKS.get(self.record.command, [lock.operation]):
            return False
        return self.record.started <= lock.created <= self.last_alive


def judge(
    record: CommandRecord,
    token: str,
    last_seen: datetime | None,
    pod: Mapping[str, Any] | None,
    now: datetime,
) -> UnfinishedCommand:
    """Decide whether a command that has not recorded its result is alive, dead or unknown.

    `token` is that of the work directory which we hold, `last_seen` is when a worker using that
    directory last saw the command's process, and `pod` is the Pod that now has its Pod's name.
    """
    if record.ended:
        return UnfinishedCommand(record, Liveness.DEAD, record.renewed)
    proofs = [_container_exit(record, pod)] if pod else []
    if record.token == token:
        proofs.append(last_seen or record.renewed)
    if times := [time for time in proofs if time]:
        return UnfinishedCommand(record, Liveness.DEAD, max(record.renewed, *times))
    liveness = Liveness.ALIVE if now - record.renewed < SILENT_AFTER else Liveness.UNKNOWN
    return UnfinishedCommand(record, liveness, record.renewed + RENEW_EVERY)


def _container_exit(record: CommandRecord, pod: Mapping[str, Any]) -> datetime | None:
    """Return the last moment at which the command could be alive, if its container has ended.

    This goes by the node's own timestamps. A restart count would mislead, since a Pod's status
    may still describe the previous container when a command starts.
    """
    if record.pod is None or pod["metadata"]["uid"] != record.pod.uid:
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
            if began <= record.started < finished:
                return finished
            if record.started < began:
                proof = record.renewed  # A later container has come and gone.
    return proof


def live_holder(
    lock: StateLock, workspaces: Iterable[Workspace], now: datetime
) -> tuple[Workspace, CommandRecord] | None:
    """Return a command of any Workspace that is still going, and may have taken `lock`."""
    for workspace in workspaces:
        with suppress(WorkspaceError):
            for record in read_commands(workspace.annotations):
                judged = judge(record, "", None, None, now)
                if judged.liveness is Liveness.ALIVE and judged.took(lock):
                    return workspace, record
    return None


def describe(
    lock: StateLock, unfinished: Iterable[UnfinishedCommand], now: datetime | None, key: Key
) -> str:
    """Describe a lock that only a person may release. Without `now`, its age is left out."""
    facts = f"{lock.operation}, ID {lock.id}"
    if now:
        age = format_duration((now - lock.created).total_seconds()) if lock.created else "unknown"
        facts += f", age {age}"
    text = f"the state is locked by {lock.who} ({facts})."
    if record := next((earlier.record for earlier in unfinished if earlier.took(lock)), None):
        pod = f" (Pod UID {record.pod.uid})" if record.pod else ""
        ours = f"our {record.command} on {record.replica}{pod}"
        text += f" That is {ours}, which may still be running."
    where = f"{key.name} -n {key.namespace}" if key.namespace else key.name
    text += (
        f" Once you are sure that its holder has ended, run `reconfleet unlock workspace {where}`."
    )
    if lock.operation == INIT:
        text += " If that is refused as well, delete the lock in the backend."
    return text


def describe_live(holder: Workspace, record: CommandRecord) -> str:
    return (
        f"the state is locked by our {record.command} of {holder.key.label} on "
        f"{record.replica}, which is still running. Wait for it to end."
    )
