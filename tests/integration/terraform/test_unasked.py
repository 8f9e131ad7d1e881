"""Only a direct order destroys, and nothing is made twice. In doubt, a Workspace waits."""

import json
import os
import re
import signal

import pytest

from app.api.run import ActiveRun
from app.core.errors import Interrupted
from app.kube.client import CRD
from tasks.terraform.act.state.backend import supplied_secret
from tasks.terraform.act.state.store import StateStore
from tasks.terraform.cluster import Cluster
from tasks.terraform.model.kinds import TOFU_NAMESPACED_API
from tests.integration.terraform.project import DATABASE, GREETING, annotated, command
from tests.integration.terraform.teams import distrustful
from tests.support.waiting import until

SERVERS = """
variable "names" { default = [] }
variable "image" { default = "v1" }
resource "terraform_data" "server" {
  for_each         = toset(var.names)
  triggers_replace = var.image
}
output "names" { value = keys(terraform_data.server) }
"""
KEEPING = {"managementPolicies": ["Observe", "Create", "Update"]}


def servers(project, **spec):
    """Return a Workspace whose variables are in a ConfigMap, and what edits that."""
    config_map = project.add("v1", "ConfigMap", "vars", data={"vars": 'names = ["a", "b", "c"]'})
    var_file = {"source": "ConfigMapKey", "configMapKeyRef": {"name": "vars", "key": "vars"}}
    workspace = project.add_workspace(SERVERS, varFiles=[var_file], spec=spec)
    return workspace, lambda text: config_map.patch({"data": {"vars": text}})


def test_a_plan_that_deletes_everything_waits_unless_an_edit_asked_for_it(project, replica):
    workspace, set_file = servers(project)
    replica.converge(workspace)
    set_file('names = ["a", "b"]\nimage = "v2"')
    replica.converge(workspace)
    set_file("")
    assert replica.converge(workspace).stalled
    assert "deletes every resource" in workspace.condition("Synced")["message"]
    workspace.set_vars(image="unrelated")
    replica.converge(workspace)
    assert (workspace.outputs, bool(workspace.awaited)) == ({"names": ["a", "b"]}, True)

    set_file('names = ["a"]')
    replica.converge(workspace)
    assert (workspace.ready, replica.runtime.waiting_approvals()) == (True, {})
    workspace.edit(varFiles=[])
    replica.converge(workspace)
    assert workspace.outputs == {"names": []}


def test_without_delete_a_deletion_waits_but_a_replacement_does_not(project, replica):
    workspace, _ = servers(project, **KEEPING)
    replica.converge(workspace)
    workspace.set_vars(image="v2")
    replica.converge(workspace)
    assert workspace.ready
    workspace.edit(varmap={"names": ["a", "b"]})
    replica.converge(workspace)
    assert "leaves out Delete" in workspace.condition("Synced")["message"]
    assert workspace.outputs == {"names": ["a", "b", "c"]}
    command("approve", workspace.awaited)
    replica.converge(workspace)
    assert (workspace.ready, workspace.outputs) == (True, {"names": ["a", "b"]})


def test_a_destroy_that_contradicts_orphan_waits(project, replica):
    workspace = project.add_cluster_workspace(
        deletionPolicy="Orphan", managementPolicies=["Observe", "Create", "Delete"]
    )
    replica.converge(workspace)
    workspace.delete()
    replica.converge(workspace)
    assert project.resources(workspace.name) == {"greeting": "ok"}
    assert "deletionPolicy is Orphan, but" in workspace.condition("Synced")["message"]
    command("approve", workspace.awaited)
    replica.converge(workspace)
    assert (workspace.read(), project.launched()[-1]) == (None, "apply")


