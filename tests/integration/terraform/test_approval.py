"""A plan that needs approval is applied once it is approved, and as it was shown."""

import pytest

from app.core.errors import FleetError, Interrupted
from app.fleet.survey import Survey
from tasks.terraform.act.cli.commands import Terraform
from tests.integration.terraform.project import DATABASE, annotated, command


@pytest.fixture
def database(project, replica):
    workspace = project.add_workspace(DATABASE, metadata=annotated(approval="destructive"))
    replica.converge(workspace)
    assert project.launched() == ["init", "plan", "show", "apply"]
    return workspace


def test_only_a_destructive_plan_waits_and_a_changed_one_asks_again(project, replica, database):
    before = database.outputs
    database.set_vars(note="in place")
    replica.converge(database)
    replica.converge(database)
    assert project.launched() == ["plan", "show", "apply", "plan"]

    database.set_vars(engine="v2")
    assert replica.converge(database).stalled
    first = database.awaited
    assert (project.held_locks, database.runs) == ([], {})
    assert "terraform_data.db must be replaced" in database.condition("UpToDate")["message"]
    shown = command("show", first).stdout
    assert f"replace terraform_data.db (ID {before['id']}; it cannot be changed in place)" in shown
    assert 'triggers_replace: "v1" -> "v2"  # forces replacement' in shown
    command("approve", first)
    database.set_vars(engine="v3")
    replica.converge(database)
    assert (database.outputs, database.awaited in (None, first)) == (before, False)
    with pytest.raises(FleetError, match="may have changed"):
        command("approve", first)

    database.annotate("reconfleet.io/approve", database.awaited)
    assert replica.converge(database).stalled is None
    assert (database.ready, database.outputs == before) == (True, False)
    assert replica.runtime.waiting_approvals() == Survey(replica.fleet.store).stalled() == {}
    database.set_vars(engine="v1")
    replica.converge(database)
    assert database.awaited  # The annotation's id was for one plan.
    database.set_vars(engine="v3")
    replica.converge(database)
    assert (database.ready, replica.runtime.waiting_approvals()) == (True, {})


def test_a_crash_after_the_apply_does_not_repeat_it(project, replica, database, monkeypatch):
    launch = Terraform.launch

    def crash(terraform, given, should_stop):
        finished = launch(terraform, given, should_stop)
        if given.name == "apply":
            raise Interrupted("crashed")
        return finished

    module = DATABASE + 'variable "token" { ephemeral = true }'  # A saved plan leaves it out.
    database.edit(module=module, vars=[{"key": "token", "value": "any"}])
    database.annotate("reconfleet.io/replace", "terraform_data.db")
    before = database.outputs
    replica.converge(database)
    command("approve", database.awaited)
    with monkeypatch.context() as patched:
        patched.setattr(Terraform, "launch", crash)
        assert replica.attempt(database).error == "crashed"
    replica.converge(database)
    assert (database.ready, database.outputs == before) == (True, False)
    assert database.condition("Interrupted") == {}  # The plan showed that it had finished.
    assert (project.launched().count("apply"), replica.fleet.approvals.requests()) == (1, [])


def test_a_destroy_waits(project, replica, database):
    database.delete()
    replica.converge(database)
    assert "delete terraform_data.db" in command("show", database.awaited).stdout
    assert project.resources() == {"db": "ok"}
    command("approve", database.awaited)
    replica.converge(database)
    assert (database.read(), replica.fleet.approvals.requests()) == (None, [])
    assert project.names("v1", "Secret") == ["reconfleet-plan-key"]


def test_the_setting_makes_every_plan_wait_until_an_annotation_says_otherwise(project, new_replica):
    replica = new_replica(WORKSPACE_APPROVAL="Always")
    workspace = project.add_workspace(DATABASE, applyArgs=["-var", "note=given", "-parallelism=1"])
    replica.converge(workspace)
    assert 'input: "given"' in command("show", workspace.awaited).stdout
    workspace.annotate("reconfleet.io/approval", "destuctive")
    workspace.annotate("reconfleet.io/run-needs-approval", '"As format 2 stored it."')
    assert "Use never, destructive or always" in replica.fail(workspace)
    assert "apply" not in project.launched()
    workspace.annotate("reconfleet.io/approval", "never")
    replica.converge(workspace)
    assert (workspace.ready, replica.fleet.approvals.requests()) == (True, [])
    assert "reconfleet.io/run-needs-approval" not in workspace.annotations


def test_an_approval_does_not_outlast_a_change_to_what_init_is_given(project, replica):
    always = annotated(approval="always")
    workspace, ids = project.add_workspace(DATABASE + project.backend(), metadata=always), set()
    for edit in (
        lambda: None,
        lambda: workspace.edit(initArgs=["-upgrade"]),
        lambda: project.config.patch({"spec": {"backendFile": "insecure = false"}}),
    ):
        edit()
        replica.converge(workspace)
        ids.add(workspace.awaited)
    assert len(ids - {None}) == 3
