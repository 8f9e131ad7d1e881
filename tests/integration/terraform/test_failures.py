"""A failure is reported once, without secrets, and counted as stalled if it needs a person."""

import json
from datetime import UTC, datetime

from app.fleet.survey import Survey
from tests.integration.terraform.project import GREETING, LEASE

PENDING = "crossplane.io/external-create-pending"


def test_only_a_halted_workspace_is_stalled_and_only_until_the_halt_is_lifted(project, replica):
    survey = Survey(replica.fleet.store)
    halted = project.add_workspace(metadata={"annotations": {PENDING: "2026-01-01T00:00:00Z"}})
    error = replica.fail(halted)
    assert survey.stalled() == {halted.key: error}

    halted.annotate(PENDING, None)
    replica.converge(halted)
    failing = project.add_workspace('output "halted" { value = tonumber("halted: ") }', "other")
    assert "halted: " in replica.fail(failing)
    assert survey.stalled() == {}


def test_a_failure_gets_one_event_that_holds_no_secret(project, replica):
    project.add_secret("login", word="correct-horse")
    reference = {"namespace": project.namespace, "name": "login", "key": "word"}
    workspace = project.add_workspace(
        'variable "word" {}\noutput "number" { value = tonumber(var.word) }',
        env=[{"name": "TF_VAR_word", "secretKeyRef": reference}],
    )
    error = replica.fail(workspace)
    assert "cannot convert" in error
    assert list(workspace.events.values()) == [error]
    assert "horse" not in json.dumps(workspace.events)


def test_a_locked_state_gets_one_event_although_its_error_gives_the_locks_age(project, replica):
    workspace = project.add_workspace(GREETING)
    replica.converge(workspace)
    (name,) = [name for name in project.names(*LEASE) if "-app-" in name]
    lock = {"ID": "held", "Who": "someone@elsewhere", "Operation": "OperationTypeApply"}
    lock["Created"] = datetime.now(UTC).isoformat()
    metadata = {"annotations": {"app.terraform.io/lock-info": json.dumps(lock)}}
    held = {"metadata": metadata, "spec": {"holderIdentity": "held"}}
    project.kube.patch(*LEASE, project.namespace, name, held)
    workspace.edit(vars=[{"key": "name", "value": "again"}])
    assert "the state is locked" in replica.fail(workspace)
    assert set(workspace.events) == {"CreatedExternalResource", "CannotUpdateExternalResource"}