@pytest.mark.slow
def test_deleting_the_crd_destroys_nothing(project, replica):
    api, kube = TOFU_NAMESPACED_API, project.kube
    config = project.add_config("ProviderConfig", "own", api)
    spec = {"forProvider": {"source": "Inline", "module": GREETING}}
    spec["providerConfigRef"] = {"kind": "ProviderConfig", "name": "own"}
    workspaces = [project.add(api, "Workspace", name, spec=spec) for name in ("app", "paused")]
    for workspace in workspaces:
        replica.converge(workspace)
    workspaces[1].annotate("crossplane.io/paused", "true")
    name = f"workspaces.{api.partition('/')[0]}"
    crd = kube.get(*CRD, "", name) | {"metadata": {"name": name}}
    kube.delete(*CRD, "", name)
    try:
        until(lambda: all("deletionTimestamp" in w.read()["metadata"] for w in workspaces))
        for workspace in workspaces:
            replica.attempt(workspace)
        until(lambda: kube.get(*CRD, "", name) is None, 20)
        assert project.resources() == project.resources("paused") == {"greeting": "ok"}
        config.delete()
        until(lambda: replica.converge(config) and config.read() is None)
    finally:
        kube.apply(crd)
        project.sandbox.wait_served(crd)


@pytest.mark.parametrize("outcome", ["kept", "approved"])
def test_a_restored_workspace_whose_owner_has_gone_is_not_destroyed(project, replica, outcome):
    old = project.add_workspace()
    replica.converge(old)
    backup = old.read()["metadata"]
    project.remove(*old.where[:2], old.name)
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": old.uid}
    kept = {name: backup[name] for name in ("annotations", "finalizers")}
    restored = project.add_workspace(metadata=kept | {"ownerReferences": [owner]})
    restored.delete()  # As the garbage collector is about to.
    for _ in range(2):
        assert replica.converge(restored).stalled
    assert "deleted before it ran" in restored.condition("Synced")["message"]
    if outcome == "kept":
        restored.patch({"spec": KEEPING})
    else:
        command("approve", restored.awaited)
    replica.converge(restored)
    assert (restored.read(), "destroy" in project.launched()) == (None, outcome == "approved")
    assert replica.fleet.approvals.requests() == []


@pytest.mark.parametrize("declared", [True, False])
def test_a_state_passes_to_another_namespace_only_with_an_administrators_approval(
    project, replica, declared
):
    project.config.patch({"spec": {"configuration": project.backend() * declared}})
    theirs = project.add_workspace(DATABASE, "cache", spec=KEEPING)
    replica.converge(theirs)
    before, record = theirs.outputs, theirs.annotations["reconfleet.io/state"]
    theirs.delete()
    replica.converge(theirs)
    elsewhere = {"namespace": project.add_namespace()}
    if not declared:
        bystander = project.add_workspace(GREETING, "cache", metadata=elsewhere)
        replica.converge(bystander)  # It is not even told of that state.
        lineage = re.search(r'"lineage":"(.*?)"', record)[1]
        elsewhere = {"namespace": project.add_namespace()} | annotated(copy_state=lineage)
    ours = project.add_workspace(DATABASE, "cache", metadata=elsewhere)
    assert replica.converge(ours).stalled
    assert theirs.key.label in ours.condition("Synced")["message"]
    ours.annotate("reconfleet.io/approve", ours.awaited)
    replica.converge(ours)
    assert ours.outputs is None
    command("approve", ours.awaited)
    replica.converge(ours)
    assert (ours.outputs, replica.fleet.approvals.requests()) == (before, [])


def orphan(replica, workspace):
    """Apply a Workspace that keeps its resources, and delete it. Return its outputs and lineage."""
    replica.converge(workspace)
    left = workspace.outputs, json.loads(workspace.annotations["reconfleet.io/state"])["lineage"]
    workspace.delete()
    replica.converge(workspace)
    return left


def named_cache(**annotations):
    metadata = annotated(**annotations)
    metadata["annotations"]["crossplane.io/external-name"] = "cache"
    return metadata


