"""What a confined run writes, prints and fetches: kept where it should be, masked and bounded."""

import json
import logging
import shutil
import tracemalloc

import pytest

from tasks.terraform.model import limits
from tests.integration.terraform.project import GREETING
from tests.integration.terraform.servers import Files, serving
from tests.integration.terraform.teams import distrustful, own_config, provisioner


@pytest.fixture
def replica(new_replica):
    return distrustful(new_replica)


def test_an_edit_keeps_the_files_that_the_module_wrote(project, replica):
    module = """
        resource "local_file" "config" {
          filename = "config.txt"
          content  = "settings"
        }
        resource "terraform_data" "server" { triggers_replace = local_file.config.content_md5 }
        output "id" { value = terraform_data.server.id }
    """
    workspace = project.add_workspace(module)
    replica.converge(workspace)
    server = workspace.outputs["id"]
    workspace.edit(module=module + 'output "more" { value = 1 }')
    replica.converge(workspace)
    assert workspace.outputs == {"id": server, "more": 1}


def test_a_value_stays_masked_after_its_secret_is_rotated_or_dropped(project, new_replica, caplog):
    caplog.set_level(logging.INFO)
    secret = project.add_secret("db", password="first-hunter2")
    module = """
        variable "password" { default = "plain" }
        resource "terraform_data" "login" {
          triggers_replace = var.password
          input            = var.password
          provisioner "local-exec" {
            when    = destroy
            command = "echo rejected ${self.input}; exit 3"
          }
        }
    """
    env = [{"name": "TF_VAR_password", "secretKeyRef": {"name": "db", "key": "password"}}]
    workspace = project.add_workspace(module, env=env, enableTerraformCLILogging=True)
    distrustful(new_replica).converge(workspace)
    secret.patch({"stringData": {"password": "second-swordfish"}})
    for edit in ({"env": env}, {"env": []}):
        workspace.edit(**edit)
        error = distrustful(new_replica).fail(workspace)
        assert "rejected [redacted]" in " ".join(error.split())
    assert "hunter2" not in json.dumps([workspace.read(), workspace.events, caplog.text])


def test_part_of_a_secret_is_masked(project, replica):
    project.add_secret("db", login="ann|correcthorsebattery")
    env = [{"name": "TF_VAR_login", "secretKeyRef": {"name": "db", "key": "login"}}]
    module = 'variable "login" {}\noutput "n" { value = tonumber(split("|", var.login)[1]) }'
    workspace = project.add_workspace(module, env=env)
    assert 'convert "[redacted]"' in " ".join(replica.fail(workspace).split())
    assert "horse" not in json.dumps([workspace.read(), workspace.events])


def test_a_download_uses_the_workspaces_proxy_and_authority(project, replica):
    (project.folder / "tree").mkdir()
    (project.folder / "tree/main.tf").write_text(GREETING)
    packed = shutil.make_archive(project.folder / "module", "gztar", project.folder / "tree")
    credentials, asked = project.sandbox.credentials, []

    class Proxy(Files):
        def translate_path(self, path):
            asked.append(path)
            return packed

    project.add_secret("authority", pem=credentials.certificate.read_text())
    ref = {"namespace": project.namespace, "name": "authority", "key": "pem"}
    spec = own_config(
        project, credentials=[{"filename": "ca.pem", "source": "Secret", "secretRef": ref}]
    )
    with serving(Files.of(project.folder), credentials) as host, serving(Proxy) as proxy:
        address = f"{host.url}/module.tar.gz"
        workspace = project.add_workspace(address, source="Remote", spec=spec)
        assert "CERTIFICATE_VERIFY_FAILED" in replica.fail(workspace)
        workspace.edit(env=[{"name": "SSL_CERT_FILE", "value": "ca.pem"}])
        replica.converge(workspace)
        proxied = f"{proxy.url}/proxied.tgz"
        env = {"http_proxy": proxy.url, "no_proxy": "example.test"}
        workspace.edit(module=proxied, env=[{"name": k, "value": v} for k, v in env.items()])
        replica.converge(workspace)
    assert asked == [proxied]


@pytest.mark.slow
def test_a_run_that_fills_the_disk_is_stopped_and_its_files_go(project, replica, monkeypatch):
    monkeypatch.setattr(limits, "RUN_BYTES", 8 * limits.MIB)
    workspace = project.add_workspace(provisioner("head -c 9000000 /dev/zero > big; sleep 20"))
    assert "of the worker's disk" in replica.fail(workspace)
    directory = project.work_directory(workspace)
    assert not (directory / "big").exists()
    workspace.edit(module=GREETING)
    replica.converge(workspace)


@pytest.mark.slow
def test_a_talkative_run_does_not_grow_the_worker(project, replica, monkeypatch):
    monkeypatch.setattr(limits, "KEPT_OUTPUT_BYTES", 64 * limits.KIB)
    workspace = project.add_workspace()
    replica.converge(workspace)
    workspace.edit(module=provisioner(f"yes {'x' * 999} | head -n 5000"))
    tracemalloc.start()
    try:
        replica.converge(workspace)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 5 * limits.MIB
