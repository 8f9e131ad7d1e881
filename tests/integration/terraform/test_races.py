"""What others write to the cluster in the middle of a reconcile is neither lost nor overlooked."""

import pytest

from app.kube.conditions import timestamp
from tasks.terraform.model.kinds import FINALIZER, NAMESPACED_API
from tests.integration.terraform.project import GREETING


@pytest.fixture
def before(replica, monkeypatch):
    """Call `action` once, just before the replica's first matching request."""
    transport = replica.fleet.kube.transport
    send = transport.send

    def arrange(method, path_end, action):
        def intercept(verb, path, **options):
            if verb == method and path.endswith(path_end):
                monkeypatch.setattr(transport, "send", send)
                action()
            return send(verb, path, **options)

        monkeypatch.setattr(transport, "send", intercept)

    return arrange


def add_condition(handle):
    theirs = {"type": "Audited", "status": "True", "reason": "Passed"}
    conditions = [
        *handle.status.get("conditions", []),
        theirs | {"lastTransitionTime": timestamp()},
    ]
    handle.patch({"status": {"conditions": conditions}}, "status")


def test_a_workspaces_status_keeps_another_controllers_condition(project, replica, before):
    workspace = project.add_workspace(GREETING + 'output "sparse" { value = { a = null } }')
    before("PATCH", "/status", lambda: add_condition(workspace))
    replica.converge(workspace)
    assert (workspace.ready, workspace.condition("Audited").get("status")) == (True, "True")
    assert workspace.outputs["sparse"] == {"a": None}


def test_a_provider_configs_status_keeps_another_controllers_condition(project, replica, before):
    config = project.config
    before("PATCH", "/status", lambda: add_condition(config))
    replica.converge(config)
    assert (config.status["users"], config.condition("Audited").get("status")) == (0, "True")


@pytest.mark.parametrize("finalizers", [[], ["example.test/backup"]])
def test_nothing_is_applied_with_a_provider_config_released_before_its_usage_was_recorded(
    project, replica, new_replica, before, finalizers
):
    config = project.add_config("ProviderConfig", "own", metadata={"finalizers": finalizers})
    spec = {"providerConfigRef": {"kind": "ProviderConfig", "name": "own"}}
    workspace, other = project.add_workspace(spec=spec), new_replica()
    other.converge(config)
    before("POST", "/providerconfigusages", lambda: (config.delete(), other.converge(config)))
    assert ("is being deleted" if finalizers else "does not exist") in replica.fail(workspace)
    assert project.launched() == project.names(NAMESPACED_API, "ProviderConfigUsage") == []


def test_a_provider_config_outlives_a_user_that_ran_before_the_config_did(project, replica):
    workspace = project.add_workspace()
    replica.converge(workspace)
    project.config.delete()
    workspace.delete()
    replica.converge(workspace)
    assert (workspace.read(), project.launched()[-1]) == (None, "destroy")


def test_a_workspace_cannot_move_to_a_provider_config_that_is_being_deleted(project, replica):
    workspace, config = project.add_workspace(), project.add_config("ProviderConfig", "own")
    for handle in (workspace, config):
        replica.converge(handle)
    config.delete()
    workspace.patch({"spec": {"providerConfigRef": {"kind": "ProviderConfig", "name": "own"}}})
    assert "is being deleted" in replica.fail(workspace)


def test_a_deleted_workspace_that_is_edited_at_the_last_moment_keeps_its_finalizer(
    project, replica, before
):
    workspace = project.add_workspace(metadata={"finalizers": [FINALIZER]})
    workspace.delete()
    before("PATCH", "/workspaces/app", lambda: workspace.annotate("crossplane.io/paused", "true"))
    replica.converge(workspace)
    assert workspace.read()["metadata"]["finalizers"] == [FINALIZER]