def test_of_a_state_that_was_adopted_before_only_the_latest_copy_is_adopted(project, replica):
    def add(name, *names, **annotations):
        metadata = named_cache(**annotations)
        module = SERVERS + 'output "ids" { value = values(terraform_data.server)[*].id }'
        varmap = {"names": names}
        return project.add_workspace(module, name, metadata=metadata, spec=KEEPING, varmap=varmap)

    # The API server lists Secrets by name, so this order puts the outdated copy first.
    first, second = sorted(
        "ab", key=lambda name: supplied_secret(f"{project.namespace}/{name}", "", "cache").name
    )
    _, lineage = orphan(replica, add(first, "x"))
    latest, _ = orphan(replica, add(second, "x", "y", copy_state=lineage))
    third = add("c", "x", "y", copy_state=lineage)
    replica.converge(third)
    assert third.outputs == latest


def test_a_team_that_gives_its_own_state_anothers_lineage_gains_nothing(project, new_replica):
    replica = distrustful(new_replica)
    _, lineage = orphan(replica, project.add_workspace(DATABASE, "cache", spec=KEEPING))
    elsewhere = {"namespace": project.add_namespace()}
    place = supplied_secret(f"{elsewhere['namespace']}/decoy", project.namespace, "decoy")
    blank = json.dumps({"version": 4, "lineage": lineage, "serial": 1}).encode()
    # Its module could do the same, through the endpoint.
    StateStore(Cluster(project.kube, replica.runtime), place).save(blank, "a module")
    orphan(replica, project.add_workspace(GREETING, "decoy", metadata=elsewhere, spec=KEEPING))
    metadata = elsewhere | annotated(copy_state=lineage)
    ours = project.add_workspace(DATABASE, "cache", metadata=metadata)
    replica.attempt(ours)
    assert ours.outputs is None


def test_what_a_killed_apply_made_is_imported_and_not_made_again(project, replica, background):
    gate, made = project.gate(), project.folder / "made"
    module = f"""
        resource "random_id" "db" {{
          byte_length = 8
          provisioner "local-exec" {{ command = "echo once >> {made}" }}
        }}
    """
    waits = gate.resource.replace("[terraform_data.", "[random_id.db, terraform_data.")
    workspace = project.add_workspace(module + waits)
    run = background(replica.fail, workspace)
    gate.wait()
    os.killpg(project.launches[-1].pid, signal.SIGKILL)
    run.result()
    gate.open()
    error = replica.fail(workspace)
    assert "was interrupted" in error
    (block,) = re.findall(r"import \{\n  to = random_id.db\n.*\n\}", error)
    workspace.edit(module=module + waits + block)
    error = replica.fail(workspace)
    assert ("random_id.db" in error, "may have made terraform_data.gate." in error) == (False, True)
    workspace.annotate("reconfleet.io/interrupted", None)
    replica.converge(workspace)
    assert (made.read_text(), project.resources()["db"]) == ("once\n", "ok")


def test_an_apply_that_outlasts_its_lease_is_reported(project, replica, monkeypatch):
    def check(_):
        if gate.entries:
            raise Interrupted("Redis has been uninstalled")

    gate, spec = project.gate(), {"writeConnectionSecretToRef": {"name": "out"}}
    workspace = project.add_workspace(GREETING + gate.resource, spec=spec)
    monkeypatch.setattr(ActiveRun, "check", check)
    gate.open()
    replica.attempt(workspace)
    assert (workspace.ready, project.secret("out")) == (True, {"greeting": "Hello, world"})


def test_nothing_asks_for_an_approval_that_has_been_given(project, replica):
    module = 'resource "terraform_data" "a" {\n provisioner "local-exec" { command = "false" }\n}'
    workspace = project.add_workspace(module, metadata=annotated(approval="always"))
    replica.converge(workspace)
    command("approve", id_ := workspace.awaited)
    assert "local-exec provisioner error" in replica.fail(workspace)
    explained = command("explain", "workspace", workspace.name, "-n", workspace.namespace).stdout
    assert id_ not in explained + str(workspace.status)
