"""A team works with a token for its own namespace, and nothing else."""

import json
import re

import pytest
import redis

from app.api import KubeError
from app.core.keys import Kind
from app.kube.approvals import APPROVAL
from tasks.terraform.model.history import API, PLAN, RUN
from tests.integration.terraform.project import DATABASE, LEASE, real_cli
from tests.integration.terraform.servers import Files, Repository, serving
from tests.support.teams import ROLES, Person, admission_policy
from tests.support.waiting import until

SUBNET = 'resource "terraform_data" "subnet" { input = "10.0.0.0/24" }'
EDITED_BY = "reconfleet.io/edited-by"


@pytest.fixture
def repository(project):
    made = Repository(project.folder / "served" / "infra")
    made.commit({"main.tf": DATABASE})
    with serving(Files.of(project.folder / "served")) as server:
        made.address = f"git::{server.url}/infra/.git?ref=main"
        yield made


def branch(repository, name, files):
    repository.git("checkout", "-B", name)
    commit = repository.commit(files)
    repository.git("checkout", "main")
    return commit


def label(project, name, value):
    patch = {"metadata": {"labels": {f"reconfleet.io/{name}": value}}}
    project.kube.patch("v1", "Namespace", "", project.namespace, patch)


def stored(project):
    kinds = (("v1", "Secret"), LEASE, (API, RUN), ("tf.m.upbound.io/v1beta1", "Workspace"))
    return [project.kube.list(*kind, project.namespace) for kind in kinds]


def awaited(person, kind="workspace", name="app"):
    def find():
        return re.search(r"reconfleet show (\w+)", person.run("explain", kind, name).text)

    return until(find)[1]


@pytest.mark.slow
def test_a_team_plans_merges_and_approves_with_a_token_for_one_namespace(
    project, repository, start_fleet
):
    sandbox, namespace, app = project.sandbox, project.namespace, ("workspace", "app")
    ann, bob = (
        Person(sandbox, namespace, "ann", *ROLES),
        Person(sandbox, namespace, "bob", "approver"),
    )
    eve = Person(sandbox, project.add_namespace(), "eve", *ROLES)
    start_fleet(WORKSPACE_TRUSTED_NAMESPACES="", TERRAFORM_BINARY=str(real_cli()))
    workspace = project.add_workspace(repository.address, source="Remote")
    workspace.wait_ready()

    def applied(count):
        entries = json.loads(ann.run("history", *app, "--json").text)
        return [entry["result"] for entry in entries] == ["succeeded"] * count and entries

    def is_hidden_from_eve(*arguments):
        done = eve.run(*arguments, "-n", namespace)
        return done.code == 1 and "is forbidden" in done.text

    with admission_policy(project.kube):
        label(project, "second-person", "true")
        commit = branch(repository, "add-subnet", {"subnet.tf": SUBNET})
        until(lambda: applied(1))
        before = stored(project)
        with ann.start("plan", *app, "--ref", "add-subnet", "--markdown") as planning:
            id_ = re.search(r"reconfleet approve (\w+)", planning.stderr.readline())[1]
            assert commit in bob.run("show", id_).text
            assert [person.run("approve", id_).code for person in (ann, ann, bob)] == [0, 1, 0]
            comment = planning.stdout.read()
        assert planning.returncode == 2
        assert f"### Plan of Workspace {namespace}/app at {commit[:12]}: 1 change" in comment
        assert 'create terraform_data.subnet\n    input: "10.0.0.0/24"' in comment
        assert (stored(project), project.names(API, PLAN)) == (before, [])

        # A merge names nobody whom Kubernetes knows, so it takes two people.
        repository.git("merge", "add-subnet")
        repository.git("update-server-info")
        assert ann.run("requeue", *app).code == 0
        id_ = awaited(ann)
        assert "create terraform_data.subnet" in ann.run("show", id_).text
        assert all(is_hidden_from_eve(command, id_) for command in ("show", "approve"))
        assert "Waits for a second person" in ann.run("approve", id_).text
        assert "Refused" in ann.run("approve", id_).text
        assert "Approved" in bob.run("approve", id_).text
        until(lambda: applied(2))

        def edit(person, engine, signed_by):
            spec = {"forProvider": {"varmap": {"engine": engine}}}
            patch = {"metadata": {"annotations": {EDITED_BY: signed_by.name}}, "spec": spec}
            person.kube.patch(*workspace.where, patch)

        with pytest.raises(KubeError, match="must name whoever edits"):
            edit(ann, "v2", signed_by=bob)
        edit(ann, "v2", signed_by=ann)
        with pytest.raises(KubeError, match="must name whoever edits"):
            workspace.set_vars(note="Under Ann's name")
        id_ = awaited(ann)
        assert f"Refused: {ann.name} made the edit" in ann.run("approve", id_).text
        assert "Approved" in bob.run("approve", id_).text
        until(lambda: applied(3) and not project.names(*APPROVAL))

    with redis.Redis.from_url(sandbox.env["REDIS_URL"]) as client:
        client.flushdb()
    signed, merge, _ = applied(3)
    assert (signed["cause"], signed["edited_by"], signed["approved_by"]) == (
        "edit",
        ann.name,
        bob.name,
    )
    assert (merge["cause"], merge["commit"]) == ("commit", commit)
    assert merge["approved_by"] == f"{ann.name} and {bob.name}"
    assert merge["changes"] == ["created terraform_data.subnet"]
    assert "terraform_data.subnet: Creation complete" in bob.run("logs", *app).text
    events = [event["message"] for event in ann.kube.list("v1", "Event", namespace)]
    assert any(f"Commit {commit[:12]}. Approved by {bob.name}." in text for text in events)
    for command in ("explain", "logs", "history", "requeue", "plan"):
        assert is_hidden_from_eve(command, *app), command


