"""Garbage-collect this host's work directories, such as those of shards that have moved away.

An idle one is removed, unless it holds state. If a worker died during a command in one, its end
is recorded, its unsaved state is kept, and the Workspace's new replica is woken to carry on.
"""

import logging
from contextlib import suppress
from pathlib import Path

from app.api import Pending
from tasks.terraform.act.state.journal import COMMAND_NOTE, Journal
from tasks.terraform.act.workdir import WorkDir, list_workdirs, lock_workdir
from tasks.terraform.cluster import Cluster
from tasks.terraform.model.keys import workspace_key
from tasks.terraform.model.workspace import Workspace
from tasks.terraform.report.writer import WorkspaceWriter
from tasks.terraform.worker import LocalWorker

log = logging.getLogger(__name__)

_EVERY_SECONDS = 5
_LEAST_IDLE_SECONDS = 3600


def keep_collecting(cluster: Cluster, worker: LocalWorker) -> None:
    settings = worker.settings
    idle_seconds = max(_LEAST_IDLE_SECONDS, 3 * settings.workspace_poll)
    while not worker.wait_for_stop(_EVERY_SECONDS):
        collect_workdirs(settings.xp_tf_dir, idle_seconds, cluster, worker)


def collect_workdirs(
    root: Path, idle_seconds: float, cluster: Cluster, worker: LocalWorker
) -> None:
    for uid, private, idle in list_workdirs(root):
        expired = idle > idle_seconds
        if not expired and not (private / COMMAND_NOTE).exists():
            continue
        try:
            with lock_workdir(root, uid) as workdir:
                _recover(workdir, uid, cluster, worker)
                if expired and not workdir.state_files():
                    workdir.remove()
        except Pending:
            continue
        except Exception as error:
            log.warning("Cannot tidy %s, and will try again: %s", root / uid, error)


def _recover(workdir: WorkDir, uid: str, cluster: Cluster, worker: LocalWorker) -> None:
    note = workdir.read_note(COMMAND_NOTE)
    if not note:
        return
    raw = cluster.get(workspace_key(note["namespace"], note["name"], note.get("group", "")))
    if raw is None or raw["metadata"]["uid"] != uid:
        workdir.delete_note(COMMAND_NOTE)
        return
    writer = WorkspaceWriter(Workspace(raw), cluster)
    Journal(writer, workdir, worker).recover_local_command()
    if writer.latest.annotations != writer.initial.annotations:
        with suppress(Exception):  # If Redis is away, the Workspace's next poll does the same.
            cluster.runtime.enqueue(writer.initial.key)
