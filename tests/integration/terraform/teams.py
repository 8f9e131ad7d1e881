"""What the tests of confinement share: a replica that trusts no namespace, and a team's objects."""

import json

from app.sandbox import binaries
from tests.integration.terraform.project import real_cli


def distrustful(new_replica, **env):
    defaults = {"WORKSPACE_TRUSTED_NAMESPACES": "", "TERRAFORM_BINARY": str(real_cli())}
    return new_replica(**defaults | env)


def use_mirror(project, monkeypatch, *providers, more=""):
    """Give the worker a CLI configuration whose mirror has these providers."""
    mirror = binaries.provider_mirror(project.folder / "mirror", providers)
    config = project.folder / "worker.tfrc"
    method = f"filesystem_mirror {{ path = {json.dumps(str(mirror))} }}"
    config.write_text(f"provider_installation {{\n{method}\n}}\n{more}")
    monkeypatch.setenv("TF_CLI_CONFIG_FILE", str(config))
    return mirror


def provisioner(script, name="script", **settings):
    more = "".join(f"{key} = {value}\n" for key, value in settings.items())
    block = f'provisioner "local-exec" {{\ncommand = {json.dumps(script)}\n{more}}}'
    return f'resource "terraform_data" "{name}" {{\n{block}\n}}\n'


def reports(script):
    """A module whose output `seen` is what a provisioner prints, errors included."""
    value = 'terraform_data.script.id == "" ? "" : file("${terraform_data.name.output}")'
    return (
        provisioner(f"({script}) > seen 2>&1; true")
        + 'resource "terraform_data" "name" {\ninput = "seen"\n'
        + "depends_on = [terraform_data.script]\n}\n"
        + f'output "seen" {{ value = {value} }}\n'
    )


def service_account(project, name="deployer", **annotations):
    annotations = {"reconfleet.io/allow-workspaces": "true", **annotations}
    project.add("v1", "ServiceAccount", name, metadata={"annotations": annotations})
    return {"annotations": {"reconfleet.io/service-account": name}}


def own_config(project, **spec):
    """Make a namespaced ProviderConfig, and return the part of a spec that refers to it."""
    project.add_config("ProviderConfig", "own", **spec)
    return {"providerConfigRef": {"kind": "ProviderConfig", "name": "own"}}
