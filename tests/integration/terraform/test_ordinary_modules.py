"""Modules that need more than their own text: variables at init, providers, inputs at destroy."""

import shutil

import pytest

from app.sandbox import binaries
from tests.integration.terraform.project import DATABASE, GREETING, advice, annotated
from tests.integration.terraform.servers import Repository, StateStore, serving
from tests.integration.terraform.teams import own_config, provisioner, use_mirror

VERSIONS = "reconfleet.io/provider-versions"
ENCRYPTED = """
variable "passphrase" {}
variable "greeter" {}
module "greeter" { source = var.greeter }
output "greeting" { value = module.greeter.greeting }
terraform {
  encryption {
    key_provider "pbkdf2" "key" {
      passphrase = var.passphrase
      iterations = 200000
      key_length = 16
    }
    method "aes_gcm" "method" { keys = key_provider.pbkdf2.key }
    state { method = method.aes_gcm.method }
    plan { method = method.aes_gcm.method }
  }
}
"""


@pytest.mark.slow
def test_variables_reach_every_command(project, new_replica):
    repository = Repository(project.folder / "greeter")
    repository.commit({"main.tf": GREETING})
    backend = project.backend("${var.suffix}") + 'variable "suffix" {}'
    workspace = project.add_workspace(
        ENCRYPTED + backend,
        metadata=annotated(approval="destructive"),
        vars=[{"key": "passphrase", "value": "correct horse battery staple"}],
        varmap={"greeter": f"git::file://{repository.folder}", "suffix": "chosen"},
    )
    replica = new_replica(TERRAFORM_BINARY=str(binaries.tool("tofu")))
    replica.converge(workspace)
    assert workspace.outputs == {"greeting": "Hello, world"}
    workspace.annotate("reconfleet.io/approval", None)
    workspace.delete()
    replica.converge(workspace)
    assert workspace.read() is None


def test_the_http_backend_names_the_annotation_that_it_needs(project, replica):
    with serving(StateStore) as server:
        backend = f'terraform {{\n backend "http" {{ address = "{server.url}" }}\n}}'
        error = replica.fail(project.add_workspace(backend))
    assert "Set the annotation crossplane.io/external-name to default" in error


def test_a_module_with_a_var_file_can_move_its_state_from_another_backend(project, replica):
    with serving(StateStore) as server:
        server.state, server.down = b"", False
        workspace = project.add_workspace(
            DATABASE + f'terraform {{\n backend "http" {{ address = "{server.url}" }}\n}}',
            metadata={"annotations": {"crossplane.io/external-name": "default"}},
            varmap={"note": "from a file"},
        )
        replica.converge(workspace)
        before = workspace.outputs
        workspace.edit(module=DATABASE)
        workspace.annotate(*advice(replica.fail(workspace), "copy-state"))
        replica.converge(workspace)
    assert (workspace.outputs, project.resources("default")) == (before, {"db": "ok"})


@pytest.mark.slow
def test_every_replica_installs_the_version_that_the_first_chose(project, new_replica, monkeypatch):
    mirror, first = use_mirror(project, monkeypatch, "null"), binaries.PROVIDERS["null"].version

    def publish(version):
        for folder in mirror.glob(f"*/hashicorp/null/{first}"):
            shutil.copytree(folder, folder.with_name(version))

    def installed_by(host):
        new_replica(host).converge(workspace)
        lock_file = project.folder / host / workspace.uid / ".terraform.lock.hcl"
        return lock_file.read_text().partition("version")[2].split('"')[1]

    module = 'resource "null_resource" "a" {}\n'
    workspace = project.add_workspace(module)
    assert installed_by("a") == first
    publish("90.0.0")
    assert installed_by("b") == first
    assert workspace.annotations[VERSIONS].endswith(f"/hashicorp/null={first}")
    newer = 'terraform {\nrequired_providers {\nnull = { version = ">= 90" }\n}\n}'
    workspace.edit(module=module + newer)
    assert installed_by("b") == "90.0.0"
    publish("91.0.0")
    assert installed_by("a") == "90.0.0"
    workspace.annotate(VERSIONS, None)
    assert installed_by("a") == "91.0.0"
    workspace.annotate(VERSIONS, 'null="')
    assert "must list HOST/NAMESPACE/TYPE=VERSION" in new_replica("a").fail(workspace)


def test_a_destroy_still_has_the_inputs_that_were_deleted_before_it(project, replica):
    ref = {"namespace": project.namespace, "name": "inputs", "key": "a"}
    inputs = [project.add_secret("inputs", a="from-secret")]
    inputs += [project.add("v1", "ConfigMap", "inputs", data={"a": "from-config-map"})]
    local = {"name": "inputs", "key": "a"}
    seen = project.folder / "seen"
    workspace = project.add_workspace(
        provisioner(f"echo $A $B $(cat key) > {seen}", when="destroy"),
        env=[{"name": "A", "secretKeyRef": local}, {"name": "B", "configMapKeyRef": local}],
        spec=own_config(
            project, credentials=[{"filename": "key", "source": "Secret", "secretRef": ref}]
        ),
    )
    replica.converge(workspace)
    for handle in inputs:
        handle.delete()
    assert "inputs does not exist" in replica.fail(workspace)
    workspace.delete()
    replica.converge(workspace)
    assert seen.read_text() == "from-secret from-config-map from-secret\n"
    assert (workspace.read(), project.names("v1", "Secret")) == (None, [])
