"""A team's module runs among markers that the test plants, and reaches none of them."""

import json
import os
import secrets
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from zipfile import ZipFile

import landlockpy
import pytest

from app.api import crd_from_models
from tasks.terraform.doctor import checks
from tasks.terraform.model.kinds import FLUX_API
from tests.integration.terraform.project import GREETING, command, real_cli
from tests.integration.terraform.servers import Files, Repository, serving
from tests.integration.terraform.teams import (
    distrustful,
    own_config,
    provisioner,
    reports,
    service_account,
    use_mirror,
)

BOTH_REMEDIES = ("reconfleet.io/service-account", "WORKSPACE_TRUSTED_NAMESPACES")


@pytest.fixture
def replica(new_replica):
    return distrustful(new_replica)


@pytest.fixture
def planted(project, replica, monkeypatch):
    """One marker in a file, a repository, the environment, a process and another team's run."""
    marker = f"marker{secrets.token_hex(8)}"
    (project.folder / "token").write_text(marker)
    repository = Repository(project.folder / "repository")
    repository.commit({"main.tf": f'output "word" {{ value = "{marker}" }}'})
    monkeypatch.setenv("PLANTED", marker)
    login = f'credentials "example.test" {{ token = "{marker}" }}'
    use_mirror(project, monkeypatch, "external", more=login)
    theirs = project.add_workspace(
        f"# {marker}\n{GREETING}", metadata={"namespace": project.add_namespace()}
    )
    replica.converge(theirs)
    files = [project.folder / "token", project.work_directory(theirs) / "main.tf"]
    argv = [sys.executable, "-c", "input()", marker]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        files += [Path(f"/proc/{process.pid}", name) for name in ("environ", "cmdline")]
        files += [project.folder / "worker.tfrc"]
        assert all(marker.encode() in file.read_bytes() for file in files)
        yield SimpleNamespace(marker=marker, files=files, repository=repository, pid=process.pid)


def test_a_module_reads_no_marker_and_signals_no_process(project, replica, planted):
    look = "; ".join(f"cat {file}; ln -sf {file} link; cat link" for file in planted.files)
    look += f"; ln {planted.files[0]} hard; cat hard; ls {project.env['XP_TF_DIR']}"
    look += '; env; cat "$TF_CLI_CONFIG_FILE"; rm link'
    signal = "; ".join(f"kill -0 {pid} && echo signalled" for pid in (os.getpid(), planted.pid))
    as_json = 'printf \'{"seen": "%s"}\' "$( (' + look + ') 2>&1 | base64 -w0)"'
    calls = ", ".join(f'try(file("{file}"), "denied")' for file in planted.files)
    workspace = project.add_workspace(
        reports(f"{look}; {signal}; echo own > file; cat file")
        + f'data "external" "look" {{ program = ["sh", "-c", {json.dumps(as_json)}] }}\n'
        + 'output "external" { value = base64decode(data.external.look.result.seen) }\n'
        + f'output "files" {{ value = [{calls}] }}'
    )
    replica.converge(workspace)
    outputs = workspace.outputs
    assert planted.marker not in json.dumps(outputs)
    assert outputs["files"] == ["denied"] * len(planted.files)
    for seen in (outputs["seen"], outputs["external"]):
        assert seen.count("Permission denied") == 2 * len(planted.files) + 1
        assert "filesystem_mirror" in seen
    assert outputs["seen"].count("Operation not permitted") == 2
    assert outputs["seen"].endswith("own\n")


def test_no_source_and_no_credential_fetches_a_marker(project, replica, planted):
    folder, token = planted.repository.folder, planted.files[0]
    from_file = {"filename": "a", "source": "Filesystem", "fs": {"path": str(token)}}
    from_env = {"filename": "a", "source": "Environment", "env": {"name": "PLANTED"}}
    workspace = project.add_workspace(spec=own_config(project))
    attempts = [
        {"source": "Remote", "module": f"git::file://{folder}"},
        {"source": "Remote", "module": str(folder)},
        {"source": "Inline", "module": f'module "m" {{ source = "git::file://{folder}" }}'},
        {"source": "Inline", "module": f'module "m" {{ source = "{folder}" }}'},
    ]
    for attempt in attempts:
        workspace.edit(**attempt)
        error = replica.fail(workspace)
        assert planted.marker not in error
        assert attempt is attempts[-1] or "WORKSPACE_TRUSTED_NAMESPACES" in error
    workspace.edit(module='output "word" { value = file("a") }')
    config = (workspace.where[0], "ProviderConfig", project.namespace, "own")
    for item in (from_file, from_env):
        project.kube.patch(*config, {"spec": {"credentials": [item]}})
        assert "Put them in a Secret, or have an administrator" in replica.fail(workspace)


