"""What one team writes on its own Workspaces cannot hold another team's for good."""

import json
from datetime import UTC, datetime

from tests.integration.terraform.project import GREETING, LEASE, advice, annotated, command
from tests.integration.terraform.teams import provisioner

FORGED_APPLY = {
    "id": "1",
    "command": "apply",
    "replica": "any",
    "who": "ann@laptop",
    "token": "any",
    "started": "2000-01-01T00:00:00Z",
    "renewed": "2999-01-01T00:00:00Z",
}


def neighbour(project, **annotations):
    """A Workspace of a confined team, which says that it is in its first apply."""
    forged = {"state": '{"address": "any"}', "run_1": json.dumps(FORGED_APPLY)}
    metadata = annotated(**forged | annotations) | {"namespace": project.add_namespace()}
    return project.add_workspace(metadata=metadata)


def test_an_owner_can_destroy_what_another_team_depends_on(project, replica):
    workspace = project.add_workspace()
    replica.converge(workspace)
    neighbour(project, depends_on=f"{project.namespace}/app")
    workspace.delete()
    replica.converge(workspace)
    assert project.resources() == {"greeting": "ok"}
    workspace.annotate(*advice(workspace.condition("Synced")["message"], "ignore-dependents-in"))
    replica.converge(workspace)
    assert (workspace.read(), project.launched()[-1]) == (None, "destroy")


def test_another_teams_annotations_block_neither_an_adoption_nor_an_unlock(project, new_replica):
    replica = new_replica(WORKSPACE_TRUSTED_NAMESPACES=project.namespace)
    cli = project.by_hand(GREETING + project.backend())
    for words in (["init"], ["workspace", "new", "app"], ["apply", "-auto-approve"]):
        assert cli(*words).wait() == 0
    forger, workspace = neighbour(project), project.add_workspace(GREETING + project.backend())
    assert replica.converge(workspace).stalled
    assert forger.namespace in workspace.condition("Synced")["message"]
    command("approve", workspace.awaited)
    replica.converge(workspace)
    assert workspace.ready

    info = {"ID": "held", "Operation": "apply", "Who": "ann@laptop"}
    info["Created"] = datetime.now(UTC).isoformat()
    held = {"metadata": {"annotations": {"app.terraform.io/lock-info": json.dumps(info)}}}
    held["spec"] = {"holderIdentity": "held"}
    project.kube.patch(*LEASE, project.namespace, "lock-tfstate-app-shared", held)
    workspace.set_vars(name="again")
    assert f"{forger.key.label} says that it holds this lock" in replica.fail(workspace)
    workspace.annotate("reconfleet.io/unlock", workspace.annotations["reconfleet.io/locked"])
    replica.converge(workspace)
    assert workspace.outputs == {"greeting": "Hello, again"}


def test_a_huge_unsaved_state_halts_and_stays_out_of_etcd(project, replica):
    script = "truncate -s 257M errored.tfstate"
    workspace = project.add_workspace(provisioner(script))
    for _ in range(2):
        assert "over the limit of 256 MiB" in replica.fail(workspace)
    assert [run["unsaved"] for run in workspace.runs.values()] == [True]
    assert not any("unsaved" in name for name in project.names("v1", "Secret"))
    assert (project.work_directory(workspace) / "errored.tfstate").exists()
