"""A state has one owner however its backend is spelled, and moves only when told to."""

import json

import pytest

from tasks.terraform.act.cli.commands import Terraform
from tests.backends.servers import Postgres
from tests.integration.terraform.project import GREETING, LEASE, advice

EXTERNAL_NAME = "crossplane.io/external-name"
OTHER = 'resource "terraform_data" "other" {}'
both = pytest.mark.parametrize("backend", ["s3", "pg"], indirect=True)


def rivals(project, backend, name="shared"):
    metadata = {"annotations": {EXTERNAL_NAME: name}}
    return (
        project.add_workspace(GREETING + backend.block(), "first", metadata=metadata),
        project.add_workspace(OTHER + backend.block(respelled=True), "second", metadata=metadata),
    )


def assert_untouched(project, replica, workspace):
    project.launched()
    replica.converge(workspace)
    assert "apply" not in project.launched()


@both
def test_a_second_spelling_of_a_state_is_refused_and_destroys_nothing(project, replica, backend):
    first, second = rivals(project, backend)
    replica.converge(first)
    assert f"belongs to {first.key.label}" in replica.fail(second)
    second.delete()
    replica.converge(second)
    assert second.read() is None
    assert_untouched(project, replica, first)


@pytest.mark.parametrize("name", ["shared", "default"])
def test_of_two_that_find_one_state_empty_only_one_applies(
    project, new_replica, s3, monkeypatch, name
):
    (first, second), launch, outcomes = rivals(project, s3, name), Terraform.launch, {}

    def overtaken(terraform, command, should_stop):
        if command.name == "apply":
            monkeypatch.setattr(Terraform, "launch", launch)
            outcomes[second] = new_replica("b").attempt(second)
        return launch(terraform, command, should_stop)

    monkeypatch.setattr(Terraform, "launch", overtaken)
    replica = new_replica("a")
    outcomes[first] = replica.attempt(first)
    winner, loser = sorted(outcomes, key=lambda workspace: outcomes[workspace].error is not None)
    assert f"belongs to {winner.key.label}" in replica.fail(loser)
    assert_untouched(project, replica, winner)


def test_a_claim_of_the_last_release_holds_against_another_spelling(project, replica, pg):
    first, second = rivals(project, pg)
    replica.converge(first)
    for name in project.names(*LEASE):  # That release claimed the address, and said no more.
        if name.startswith("reconfleet-state-"):
            bare = {"metadata": {"labels": None, "annotations": None}}
            project.kube.patch(*LEASE, project.namespace, name, bare)
        else:
            project.kube.delete(*LEASE, project.namespace, name)
    assert f"belongs to {first.key.label}" in replica.fail(second)
    assert_untouched(project, replica, first)


def test_namesakes_in_two_databases_both_run(project, replica, pg):
    module, made = GREETING + 'terraform {\n backend "pg" {}\n}', []
    for database in (pg.database, Postgres(pg.port).database, pg.database):
        env = {"PG_CONN_STR": pg.url(""), "PGDATABASE": database}
        env = [{"name": name, "value": value} for name, value in env.items()]
        metadata = {"namespace": project.add_namespace()}
        made.append(project.add_workspace(module, env=env, metadata=metadata))
    for workspace in made[:2]:
        replica.converge(workspace)
    assert f"belongs to {made[0].key.label}" in replica.fail(made[2])


@pytest.mark.parametrize("password", ["Zq7#Wv9xKp", "Zq7/Wv9xKp", "Zq7Wv9#x/Kp", "Zq7%Wv9xKp"])
def test_no_part_of_a_password_that_breaks_its_url_is_shown(project, replica, pg, caplog, password):
    project.add_secret("pg", url=pg.url().replace(pg.PASSWORD, password))
    env = [{"name": "PG_CONN_STR", "secretKeyRef": {"name": "pg", "key": "url"}}]
    workspace = project.add_workspace(GREETING + 'terraform {\n backend "pg" {}\n}', env=env)
    assert "init: " in replica.fail(workspace)
    shown = json.dumps([workspace.read(), workspace.events, caplog.text])
    assert [part for part in ("Zq7", "%Wv", "Wv9") if part in shown] == []


def test_one_annotation_moves_a_state_to_another_backend(project, new_replica, s3, pg):
    module = 'resource "terraform_data" "db" {}\noutput "id" { value = terraform_data.db.id }\n'
    project.add_secret("pg", url=pg.url())
    workspace = project.add_workspace(module)
    new_replica("a").converge(workspace)
    before = workspace.outputs
    secret = [{"name": "PG_CONN_STR", "secretKeyRef": {"name": "pg", "key": "url"}}]
    moves = {"b": ('terraform {\n backend "pg" {}\n}', secret), "c": (s3.block(), None)}
    for host, (block, env) in moves.items():
        replica = new_replica(host)
        workspace.edit(module=module + block, env=env)
        error = replica.fail(workspace)
        workspace.annotate("reconfleet.io/copy-state", "another-lineage")
        assert replica.fail(workspace) == error
        workspace.annotate(*advice(error, "copy-state"))
        replica.converge(workspace)
        assert (workspace.outputs, project.launched().count("apply")) == (before, host == "b")
        assert "reconfleet.io/copy-state" not in workspace.annotations
    assert s3.workspaces() == pg.workspaces() == ["app"]

    module += OTHER
    workspace.edit(module=module + s3.block())
    replica.converge(workspace)
    workspace.edit(module=module + pg.block())
    error = replica.fail(workspace)
    assert "this backend holds serial" in error
    workspace.annotate(*advice(error, "copy-state"))
    assert_untouched(project, replica, workspace)
