"""The state that the fleet supplies: how the CLI reaches it, its size, and its versions."""

import json

import pytest

from app.core.errors import FleetError
from tasks.terraform.act.state.store import StateStore
from tests.integration.terraform.project import GREETING, LEASE, advice, command
from tests.integration.terraform.teams import distrustful
from tests.support.waiting import until

COUNTED = """
variable "n" { default = 1 }
resource "terraform_data" "server" { count = var.n }
output "ids" { value = terraform_data.server[*].id }
"""
LARGE = """
resource "random_bytes" "large" { length = 700000 }
output "digest" { value = nonsensitive(sha256(random_bytes.large.hex)) }
"""


def state(action, workspace, *flags):
    return command("state", action, "workspace", workspace.name, "-n", workspace.namespace, *flags)


def test_a_confined_run_keeps_its_workspaces_name_and_its_state_can_be_handed_back(
    project, new_replica
):
    module = COUNTED + 'output "name" { value = terraform.workspace }'
    for_a_provider = {"KUBE_CONFIG_PATH": "/elsewhere", "KUBE_CTX": "production"}
    env = [{"name": name, "value": value} for name, value in for_a_provider.items()]
    workspace = project.add_workspace(module, env=env)
    distrustful(new_replica).converge(workspace)
    assert workspace.outputs["name"] == "app"

    suffix = project.state_secret()["metadata"]["labels"]["tfstateSecretSuffix"]
    cli = project.by_hand(module + project.backend(suffix))
    assert cli("init").wait() == cli("workspace", "select", "app").wait() == 0
    assert cli("plan", "-detailed-exitcode").wait() == 0


def test_a_team_cannot_have_the_worker_read_anothers_state(project, new_replica):
    replica = distrustful(new_replica)
    theirs = project.add_workspace()
    replica.converge(theirs)
    record = theirs.annotations["reconfleet.io/state"]
    annotations = {"reconfleet.io/state": record}
    annotations["reconfleet.io/copy-state"] = json.loads(record)["lineage"]
    ours = project.add_workspace(
        metadata={"namespace": project.add_namespace(), "annotations": annotations}
    )
    assert "not on record" in replica.fail(ours)
    assert ours.outputs is None


def test_a_state_larger_than_a_secret_is_applied_and_destroyed(project, new_replica):
    workspace = project.add_workspace(LARGE)
    new_replica("a").converge(workspace)
    before = workspace.outputs
    parts = project.kube.list("v1", "Secret", project.namespace)
    assert len(parts) > 2
    assert all(part["metadata"]["finalizers"] for part in parts)
    new_replica("b").converge(workspace)
    assert (workspace.outputs, project.launched().count("apply")) == (before, 1)
    workspace.delete()
    new_replica("b").converge(workspace)
    assert project.names("v1", "Secret") == project.names(*LEASE) == []


def test_a_destroy_that_cannot_unlock_leaves_no_lock_or_state(project, new_replica, monkeypatch):
    replica, workspace = new_replica("a"), project.add_workspace(COUNTED)
    replica.converge(workspace)
    set_lock, refused = StateStore.set_lock, []

    def never_release(store, seen, holder, info):
        if not holder:
            refused.append(seen)
            raise FleetError("The Kubernetes API did not answer.")
        set_lock(store, seen, holder, info)

    monkeypatch.setattr(StateStore, "set_lock", never_release)
    workspace.delete()
    replica.converge(workspace)
    assert refused
    assert project.names("v1", "Secret") == project.names(*LEASE) == []


@pytest.mark.slow
def test_a_state_that_outgrew_its_backend_can_be_moved(project, replica):
    workspace = project.add_workspace(GREETING + project.backend())
    replica.converge(workspace)
    workspace.edit(module=GREETING + LARGE + project.backend())
    assert "could not be saved" in replica.fail(workspace)
    workspace.edit(module=GREETING + LARGE)
    error = replica.fail(workspace)
    assert "was meant for another backend" in error
    workspace.annotate(*advice(error, "copy-state"))
    project.launched()
    replica.converge(workspace)
    assert (workspace.ready, "apply" in project.launched()) == (True, False)
    assert "reconfleet.io/copy-state" not in workspace.annotations


