"""What a Workspace gives the CLI, and what it says when that is wrong."""

import json
import logging

import pytest

from tests.integration.terraform.project import GREETING


def ref(name, key):
    return {"name": name, "key": key}


def test_variables_are_passed_in_order_and_the_last_wins(project, replica):
    project.add("v1", "ConfigMap", "files", data={"hcl": 'b = "file"\nc = "file"', "e": "map"})
    project.add_secret("files", json='{"c": "secret-file", "d": "secret-file"}', f="secret-env")
    module = "".join(f'variable "{name}" {{}}\n' for name in "abcdefg")
    module += 'output "all" { value = [var.a, var.b, var.c, var.d, var.e, var.f, var.g] }'
    text = "two words; $(id) \"'\n-flag"
    workspace = project.add_workspace(
        module,
        vars=[{"key": name, "value": text} for name in "abcd"],
        varFiles=[
            {"source": "ConfigMapKey", "configMapKeyRef": ref("files", "hcl")},
            {"source": "SecretKey", "format": "JSON", "secretKeyRef": ref("files", "json")},
        ],
        varmap={"d": {"from": ["varmap"]}},
        env=[
            {"name": "TF_VAR_e", "configMapKeyRef": ref("files", "e")},
            {"name": "TF_VAR_f", "secretKeyRef": ref("files", "f")},
        ],
        applyArgs=["-var=g=argument"],
    )
    replica.converge(workspace)
    expected = [text, "file", "secret-file", {"from": ["varmap"]}, "map", "secret-env", "argument"]
    assert workspace.outputs == {"all": expected}


def test_a_json_module_is_applied(project, replica):
    module = json.dumps({"output": {"answer": {"value": 42}}})
    workspace = project.add_workspace(module, inlineFormat="JSON")
    replica.converge(workspace)
    assert workspace.outputs == {"answer": 42}


def test_credentials_are_written_privately_and_removed_when_dropped(project, replica, monkeypatch):
    elsewhere = {"namespace": project.add_namespace()}
    project.add("v1", "Secret", "cloud", metadata=elsewhere, stringData={"key": "from a Secret"})
    (project.folder / "mounted").write_text("from a file")
    monkeypatch.setenv("CLOUD_KEY", "from the environment")
    credentials = [
        {"filename": "../a", "source": "Secret", "secretRef": ref("cloud", "key") | elsewhere},
        {"filename": "b", "source": "Environment", "env": {"name": "CLOUD_KEY"}},
        {"filename": "c", "source": "Filesystem", "fs": {"path": f"{project.folder}/mounted"}},
    ]
    project.config.patch({"spec": {"credentials": credentials}})
    workspace = project.add_workspace(
        'output "all" { value = [for f in fileset(".", "?") : file(f)] }'
    )
    replica.converge(workspace)
    assert workspace.outputs["all"] == ["from a Secret", "from the environment", "from a file"]
    directory = project.work_directory(workspace)
    assert [path.stat().st_mode & 0o777 for path in (directory, directory / "a")] == [0o700, 0o600]

    project.config.patch({"spec": {"credentials": credentials[2:]}})
    replica.converge(workspace)
    assert workspace.outputs["all"] == ["from a file"]


def test_a_namespaced_config_cannot_read_another_namespaces_secret(project, replica):
    elsewhere = {"namespace": project.add_namespace()}
    project.add("v1", "Secret", "cloud", metadata=elsewhere, stringData={"key": "theirs"})
    item = {"filename": "a", "source": "Secret", "secretRef": ref("cloud", "key") | elsewhere}
    project.add_config("ProviderConfig", "own", credentials=[item])
    spec = {"providerConfigRef": {"kind": "ProviderConfig", "name": "own"}}
    error = replica.fail(project.add_workspace(spec=spec))
    assert f"Secret {project.namespace}/cloud does not exist" in error


