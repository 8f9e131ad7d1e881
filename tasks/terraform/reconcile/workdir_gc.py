"""Look after this host's work directories when no pass does, as after their shards have moved.

An idle one is removed, unless it holds state. A run that was left unattended in one has its end
recorded and its unsaved state rescued, which lets the Workspace's new replica carry on.
"""

import logging
from pathlib import Path

from tasks.terraform.act.state.journal import RUN_NOTE, Journal
from tasks.terraform.act.workdir import WorkDir, hold, survey
from tasks.terraform.engine.client import Cluster, Name
from tasks.terraform.engine.tracked import Subject
from tasks.terraform.engine.worker import Replica
from tasks.terraform.model.errors import Postponed
from tasks.terraform.model.workspace import Workspace
from tasks.terraform.settings import TerraformSettings

log = logging.getLogger(__name__)

_EVERY_SECONDS = 5
_LEAST_IDLE_SECONDS = 3600


def keep_sweeping(settings: TerraformSettings, cluster: Cluster, replica: Replica) -> None:
    idle_seconds = max(_LEAST_IDLE_SECONDS, 3 * settings.workspace_poll)
    while not cluster.fleet.stopping.wait(_EVERY_SECONDS):
        sweep(settings.xp_tf_dir, idle_seconds, cluster, replica)


def sweep(root: Path, idle_seconds: float, cluster: Cluster, replica: Replica) -> None:
    for uid, private, idle in survey(root):
        expired = idle > idle_seconds
        if not expired and not (private / RUN_NOTE).exists():
            continue
        try:
            with hold(root, uid) as workdir:
                _recover(workdir, uid, cluster, replica)
                if expired and not workdir.state_files():
                    workdir.remove()
        except Postponed:
            continue
        except Exception as error:
            log.warning("Cannot tidy %s, and will try again: %s", root / uid, error)


def _recover(workdir: WorkDir, uid: str, cluster: Cluster, replica: Replica) -> None:
    note = workdir.recall(RUN_NOTE)
    if not note:
        return
    raw = cluster.get(Name.of_workspace(note["namespace"], note["name"]))
    if raw is None or raw["metadata"]["uid"] != uid:
        workdir.forget(RUN_NOTE)
        return
    Journal(Subject(Workspace(raw), cluster), workdir, cluster, replica).recover_local_run()
