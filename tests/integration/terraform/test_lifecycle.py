"""A Workspace from creation to deletion, on provider-terraform's CRDs if they are at hand."""

import json

import pytest
from redis import Redis

from app.core.errors import Interrupted
from tasks.terraform.act.state.journal import Journal
from tasks.terraform.model.kinds import CLUSTER_API, FINALIZER, NAMESPACED_API
from tests.integration.terraform.project import GREETING, LEASE
from tests.support.waiting import until

OUTPUTS = """
output "text" { value = "plain" }
output "nested" { value = { list = [1, 2.5], nothing = null } }
output "password" {
  value     = "hunter2"
  sensitive = true
}
"""


@pytest.fixture
def world(official_sandbox):
    return official_sandbox


def versions(project):
    kinds = [("v1", "Secret"), ("v1", "Event"), LEASE]
    kinds += [(NAMESPACED_API, kind) for kind in ("Workspace", "ProviderConfigUsage")]
    found = [item for kind in kinds for item in project.kube.list(*kind, project.namespace)]
    return {item["metadata"]["uid"]: item["metadata"]["resourceVersion"] for item in found}


def test_a_create_takes_two_launches_a_poll_one_and_a_delete_one(project, replica, monkeypatch):
    spec = {"writeConnectionSecretToRef": {"name": "out"}}
    workspace = project.add_workspace(GREETING + OUTPUTS, spec=spec)
    replica.converge(workspace)
    assert project.launched() == ["init", "apply"]
    assert workspace.ready
    assert workspace.read()["metadata"]["finalizers"] == [FINALIZER]
    assert workspace.annotations["crossplane.io/external-name"] == "app"
    assert workspace.runs == {}

    before, methods = versions(project), []
    replica.converge(workspace)  # The first plan after an apply goes into the history.
    assert project.launched() == ["plan"]
    transport = replica.fleet.kube.transport
    send = transport.send
    monkeypatch.setattr(transport, "send", lambda *a, **k: methods.append(a[0]) or send(*a, **k))
    assert 60 <= replica.converge(workspace).after_seconds <= 780
    assert project.launched() == ["plan"]
    assert set(methods) == {"GET"}
    assert versions(project) == before

    workspace.delete()
    replica.converge(workspace)
    assert project.launched() == ["destroy"]
    assert workspace.read() is None
    until(lambda: project.names("v1", "Secret") == [])
    assert project.names(*LEASE) == []
    assert not project.work_directory(workspace).exists()


def test_outputs_reach_the_status_and_the_secret_and_leave_both(project, replica):
    spec = {"writeConnectionSecretToRef": {"name": "out"}}
    workspace = project.add_workspace(OUTPUTS, spec=spec)
    replica.converge(workspace)
    assert workspace.outputs == {"text": "plain", "nested": {"list": [1, 2.5], "nothing": None}}
    assert project.secret("out") == {
        "text": "plain",
        "nested": '{"list":[1,2.5],"nothing":null}',
        "password": "hunter2",
    }
    assert "hunter2" not in json.dumps(workspace.read()["status"])

    workspace.edit(module='output "text" { value = "new" }')
    replica.converge(workspace)
    assert workspace.outputs == project.secret("out") == {"text": "new"}
    assert workspace.status["observedGeneration"] == 2
    assert set(workspace.events) == {"CreatedExternalResource", "UpdatedExternalResource"}


def test_someone_elses_secret_is_not_overwritten(project, replica):
    project.add_secret("out", key="theirs")
    workspace = project.add_workspace(spec={"writeConnectionSecretToRef": {"name": "out"}})
    assert "belongs to something else" in replica.fail(workspace)
    assert project.secret("out") == {"key": "theirs"}


def test_an_orphaned_cluster_workspace_keeps_its_state_for_its_successor(project, replica):
    secret = {"name": "out", "namespace": project.namespace}
    first = project.add_cluster_workspace(
        deletionPolicy="Orphan", writeConnectionSecretToRef=secret
    )
    replica.converge(first)
    assert project.secret("out") == {"greeting": "Hello, world"}
    usage = project.kube.get(CLUSTER_API, "ProviderConfigUsage", "", first.uid)
    assert usage["resourceRef"]["name"] == first.name
    spec = first.read()["spec"]
    first.delete()
    replica.converge(first)
    assert first.read() is None
    until(lambda: "out" not in project.names("v1", "Secret"))
    project.launched()

    leftover = {"annotations": {"reconfleet.io/replace": "terraform_data.greeting"}}
    second = project.add(CLUSTER_API, "Workspace", first.name, metadata=leftover, spec=spec)
    replica.converge(second)
    assert project.launched() == ["init", "plan"]
    assert second.outputs == {"greeting": "Hello, world"}