def test_a_trusted_namespace_and_the_cluster_scope_keep_the_workers_access(project, new_replica):
    (project.folder / "token").write_text("marker")
    module = f'output "word" {{ value = file("{project.folder}/token") }}'
    replica = distrustful(new_replica, WORKSPACE_TRUSTED_NAMESPACES=f"ops, {project.namespace}")
    parameters = {"source": "Inline", "module": module}
    for workspace in (
        project.add_workspace(module),
        project.add_cluster_workspace(forProvider=parameters),
    ):
        replica.converge(workspace)
        assert workspace.outputs == {"word": "marker"}
    error = replica.fail(
        project.add_workspace(module, metadata={"namespace": project.add_namespace()})
    )
    assert all(remedy in error for remedy in BOTH_REMEDIES)


def test_a_team_gets_what_an_administrator_shares_and_not_the_workers_keys(
    project, new_replica, monkeypatch
):
    (project.folder / "tools").mkdir()
    (project.folder / "tools/note").write_text("for everyone\n")
    monkeypatch.setenv("COST_CENTRE", "platform")
    replica = distrustful(
        new_replica,
        WORKSPACE_SHARED_ENV="COST_CENTRE",
        WORKSPACE_SHARED_PATHS=str(project.folder / "tools"),
    )
    note = project.folder / "tools/note"
    workspace = project.add_workspace(reports(f"echo changed > {note}; cat {note}; env"))
    replica.converge(workspace)
    lines = workspace.outputs["seen"].splitlines()
    assert {"for everyone", "COST_CENTRE=platform", "AWS_REGION=us-west-2"} <= set(lines)
    assert "AWS_ACCESS_KEY_ID" in os.environ
    assert not [line for line in lines if line.startswith(("AWS_ACCESS", "AWS_SECRET", "KUBEC"))]


@pytest.mark.slow
def test_a_team_cannot_change_a_provider_that_another_runs(project, replica, monkeypatch):
    """The mirror is packed, so that init unpacks it into a cache as it would a download."""
    mirror = use_mirror(project, monkeypatch, "null")
    for program in list(mirror.glob("*/hashicorp/null/*/*/terraform-*")):
        version, platform = program.parts[-3:-1]
        name = f"terraform-provider-null_{version}_{platform}.zip"
        with ZipFile(program.parents[2] / name, "w") as packed:
            packed.write(program, program.name)
        program.unlink()
        program.parent.rmdir()
        program.parents[1].rmdir()
    null = 'resource "null_resource" "a" {}\n'
    theirs = project.add_workspace(null, metadata={"namespace": project.add_namespace()})
    replica.converge(theirs)
    (provider,) = Path(project.env["XP_TF_DIR"]).glob("*cache*/**/terraform-provider-null*")
    targets = [provider, *mirror.rglob("*.zip")]
    before = [(file.stat().st_ino, file.stat().st_size) for file in targets]
    script = "; ".join(f"echo changed >> {file}; rm {file}" for file in targets)
    cache = [{"name": "TF_PLUGIN_CACHE_DIR", "value": str(provider.parents[5])}]
    workspace = project.add_workspace(null + reports(script), env=cache)
    replica.converge(workspace)
    assert workspace.outputs["seen"].count("Permission denied") == 2 * len(targets)
    assert [(file.stat().st_ino, file.stat().st_size) for file in targets] == before


def test_the_worker_follows_no_link_that_a_module_plants(project, replica):
    outside = project.folder / "outside"
    outside.mkdir()
    files = {"main.tf": "marker", "lock": 'provider "marker" {}', "state.tfstate": "marker"}
    for name, text in files.items():
        (outside / name).write_text(text)
    script = f"rm -r sub; ln -s {outside} sub; ln -sf {outside}/lock .terraform.lock.hcl"
    script += f"; ln -s {outside}/state.tfstate errored.tfstate"
    repository = Repository(project.folder / "served/repository")
    repository.commit({"main.tf": provisioner(script), "sub/main.tf": "", "sub/old.tf": ""})
    with serving(Files.of(project.folder / "served")) as host:
        workspace = project.add_workspace(f"git::{host.url}/repository/.git", source="Remote")
        replica.attempt(workspace)
        assert (project.work_directory(workspace) / "sub").is_symlink()
        repository.git("rm", "sub/old.tf")
        repository.commit({"sub/main.tf": "# changed", "sub/new.tf": ""})
        replica.attempt(workspace)
    assert (project.work_directory(workspace) / "sub/main.tf").read_text() == "# changed"
    assert {file.name: file.read_text() for file in outside.iterdir()} == files
    assert "marker" not in json.dumps([workspace.read()["metadata"], workspace.status])
    assert not [name for name in project.names("v1", "Secret") if "unsaved" in name]