def test_the_cli_never_sees_the_fleets_credentials(project, replica, monkeypatch):
    for name in ("REDIS_SENTINEL_PASSWORD", "FLOWER_BASIC_AUTH", "CELERY_BROKER_URL", "KEPT"):
        monkeypatch.setenv(name, "value")
    seen = project.folder / "env"
    provisioner = f'provisioner "local-exec" {{ command = "env > {seen}" }}'
    replica.converge(project.add_workspace(f'resource "terraform_data" "a" {{\n{provisioner}\n}}'))
    names = {line.partition("=")[0] for line in seen.read_text().splitlines()}
    assert "KEPT" in names
    assert not [name for name in names if name.startswith(("REDIS", "FLOWER", "CELERY"))]


def test_a_failure_shows_the_clis_error_without_the_secret(project, replica, caplog):
    caplog.set_level(logging.INFO)
    project.add_secret("db", password="correct horse battery")
    workspace = project.add_workspace(
        """
        resource "terraform_data" "login" {
          provisioner "local-exec" { command = "echo rejected $DB; exit 3" }
        }
        """,
        env=[{"name": "DB", "secretKeyRef": ref("db", "password")}],
        enableTerraformCLILogging=True,
    )
    error = replica.fail(workspace)
    assert error.startswith("create failed: apply: Error: local-exec provisioner error")
    assert "rejected [redacted]" in " ".join(error.split())
    assert "apply printed" in caplog.text
    assert "CannotCreateExternalResource" in workspace.events
    assert "horse" not in json.dumps([workspace.read(), workspace.events, caplog.text])


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"module": "resource {"}, "Error"),
        ({"entrypoint": "../nowhere"}, "has no directory 'nowhere'"),
        ({"env": [{"name": "A", "secretKeyRef": ref("no", "k")}]}, "/no does not exist"),
        ({"env": [{"name": "TF_WORKSPACE", "value": "x"}]}, "may not set 'TF_WORKSPACE'"),
        ({"env": [{"name": "KUBE_HOST", "value": "http://127.0.0.1:1"}]}, "sets KUBE_HOST"),
        ({"varFiles": [{"source": "SecretKey"}]}, "needs a secretKeyRef"),
        ({"initArgs": ["-no-such-flag"]}, "init: "),
        ({"name": "n" * 64}, "at most 63 lower-case letters"),
        ({"source": "Flux", "module": "Bucket::a/b"}, "does not name a Flux source"),
        ({"source": "Remote", "module": "hashicorp/consul/aws"}, "is not a Remote address"),
        ({"module": GREETING + 'terraform {\n backend "local" {}\n}'}, "uses local state"),
        ({"spec": {"providerConfigRef": {"kind": "Other", "name": "a"}}}, "kind is 'Other'"),
        (
            {"spec": {"providerConfigRef": {"kind": "ProviderConfig", "name": "absent"}}},
            "/absent does not exist",
        ),
    ],
)
def test_a_bad_spec_is_explained_and_can_still_be_deleted(project, replica, given, said):
    workspace = project.add_workspace(**given)
    error = replica.fail(workspace)
    assert error.startswith("connect failed: ")
    assert said in error
    workspace.delete()
    replica.converge(workspace)
    assert workspace.read() is None
    assert "apply" not in project.launched()


def test_a_file_whose_key_is_missing_is_waited_for(project, replica):
    secret, missing = project.add_secret("files", other="x"), ref("files", "vars")
    workspace = project.add_workspace(varFiles=[{"source": "SecretKey", "secretKeyRef": missing}])
    assert "/files has no key 'vars'" in replica.fail(workspace)
    secret.patch({"stringData": {"vars": 'name = "given"'}})
    missing = ref("files", "login") | {"namespace": project.namespace}
    item = {"filename": "login", "source": "Secret", "secretRef": missing}
    project.config.patch({"spec": {"credentials": [item]}})
    assert "/files has no key 'login'" in replica.fail(workspace)
    assert project.launched() == []