def test_state_made_by_hand_is_adopted_with_an_empty_plan(project, replica):
    module = """
        resource "random_id" "id" { byte_length = 8 }
        output "id" { value = random_id.id.hex }
    """
    cli = project.by_hand(module + project.backend())
    for command in (["init"], ["workspace", "new", "legacy"], ["apply", "-auto-approve"]):
        assert cli(*command).wait() == 0
    before = project.state_secret("legacy")
    project.config.patch({"spec": {"configuration": project.backend()}})
    metadata = {"annotations": {"crossplane.io/external-name": "legacy"}}
    workspace = project.add_workspace(module, metadata=metadata)
    replica.converge(workspace)
    assert project.launched() == ["init", "plan"]
    assert workspace.ready
    assert len(workspace.outputs["id"]) == 16
    assert project.state_secret("legacy") == before


def test_a_paused_workspace_is_neither_applied_nor_destroyed(project, replica):
    workspace = project.add_workspace()
    replica.converge(workspace)
    project.launched()
    workspace.annotate("crossplane.io/paused", "true")
    workspace.delete()
    assert replica.converge(workspace).after_seconds is None
    assert workspace.condition("Synced")["reason"] == "ReconcilePaused"
    workspace.annotate("crossplane.io/paused", None)
    workspace.patch({"spec": {"managementPolicies": []}})
    replica.converge(workspace)
    assert project.launched() == []


def test_management_policies_bound_what_is_done(project, replica):
    workspace = project.add_workspace(spec={"managementPolicies": ["Observe"]})
    assert "does not allow Create" in replica.fail(workspace)
    workspace.patch({"spec": {"managementPolicies": ["Create"]}})
    assert "not a supported combination" in replica.fail(workspace)
    workspace.patch({"spec": {"managementPolicies": ["Observe", "Create"]}})
    replica.converge(workspace)
    workspace.edit(vars=[{"key": "name", "value": "drift"}])
    replica.converge(workspace)
    assert workspace.ready
    assert workspace.outputs == {"greeting": "Hello, world"}
    workspace.delete()
    replica.converge(workspace)
    assert workspace.read() is None
    assert project.resources() == {"greeting": "ok"}


def test_a_poll_repairs_drift_and_follows_its_own_interval(project, replica):
    file = project.folder / "managed"
    module = f'resource "local_file" "f" {{\n filename = "{file}"\n content = "wanted"\n}}'
    metadata = {"annotations": {"reconfleet.io/poll-interval": "20s"}}
    workspace = project.add_workspace(module, metadata=metadata)
    assert replica.converge(workspace).after_seconds <= 32
    file.write_text("drifted")
    replica.converge(workspace)
    assert file.read_text() == "wanted"
    workspace.annotate("reconfleet.io/poll-interval", "soon")
    assert "poll-interval is 'soon'" in replica.fail(workspace)


def test_a_provider_config_outlives_its_users_and_counts_only_its_own(project, replica):
    other = {"namespace": project.add_namespace()}
    ours = project.add_config("ProviderConfig", "default")
    namesake = project.add_config("ProviderConfig", "default", metadata=other)
    spec = {"providerConfigRef": {"kind": "ProviderConfig", "name": "default"}}
    workspace = project.add_workspace(spec=spec)
    for handle in (workspace, ours, namesake):
        replica.converge(handle)
    assert (ours.status["users"], namesake.status["users"]) == (1, 0)
    for config in (ours, namesake):
        config.delete()
        replica.converge(config)
    assert namesake.read() is None
    assert ours.condition("Terminating")["reason"] == "InUse"
    assert "is being deleted" in replica.fail(project.add_workspace(name="late", spec=spec))

    workspace.delete()
    replica.converge(workspace)
    until(lambda: project.names(NAMESPACED_API, "ProviderConfigUsage") == [])
    replica.converge(ours)
    assert ours.read() is None