def test_an_older_state_halts_until_the_newer_version_is_restored(project, replica):
    workspace = project.add_workspace(COUNTED)
    replica.converge(workspace)
    backup = project.state_secret()
    workspace.set_vars(n="2")
    replica.converge(workspace)
    before = workspace.outputs
    name = backup["metadata"]["name"]
    project.kube.patch("v1", "Secret", project.namespace, name, {"data": backup["data"]})
    assert "this backend holds serial" in replica.fail(workspace)

    rows = [line.split() for line in state("list", workspace).stdout.splitlines()[1:]]
    assert [row[0] for row in rows] == ["2", "1"]
    assert rows[1][1] == "(current)"
    pulled = json.loads(state("pull", workspace, "--version=2").stdout)
    assert pulled["outputs"]["ids"]["value"] == before["ids"]
    state("restore", workspace, "--version=2", "--yes")
    replica.converge(workspace)
    assert workspace.outputs == before

    declined = state("restore", workspace, "--version=1")
    assert (declined.exit_code, before["ids"][1] in declined.stdout) == (1, True)
    state("restore", workspace, "--version=1", "--yes")
    replica.converge(workspace)
    assert [id_ in before["ids"] for id_ in workspace.outputs["ids"]] == [True, False]
    with pytest.raises(FleetError, match="9 is not kept"):
        state("pull", workspace, "--version=9")


@pytest.mark.parametrize("declared", [False, True])
def test_a_halt_at_a_missing_state_leaves_room_for_its_backup(project, new_replica, declared):
    workspace = project.add_workspace(COUNTED + project.backend() * declared)
    new_replica("a").converge(workspace)
    before, backup = workspace.outputs, project.state_secret()
    project.remove("v1", "Secret", backup["metadata"]["name"])
    stored = project.kube.list("v1", "Secret", project.namespace)
    assert ") is missing. " in new_replica("b").fail(workspace)
    assert project.kube.list("v1", "Secret", project.namespace) == stored

    del backup["metadata"]["resourceVersion"]
    project.kube.create(backup)
    new_replica("b").converge(workspace)
    assert workspace.outputs == before


@pytest.mark.slow
def test_a_state_outlives_its_namespace_and_can_be_moved_out(project, new_replica):
    doomed, workspace = project.add_namespace(), project.add_workspace(COUNTED)
    new_replica(WORKSPACE_STATE_NAMESPACE=doomed).converge(workspace)
    before = workspace.outputs
    project.kube.delete("v1", "Namespace", "", doomed)

    def left():
        found = project.kube.list("v1", "Secret", doomed)
        return ["deletionTimestamp" in secret["metadata"] for secret in found]

    until(lambda: all(left()))
    assert left() == [True]
    replica = new_replica()
    workspace.annotate(*advice(replica.fail(workspace), "copy-state"))
    replica.converge(workspace)
    assert (workspace.outputs, left()) == (before, [])


@pytest.mark.slow
def test_an_encrypted_state_is_kept_and_destroyed(project, replica):
    encryption = """
        terraform {
          encryption {
            key_provider "pbkdf2" "key" {
              passphrase = "sixteen letters or more"
              iterations = 200000
            }
            method "aes_gcm" "main" { keys = key_provider.pbkdf2.key }
            state { method = method.aes_gcm.main }
          }
        }
    """
    workspace = project.add_workspace(GREETING + encryption)
    replica.converge(workspace)
    assert workspace.outputs == {"greeting": "Hello, world"}
    assert "encrypted" in state("list", workspace).stdout
    workspace.delete()
    replica.converge(workspace)
    assert project.names("v1", "Secret") == []
