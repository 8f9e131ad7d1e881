"""What was applied, why and on whose word, is kept in the Workspace's namespace."""

import json
import logging
from datetime import UTC, datetime, timedelta

import pytest

from app.core.errors import Interrupted
from tasks.terraform.act.history import sweep
from tasks.terraform.act.recorder import Recorder
from tasks.terraform.model import limits
from tasks.terraform.model.history import API, RUN
from tests.integration.terraform.project import DATABASE, annotated, command
from tests.integration.terraform.teams import provisioner


def history(workspace):
    where = ("workspace", workspace.name, "-n", workspace.namespace)
    return json.loads(command("history", *where, "--json").stdout)


def test_applies_and_the_destroy_are_kept_with_their_causes(project, replica, caplog):
    caplog.set_level(logging.INFO)
    secret = project.add_secret("db", note="first-hunter2")
    env = [{"name": "TF_VAR_note", "secretKeyRef": {"name": "db", "key": "note"}}]
    workspace = project.add_workspace(DATABASE + provisioner("echo ${var.note}"), env=env)
    replica.converge(workspace)
    secret.patch({"stringData": {"note": "second-hunter3"}})
    replica.converge(workspace)
    brief = "Cause: Secret db. Apply complete! Resources: 0 added, 1 changed, 0 destroyed."
    assert workspace.events["UpdatedExternalResource"].endswith(brief)
    assert f"its apply succeeded. {brief}" in caplog.text
    workspace.delete()
    replica.converge(workspace)
    replica.fleet.store.redis.flushdb()

    destroy, update, creation = entries = history(workspace)
    assert [(e["number"], e["action"], e["result"], e["cause"]) for e in entries] == [
        (3, "destroy", "succeeded", "deletion"),
        (2, "apply", "succeeded", "Secret db"),
        (1, "apply", "succeeded", "creation"),
    ]
    assert update["changes"] == ["changed terraform_data.db"]
    assert "destroyed terraform_data.db" in destroy["changes"]
    assert "(local-exec): [redacted]" in creation["log"]
    assert "hunter" not in json.dumps(project.kube.list(API, RUN, project.namespace))
    whole = command("history", "workspace/app", "-n", project.namespace, "--run", "2").stdout
    assert "Cause        Secret db" in whole

    kept = datetime.now(UTC) + timedelta(days=limits.GONE_HISTORY_DAYS)
    sweep(replica.runtime, kept - timedelta(hours=1))
    assert len(history(workspace)) == 3
    sweep(replica.runtime, kept)
    assert project.names(API, RUN) == []


def test_retries_share_a_record_old_runs_go_and_a_poll_writes_none(project, replica, monkeypatch):
    monkeypatch.setattr(limits, "KEPT_RUNS", 2)
    workspace = project.add_workspace(DATABASE)
    replica.converge(workspace)
    workspace.edit(module=DATABASE + provisioner("exit 3"))
    for _ in range(2):
        replica.fail(workspace)
    assert [entry["result"] for entry in history(workspace)] == ["failed 2 times", "succeeded"]
    workspace.edit(module=DATABASE + provisioner("true"))
    replica.converge(workspace)
    assert [entry["number"] for entry in history(workspace)] == [4, 3]
    replica.converge(workspace)
    stored = project.kube.list(API, RUN, project.namespace)
    replica.converge(workspace)
    sweep(replica.runtime, datetime.now(UTC) + timedelta(days=365))
    assert (project.kube.list(API, RUN, project.namespace), len(stored)) == (stored, 3)


def test_an_apply_whose_worker_died_is_marked_by_the_next_run(project, replica, monkeypatch):
    def die(*_, **__):
        raise Interrupted("died")

    workspace = project.add_workspace(DATABASE)
    with monkeypatch.context() as patched:
        patched.setattr(Recorder, "finish", die)
        replica.attempt(workspace)
    assert history(workspace)[0]["result"] == "running"
    replica.converge(workspace)
    assert history(workspace)[0]["result"] == "interrupted"


@pytest.mark.parametrize("is_required", [False, True])
def test_an_editors_annotation_approves_only_where_the_namespace_requires_nothing(
    project, replica, is_required
):
    labels = {"reconfleet.io/approval": "always" if is_required else None}
    project.kube.patch("v1", "Namespace", "", project.namespace, {"metadata": {"labels": labels}})
    mode = "never" if is_required else "always"
    workspace = project.add_workspace(DATABASE, metadata=annotated(approval=mode))
    replica.converge(workspace)
    workspace.annotate("reconfleet.io/approve", workspace.awaited)
    replica.converge(workspace)
    approvers = [entry["approved_by"] for entry in history(workspace)]
    assert approvers == ([] if is_required else ["the annotation reconfleet.io/approve"])
