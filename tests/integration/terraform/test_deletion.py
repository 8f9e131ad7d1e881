"""Deletion ends, whatever has broken, and never hides a resource that is left."""

import pytest

from app.api import KubeError
from app.core.errors import Interrupted
from app.kube.conditions import timestamp
from tasks.terraform.act.cli.commands import Terraform
from tasks.terraform.act.history import read_history
from tasks.terraform.act.state.claims import StateClaims
from tasks.terraform.explain import obstacles
from tasks.terraform.model.history import SUCCEEDED
from tasks.terraform.model.kinds import FINALIZER
from tests.integration.terraform.project import GREETING, LEASE


def assert_gone_without_trace(project, workspace):
    assert workspace.read() is None
    assert project.names("v1", "Secret") == project.names(*LEASE) == []


def test_an_empty_state_releases_the_finalizer_although_no_plan_can_succeed(project, replica):
    workspace = project.add_workspace('output "vpc" { value = file("/no/such/vpc") }')
    replica.fail(workspace)
    workspace.delete()
    replica.converge(workspace)
    assert_gone_without_trace(project, workspace)
    assert "plan" not in project.launched()


def test_a_failed_destroy_keeps_the_finalizer_and_says_why(project, replica):
    vpc = project.folder / "vpc"
    vpc.touch()
    workspace = project.add_workspace(f"""
        resource "terraform_data" "subnet" {{
          provisioner "local-exec" {{
            when    = destroy
            command = "cat {vpc}"
          }}
        }}
    """)
    replica.converge(workspace)
    vpc.unlink()
    workspace.delete()
    error = replica.fail(workspace)
    assert error.startswith("delete failed: destroy: Error")
    assert "No such file" in " ".join(error.split())
    assert workspace.condition("Ready")["reason"] == "Deleting"
    assert project.resources() == {"subnet": "ok"}
    vpc.touch()
    replica.converge(workspace)
    assert_gone_without_trace(project, workspace)


def test_a_destroy_that_leaves_resources_keeps_the_finalizer(project, replica):
    module = GREETING + 'resource "terraform_data" "other" {}'
    workspace = project.add_workspace(module, destroyArgs=["-target=terraform_data.other"])
    replica.converge(workspace)
    workspace.delete()
    assert "left 1 resources" in replica.fail(workspace)
    assert project.resources() == {"greeting": "ok"}


@pytest.mark.parametrize(("status", "reason"), [("True", "Available"), ("False", "Deleting")])
def test_a_workspace_taken_over_from_upstream_is_not_let_go_unseen(
    project, replica, status, reason
):
    env = [{"name": "KEY", "secretKeyRef": {"name": "absent", "key": "key"}}]
    workspace = project.add_workspace(env=env, metadata={"finalizers": [FINALIZER]})
    ready = {"type": "Ready", "status": status, "reason": reason, "lastTransitionTime": timestamp()}
    workspace.patch({"status": {"conditions": [ready]}}, "status")
    workspace.delete()
    for _ in range(2):
        assert "absent does not exist" in replica.fail(workspace)
    assert workspace.condition("Ready")["status"] == status


def test_a_destroy_waits_for_other_finalizers(project, replica):
    workspace = project.add_workspace(metadata={"finalizers": ["example.test/backup"]})
    replica.converge(workspace)
    workspace.delete()
    replica.converge(workspace)
    assert project.resources() == {"greeting": "ok"}
    assert obstacles(replica.runtime, workspace.read()) == [
        "Its destroy waits for these finalizers to go: example.test/backup."
    ]
    workspace.patch({"metadata": {"finalizers": [FINALIZER]}})
    replica.converge(workspace)
    assert_gone_without_trace(project, workspace)


@pytest.mark.parametrize("step", ["destroy", "workspace delete", "release"])
def test_a_crash_after_any_step_still_ends_with_nothing_left(project, replica, monkeypatch, step):
    workspace = project.add_workspace(GREETING + project.backend() * (step == "workspace delete"))
    replica.converge(workspace)
    workspace.delete()
    launch, release = Terraform.launch, StateClaims.release

    def after(name, result):
        if name == step:
            raise Interrupted("crashed")
        return result

    with monkeypatch.context() as patched:
        patched.setattr(Terraform, "launch", lambda s, c, w: after(c.name, launch(s, c, w)))
        patched.setattr(StateClaims, "release", lambda *given: after("release", release(*given)))
        assert replica.attempt(workspace).error == "crashed"
    replica.converge(workspace)
    project.remove("v1", "Secret", "tfstate-default-shared")
    project.remove(*LEASE, "lock-tfstate-default-shared")
    assert_gone_without_trace(project, workspace)


def test_a_destroy_is_recorded_once_although_answers_are_lost(project, replica, monkeypatch):
    def lossy(method, path, **options):
        answer = send(method, path, **options)
        if "workspaceruns" in path and method != "GET" and (method, path) not in lost:
            lost.add((method, path))
            raise KubeError("timed out")
        return answer

    workspace, transport, lost = project.add_workspace(), replica.fleet.kube.transport, set()
    replica.converge(workspace)
    workspace.delete()
    send = transport.send
    monkeypatch.setattr(transport, "send", lossy)
    replica.converge(workspace)
    runs = read_history(replica.runtime, workspace.key)
    assert [(run["action"], run["result"]) for run in runs] == [
        ("destroy", SUCCEEDED),
        ("apply", SUCCEEDED),
    ]