@pytest.mark.slow
def test_deleting_a_namespace_destroys_its_workspaces(project, replica):
    doomed = {"namespace": project.add_namespace()}
    config = project.add_config("ProviderConfig", "default", metadata=doomed)
    spec = {"providerConfigRef": {"kind": "ProviderConfig", "name": "default"}}
    workspace = project.add_workspace(metadata=doomed, spec=spec)
    replica.converge(workspace)
    replica.converge(config)
    project.kube.delete("v1", "Namespace", "", doomed["namespace"])
    until(lambda: all("deletionTimestamp" in h.read()["metadata"] for h in (workspace, config)))
    until(lambda: not project.kube.list(NAMESPACED_API, "ProviderConfigUsage", doomed["namespace"]))
    assert replica.converge(config).after_seconds
    replica.converge(workspace)
    replica.converge(config)
    assert project.launched()[-1] == "destroy"
    assert (workspace.read(), config.read()) == (None, None)


@pytest.mark.slow
def test_a_workspace_runs_on_these_crds_under_a_real_fleet(project, start_fleet):
    start_fleet()
    workspaces = [project.add_workspace(), project.add_cluster_workspace()]
    for workspace in workspaces:
        workspace.wait_ready()
        workspace.delete()
    until(lambda: not any(workspace.read() for workspace in workspaces))
    assert sorted(project.launched()) == sorted(["init", "apply", "destroy"] * 2)


def test_a_busy_provider_config_is_debounced_until_it_is_deleted(project, replica, monkeypatch):
    monkeypatch.setattr("tasks.terraform.reconcile.provider_config._DEBOUNCE_SECONDS_PER_USER", 3)
    replica.converge(project.config)
    project.config.patch({"status": {"users": 10}}, "status")
    assert replica.converge(project.config).after_seconds is None
    with Redis.from_url(project.sandbox.env["REDIS_URL"]) as redis:
        assert 0 < redis.ttl(f"rf3:debounce:{project.config.key}") <= 30
    project.config.delete()
    replica.converge(project.config)
    assert project.config.read() is None


def test_a_resource_is_replaced_once_however_long_the_request_stays(project, replica):
    workspace = project.add_workspace("""
        resource "terraform_data" "db" { for_each = toset(["a, b", "c"]) }
        output "ids" { value = [for db in terraform_data.db : db.id] }
    """)
    replica.converge(workspace)
    for request in ('terraform_data.db["a, b"]', 'terraform_data.db["a, b"] # again'):
        before = workspace.outputs["ids"]
        workspace.annotate("reconfleet.io/replace", request)
        for _ in range(2):
            replica.converge(workspace)
        assert [id_ in before for id_ in workspace.outputs["ids"]] == [False, True]
    assert project.launched() == ["init", "apply", *["plan", "show", "apply", "plan"] * 2]
    workspace.annotate("reconfleet.io/replace", "terraform_data.typo")
    assert "'terraform_data.typo', which is not in the state" in replica.fail(workspace)


@pytest.mark.parametrize("ending", ["fails", "dies"])
def test_a_resource_that_keeps_its_id_is_not_replaced_again_by_a_retry(
    project, replica, monkeypatch, ending
):
    record_result = Journal._record_result

    def die(journal, run, *rest):
        if run.command != "apply":
            return record_result(journal, run, *rest)
        journal._writer.annotate({run.key: run.annotation()})  # As its last renewal would.
        raise Interrupted("crashed")

    made = project.folder / "made"
    module = f"""
        resource "time_static" "db" {{
          rfc3339 = "2020-01-01T00:00:00Z"
          provisioner "local-exec" {{ command = "echo once >> {made}" }}
        }}
    """
    broken = """
        resource "terraform_data" "broken" {
          depends_on = [time_static.db]
          provisioner "local-exec" { command = "false" }
        }
    """
    workspace = project.add_workspace(module)
    replica.converge(workspace)
    workspace.annotate("reconfleet.io/replace", "time_static.db")
    workspace.edit(module=module + broken)
    with monkeypatch.context() as patched:
        if ending == "dies":
            patched.setattr(Journal, "_record_result", die)
        assert replica.attempt(workspace).error
    workspace.edit(module=module)
    replica.converge(workspace)
    assert made.read_text().split() == ["once"] * 2
