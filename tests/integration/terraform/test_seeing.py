"""What a Workspace did, is doing and would do can be read from any machine."""

import json

from tasks.terraform.model import limits
from tests.integration.terraform.project import DATABASE, LEASE, command
from tests.support.waiting import until


def logs(workspace):
    return command("logs", "workspace", workspace.name, "-n", workspace.namespace).stdout


def test_a_condition_sums_up_the_last_plan_and_reports_drift(project, replica):
    workspace = project.add_workspace(DATABASE)
    replica.converge(workspace)
    assert "1 added" in workspace.condition("UpToDate")["message"]
    workspace.patch({"spec": {"managementPolicies": ["Observe"]}})
    workspace.set_vars(engine="v2")
    replica.converge(workspace)
    found = workspace.condition("UpToDate")
    assert (found["status"], found["reason"]) == ("False", "Drifted")
    assert "      ~ triggers_replace\n" in logs(workspace)
    assert found["message"] == (
        "Plan: 1 to add, 0 to change, 1 to destroy. terraform_data.db must be replaced."
    )
    workspace.set_vars()
    replica.converge(workspace)
    assert workspace.condition("UpToDate")["reason"] == "NoChanges"

    text = logs(workspace)
    assert (text.count("=== Pass on"), "db: Creation complete" in text) == (2, True)


def test_the_log_of_a_running_pass_can_be_read_and_is_bounded(project, replica, background):
    gate = project.gate()
    noisy = gate.resource.replace('command = "', 'command = "seq 3000; ')
    workspace = project.add_workspace(noisy)
    run = background(replica.converge, workspace)
    gate.wait()
    until(lambda: "(local-exec): 3000" in logs(workspace))
    gate.open()
    run.result()
    text = logs(workspace)
    assert text.endswith("2 added, 0 changed, 0 destroyed.\n=== Done.\n")
    assert "[Earlier lines are left out.]" in text
    assert len(text) < limits.LOG_CHARACTERS + 200


def test_plan_covers_workspaces_and_changes_nothing(project, replica):
    def stored():
        kinds = (("v1", "Secret"), LEASE, existing.where[:2])
        return [project.kube.list(*kind, project.namespace) for kind in kinds]

    existing = project.add_workspace(DATABASE + project.backend())
    replica.converge(existing)
    assert command("plan").exit_code == 0
    existing.set_vars(engine="v2")
    project.add_workspace(DATABASE, "supplied")
    project.add_workspace(DATABASE + project.backend(), "declared")
    project.add_workspace("resource {", "broken")
    before, printed = stored(), command("plan", "--json")
    plans = {found["name"]: found for found in json.loads(printed.stdout)["plans"]}
    actions = {name: [c["action"] for c in found["changes"]] for name, found in plans.items()}
    assert actions == {
        "app": ["replace", "change"],
        "supplied": ["create", "create"],
        "declared": ["create", "create"],
        "broken": [],
    }
    assert (printed.exit_code, "init: " in plans["broken"]["error"]) == (1, True)
    assert stored() == before