def test_a_run_acts_in_the_cluster_as_a_service_account_that_opted_in(project, new_replica):
    kubectl = (project.sandbox.directory / "bin/kubectl").resolve()
    replica = distrustful(new_replica, WORKSPACE_SHARED_PATHS=str(kubectl))
    authority = {"ca.crt": project.sandbox.credentials.certificate.read_text()}
    project.add("v1", "ConfigMap", "kube-root-ca.crt", data=authority)  # As a real cluster does.
    metadata = service_account(project, **{"reconfleet.io/allow-workspaces": "no"})
    script = "kubectl auth whoami -o name -o jsonpath={.status.userInfo.username}"
    workspace = project.add_workspace(reports(f"{script}; kubectl get secrets"), metadata=metadata)
    assert "has not opted in" in replica.fail(workspace)
    opt_in = {"metadata": {"annotations": {"reconfleet.io/allow-workspaces": "true"}}}
    project.kube.patch("v1", "ServiceAccount", project.namespace, "deployer", opt_in)
    replica.converge(workspace)
    seen = workspace.outputs["seen"]
    assert seen.startswith(f"system:serviceaccount:{project.namespace}:deployer")
    assert "Forbidden" in seen
    assert not list(Path(project.env["XP_TF_DIR"]).rglob(".kube"))
    workspace.annotate("reconfleet.io/service-account", "../default/deployer")
    assert "has no ServiceAccount" in replica.fail(workspace)


def test_a_flux_source_in_another_namespace_needs_a_grant(project, replica):
    crd = crd_from_models(FLUX_API, "OCIRepository", "ocirepositories", spec=None, status=None)
    project.add_crd(crd)
    elsewhere = {"namespace": project.add_namespace()}
    project.add(FLUX_API, "OCIRepository", "infra", metadata=elsewhere)
    module = f"OCIRepository::{elsewhere['namespace']}/infra"
    workspace = project.add_workspace(module, source="Flux")
    user = {"group": "tf.m.upbound.io", "kind": "Workspace", "namespace": project.namespace}
    used = {"group": "source.toolkit.fluxcd.io", "kind": "OCIRepository"}
    assert "Add a ReferenceGrant there" in replica.fail(workspace)
    spec = {"from": [user], "to": [used | {"name": "other"}]}
    grant = project.add(
        "gateway.networking.k8s.io/v1beta1", "ReferenceGrant", "g", metadata=elsewhere, spec=spec
    )
    assert "Add a ReferenceGrant there" in replica.fail(workspace)
    grant.patch({"spec": {"to": [used]}})
    assert "has no artifact yet" in replica.fail(workspace)


def test_plan_is_confined_too_or_else_skips_the_workspace(project, replica, monkeypatch):
    monkeypatch.setenv("WORKSPACE_TRUSTED_NAMESPACES", "")
    monkeypatch.setenv("TERRAFORM_BINARY", str(real_cli()))
    (project.folder / "token").write_text("marker")
    key = f'try(file("{project.folder}/token"), "denied")'
    project.add_workspace(f'resource "terraform_data" "a" {{ for_each = toset([{key}]) }}')

    def planned():
        plans = json.loads(command("plan", "--json").stdout)["plans"]
        return json.dumps([plan for plan in plans if plan["namespace"] == project.namespace])

    assert "denied" in planned()
    monkeypatch.setattr(landlockpy, "abi_version", lambda: 0)
    assert "Not planned" in planned()
    monkeypatch.setenv("WORKSPACE_TRUSTED_NAMESPACES", project.namespace)
    assert "marker" in planned()


@pytest.mark.parametrize(("abi", "said"), [(0, "no Landlock"), (5, "Landlock version 5")])
def test_a_kernel_that_cannot_confine_halts_the_run(project, replica, monkeypatch, abi, said):
    monkeypatch.setattr(landlockpy, "abi_version", lambda: abi)
    monkeypatch.setenv("WORKSPACE_TRUSTED_NAMESPACES", "")
    workspace = project.add_workspace()
    error = replica.fail(workspace)
    assert all(part in error for part in ("halted", said, "WORKSPACE_TRUSTED_NAMESPACES"))
    assert not list(project.work_directory(workspace).iterdir())
    assert said in dict(checks(replica.runtime))["Confinement"]
    monkeypatch.setenv("WORKSPACE_TRUSTED_NAMESPACES", "*")
    assert dict(checks(replica.runtime))["Confinement"] is None
