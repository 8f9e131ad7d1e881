"""provider-opentofu's kinds, on its own CRDs if they are at hand."""

import logging

import pytest

from app.kube.conditions import timestamp
from tasks.terraform.model.kinds import TOFU_CLUSTER_API, TOFU_NAMESPACED_API
from tests.integration.terraform.project import GREETING, LEASE, command


@pytest.fixture
def world(official_sandbox):
    return official_sandbox


def add_workspace(project, api_version, name):
    config = project.add_config("ProviderConfig", project.namespace, api_version)
    ref = {"name": config.name} | ({"kind": "ProviderConfig"} if config.namespace else {})
    parameters = {"source": "Inline", "module": GREETING, "enableTofuCLILogging": True}
    spec = {"providerConfigRef": ref, "forProvider": parameters}
    return config, project.add(api_version, "Workspace", name, spec=spec)


def test_they_run_tofu_whichever_cli_the_setting_names(project, new_replica, caplog):
    caplog.set_level(logging.INFO)
    other = project.folder / "terraform"
    other.write_text('#!/bin/sh\n[ "$1" = version ] && echo Terraform v1.5.5\n')
    other.chmod(0o700)
    replica = new_replica(TERRAFORM_BINARY=str(other))
    config, workspace = add_workspace(project, TOFU_CLUSTER_API, project.namespace)
    for handle in (workspace, config):
        replica.converge(handle)
    assert (workspace.outputs, config.status["users"]) == ({"greeting": "Hello, world"}, 1)
    assert "OpenTofu will perform" in caplog.text
    workspace.delete()
    replica.converge(workspace)
    assert (workspace.read(), project.names("v1", "Secret")) == (None, [])


def test_they_alone_wait_for_provider_opentofu_and_share_no_state_with_a_namesake(
    project, new_replica, start_fleet
):
    held = {"holderIdentity": "provider", "leaseDurationSeconds": 3600}
    held["renewTime"] = timestamp().replace("Z", ".000000Z")
    lease = project.add(*LEASE, "crossplane-leader-election-provider-opentofu", spec=held)
    start_fleet(PREDECESSOR_NAMESPACES=project.namespace)
    _, tofu = add_workspace(project, TOFU_NAMESPACED_API, "app")
    project.add_workspace().wait_ready()
    kind = "workspace.opentofu.m.upbound.io"
    assert "is held by provider" in command("explain", kind, "app", "-n", project.namespace).stdout
    assert tofu.condition("Synced") == {}
    lease.delete()
    tofu.wait_ready()
    assert sum(name.startswith("tfstate-app-") for name in project.names("v1", "Secret")) == 2
