"""On each backend: create, adopt, `kill -9` in mid-apply, recover and destroy."""

import json
import os
import signal
import subprocess
from datetime import timedelta

import pytest

from app.sandbox.fleet import RECONFLEET
from tasks.terraform.decide import locks
from tests.integration.terraform.project import GREETING, LEASE
from tests.support.waiting import until

INTERRUPTED = "reconfleet.io/interrupted"
each = pytest.mark.parametrize("backend", ["s3", "s3_dynamodb", "pg"], indirect=True)


def kill_in_mid_apply(project, replica, background, workspace, gate):
    """Kill the CLI, and leave the Workspace as it is when the worker dies at the same moment."""
    run = background(replica.attempt, workspace)
    gate.wait()
    until(lambda: "terraform_data.gate" in json.dumps(workspace.runs), 10)
    ((key, record),) = workspace.runs.items()
    os.killpg(project.launches[-1].pid, signal.SIGKILL)
    run.result()
    workspace.annotate(key, json.dumps(record))
    gate.open()


def unlock(workspace, *flags, answer=""):
    argv = [*RECONFLEET, "unlock", "workspace", workspace.name, "-n", workspace.namespace, *flags]
    return subprocess.run(argv, input=answer, capture_output=True, text=True, check=False)


@each
def test_a_workspace_is_created_polled_and_destroyed(project, replica, backend):
    workspace = project.add_workspace(GREETING + backend.block())
    replica.converge(workspace)
    assert project.launched() == ["init", "plan", "apply", "state pull"]
    assert (workspace.outputs, backend.workspaces()) == ({"greeting": "Hello, world"}, ["app"])
    before = workspace.read()
    replica.converge(workspace)
    assert (project.launched(), workspace.read()) == (["plan"], before)
    workspace.delete()
    replica.converge(workspace)
    assert project.launched() == ["state pull", "destroy", "workspace delete"]
    assert (workspace.read(), backend.workspaces()) == (None, [])
    assert project.names("v1", "Secret") == project.names(*LEASE) == []


@each
def test_an_existing_state_is_adopted_with_a_plan(project, replica, backend):
    cli = project.by_hand(GREETING + backend.block())
    for command in (["init"], ["workspace", "new", "app"], ["apply", "-auto-approve"]):
        assert cli(*command).wait() == 0
    workspace = project.add_workspace(GREETING + backend.block())
    replica.converge(workspace)
    assert (project.launched(), workspace.ready) == (["init", "plan"], True)


@each
def test_a_killed_apply_is_unlocked_and_halts_until_a_person_has_seen_what_it_made(
    project, replica, background, backend
):
    gate = project.gate()
    workspace = project.add_workspace(gate.resource + backend.block())
    kill_in_mid_apply(project, replica, background, workspace, gate)
    for _ in range(2):
        assert "to = terraform_data.before_gate" in replica.fail(workspace)
    assert (workspace.runs, gate.entries) == ({}, 1)
    said = workspace.condition("Interrupted")["message"]
    assert "without being in the state: terraform_data.before_gate (ID " in said
    assert "terraform_data.gate (begun)" in said

    workspace.annotate(INTERRUPTED, None)
    replica.converge(workspace)
    assert (workspace.ready, workspace.condition("Interrupted"), gate.entries) == (True, {}, 2)
    workspace.delete()
    replica.converge(workspace)
    assert (workspace.read(), backend.workspaces()) == (None, [])


def test_a_deletion_does_not_hide_what_a_killed_apply_made(project, replica, background, pg):
    gate = project.gate()
    workspace = project.add_workspace(gate.resource + pg.block())
    kill_in_mid_apply(project, replica, background, workspace, gate)
    workspace.delete()
    for _ in range(2):
        assert "terraform_data.before_gate (ID " in replica.fail(workspace)
    workspace.annotate(INTERRUPTED, None)
    replica.converge(workspace)
    assert (workspace.read(), pg.workspaces()) == (None, [])


@pytest.mark.parametrize("backend", ["s3", "s3_dynamodb"], indirect=True)
def test_unlock_releases_a_lock_whose_work_directory_is_gone(
    project, new_replica, background, backend, monkeypatch
):
    gate = project.gate()
    workspace = project.add_workspace(gate.resource + backend.block())
    kill_in_mid_apply(project, new_replica("gone"), background, workspace, gate)
    assert "is running its apply on gone" in unlock(workspace).stderr
    monkeypatch.setattr(locks, "SILENT_AFTER", timedelta(0))
    ((key, record),) = workspace.runs.items()
    workspace.annotate(key, json.dumps(record | {"renewed": "2020-01-01T00:00:00Z"}))
    replica = new_replica("next")
    assert f"`reconfleet unlock workspace app -n {project.namespace}`" in replica.fail(workspace)
    assert "before_gate" in workspace.condition("Interrupted")["message"]

    declined = unlock(workspace, answer="n\n")
    assert (declined.returncode, "the state is locked by " in declined.stdout) == (1, True)
    assert "not wrong" in unlock(workspace, "--id=wrong").stderr
    assert "reconfleet.io/unlock" not in workspace.annotations
    confirmed = background(unlock, workspace, answer="y\n")
    until(lambda: "reconfleet.io/unlock" in workspace.annotations)
    assert "was interrupted" in replica.fail(workspace)
    assert "is no longer held" in confirmed.result().stdout
    assert "has no lock to release" in unlock(workspace).stderr


def test_the_live_lock_of_another_workspace_is_never_offered(project, new_replica, background, s3):
    gate, metadata = project.gate(), {"annotations": {"crossplane.io/external-name": "app"}}
    owner = project.add_workspace(gate.resource + s3.block())
    spec = {"managementPolicies": ["Observe"]}
    observer = project.add_workspace(s3.block(), "observer", metadata=metadata, spec=spec)
    run = background(new_replica("a").converge, owner)
    gate.wait()
    observer.annotate("reconfleet.io/unlock", "any")
    error = new_replica("b").fail(observer)
    assert f"locked by our apply of {owner.key.label} on a, which is still running" in error
    assert "has no lock to release" in unlock(observer).stderr
    gate.open()
    run.result()
    assert "force-unlock" not in project.launched()