class TestBranchPlans:
    @pytest.fixture
    def plan(self, project, new_replica):
        """Answer a request in this process. The namespace is trusted."""
        replica = new_replica(TERRAFORM_BINARY=str(real_cli()))

        def answer(workspace, ref):
            spec = {"group": workspace.key.group, "workspace": workspace.name, "ref": ref}
            request = project.add(API, PLAN, f"plan-{len(project.names(API, PLAN))}", spec=spec)
            assert replica.run(Kind.of(API, PLAN).key(*request.where[2:])).error is None
            return request.status

        return answer

    def test_a_branch_is_confined_even_in_a_trusted_namespace(self, project, repository, plan):
        (marker := project.folder / "marker").write_text("the worker's own")
        branch(repository, "curious", {"read.tf": f'output "x" {{ value = file("{marker}") }}'})
        workspace = project.add_workspace(repository.address, source="Remote")
        assert "permission denied" in plan(workspace, "curious")["plan"]["error"]

    def test_a_ref_that_cannot_be_planned_says_why(self, project, repository, plan):
        workspace = project.add_workspace(repository.address, source="Remote")
        assert "no branch or tag 'a&ref=main'" in plan(workspace, "a&ref=main")["plan"]["error"]
        assert "git would misread" in plan(workspace, "--upload-pack=x")["plan"]["error"]
        workspace.annotate("crossplane.io/paused", "true")
        assert plan(workspace, "main")["plan"]["error"] == "It is paused."
        inline = project.add_workspace(DATABASE, "inline")
        assert "not a git address" in plan(inline, "main")["plan"]["error"]

    def test_with_no_policy_a_branch_runs_only_if_it_may_go_unreviewed(
        self, project, repository, plan
    ):
        workspace = project.add_workspace(repository.address, source="Remote")
        label(project, "second-person", "true")
        assert "admission policy" in plan(workspace, "main")["plan"]["error"]
        label(project, "branch-plans", "unreviewed")
        found = plan(workspace, "main")["plan"]
        assert (len(found["changes"]), found["notes"]) == (2, ["This would wait for approval."])

    def test_asking_takes_the_planners_role(self, project):
        project.add_workspace()
        viewer = Person(project.sandbox, project.namespace, "vic", "viewer", "approver")
        assert "takes the planner's role" in viewer.run("plan", "workspace/app").text
