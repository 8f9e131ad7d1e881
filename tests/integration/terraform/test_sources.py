"""Modules from git, archives, Flux and the worker's own disk."""

import hashlib
import shutil

import pytest

from app.api import crd_from_models
from tasks.terraform.model import limits
from tasks.terraform.model.kinds import FLUX_API
from tests.integration.terraform.servers import Files, Repository, serving
from tests.support.waiting import until


def says(word):
    return f'output "word" {{ value = "{word}" }}'


def calls(source):
    return (
        f'module "inner" {{ source = "{source}" }}\noutput "word" {{ value = module.inner.word }}'
    )


@pytest.fixture
def host(project):
    with serving(Files.of(project.folder / "served")) as server:
        server.folder = project.folder / "served"
        server.folder.mkdir()
        yield server


def publish(project, host, word, format="gztar", name="module.tgz"):
    """Serve an archive whose `app` directory calls a sibling. Returns its digest."""
    for directory, text in {"app": calls("../inner"), "inner": says(word)}.items():
        (project.folder / "tree" / directory).mkdir(parents=True, exist_ok=True)
        (project.folder / "tree" / directory / "main.tf").write_text(text)
    made = shutil.make_archive(project.folder / "packed", format, project.folder / "tree")
    shutil.move(made, host.folder / name)
    return "sha256:" + hashlib.sha256((host.folder / name).read_bytes()).hexdigest()


def test_an_unchanged_poll_of_nested_git_modules_runs_no_init(project, replica):
    inner, outer = Repository(project.folder / "inner"), Repository(project.folder / "outer")
    inner.commit({"main.tf": says("nested")})
    commit = outer.commit({"env/main.tf": calls(f"git::file://{inner.folder}")})
    outer.git("tag", "--annotate", "--message=v1", "v1")
    outer.commit({"env/main.tf": says("later")})
    workspace = project.add_workspace(f"git::file://{outer.folder}//env?ref=v1", source="Remote")
    replica.converge(workspace)
    assert workspace.status["atProvider"] == {"checksum": commit, "outputs": {"word": "nested"}}
    before = workspace.read()
    replica.converge(workspace)
    assert project.launched() == ["init", "apply", "plan"]
    assert workspace.read() == before


def test_a_branch_is_followed_and_its_deleted_files_go(project, replica):
    repository = Repository(project.folder / "repository")
    first = repository.commit({"old.tf": says("old")})
    address = f"git::file://{repository.folder}"
    workspace = project.add_workspace(address, source="Remote")
    replica.converge(workspace)
    repository.git("rm", "old.tf")
    repository.commit({"new.tf": says("new")})
    replica.converge(workspace)
    assert workspace.outputs == {"word": "new"}
    workspace.edit(module=f"{address}?ref={first[:8]}")
    replica.converge(workspace)
    assert workspace.outputs == {"word": "old"}
    workspace.edit(module=f"{address}?ref=nowhere")
    assert "no branch or tag 'nowhere'" in replica.fail(workspace)


def test_git_credentials_serve_every_kind_of_source_and_no_other_workspace(project, replica, host):
    Repository(host.folder / "private/repo").commit({"main.tf": says("private")})
    project.add_secret("git", store=host.url.replace("//", "//ann:git-token@") + "\n")
    ref = {"namespace": project.namespace, "name": "git", "key": "store"}
    item = {"filename": ".git-credentials", "source": "Secret", "secretRef": ref}
    project.add_config("ProviderConfig", "git", credentials=[item])
    spec = {"providerConfigRef": {"kind": "ProviderConfig", "name": "git"}}
    address = f"git::{host.url}/private/repo/.git"
    inline = project.add_workspace(calls(address), "inline", spec=spec)
    remote = project.add_workspace(address, "remote", source="Remote", spec=spec)
    for workspace in (inline, remote):
        replica.converge(workspace)
        assert workspace.outputs == {"word": "private"}
    stranger = project.add_workspace(calls(address), "stranger")
    assert "could not read Username" in " ".join(replica.fail(stranger).split())


@pytest.mark.parametrize(
    ("address", "entrypoint"),
    [
        ("{url}/module.tgz?checksum={digest}", "app"),
        ("{url}/module.zip//inner", ""),
        ("{url}/moved", "app"),
        ("{folder}/tree", "app"),
    ],
)
def test_a_remote_module_is_fetched(project, replica, host, address, entrypoint):
    publish(project, host, "packed", "zip", "module.zip")
    digest = publish(project, host, "packed")
    module = address.format(url=host.url, digest=digest, folder=project.folder)
    workspace = project.add_workspace(module, source="Remote", entrypoint=entrypoint)
    replica.converge(workspace)
    assert workspace.outputs == {"word": "packed"}


def test_the_cli_fetches_from_s3(project, replica, host):
    (host.folder / "bucket").mkdir()
    publish(project, host, "stored", name="bucket/module.tgz")
    credentials = project.sandbox.credentials
    with serving(Files.of(host.folder), credentials) as s3:
        workspace = project.add_workspace(
            f"s3::{s3.url}/bucket/module.tgz?aws_access_key_id=a&aws_access_key_secret=b",
            source="Remote",
            entrypoint="app",
            env=[
                {"name": name, "value": str(credentials.certificate)}
                for name in ("SSL_CERT_FILE", "AWS_CA_BUNDLE")
            ],
        )
        replica.converge(workspace)
    assert workspace.outputs == {"word": "stored"}


def test_a_bad_download_is_refused_before_any_launch(project, replica, host, monkeypatch):
    publish(project, host, "packed")
    workspace = project.add_workspace(f"{host.url}/absent.zip?token=hunter2", source="Remote")
    assert replica.fail(workspace).endswith("absent.zip: HTTP Error 404: File not found")
    workspace.edit(module=f"{host.url}/module.tgz?checksum=sha256:{'0' * 64}")
    assert "checksum is" in replica.fail(workspace)
    with (host.folder / "huge.zip").open("wb") as file:
        file.truncate(limits.DOWNLOAD_BYTES + 1)
    workspace.edit(module=f"{host.url}/huge.zip")
    assert "over the limit of 256 MiB" in replica.fail(workspace)
    assert project.launched() == []


def test_a_new_flux_artifact_reaches_its_workspace(project, start_fleet, host):
    crd = crd_from_models(FLUX_API, "GitRepository", "gitrepositories", spec=None, status=None)
    schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    schema["x-kubernetes-preserve-unknown-fields"] = True
    project.add_crd(crd)
    start_fleet()
    source = project.add(FLUX_API, "GitRepository", "infra")
    module = f"gitrepository::{project.namespace}/infra"
    workspace = project.add_workspace(module, source="Flux", entrypoint="app")
    until(lambda: "has no artifact yet" in workspace.condition("Synced").get("message", ""))
    for word in ("first", "second"):
        digest = publish(project, host, word, name=f"{word}.tgz")
        source.patch({"status": {"artifact": {"url": f"{host.url}/{word}.tgz", "digest": digest}}})
        until(lambda word=word: workspace.outputs == {"word": word})


def test_a_subdirectory_may_call_a_module_beside_it(project, replica):
    repository = Repository(project.folder / "repository")
    (repository.folder / "envs").mkdir()
    files = {"envs/live/main.tf": calls("../../parts"), "parts/main.tf": says("shared")}
    repository.commit(files | {"main.tf": says("root")})
    workspace = project.add_workspace(
        f"git::file://{repository.folder}//envs/live", source="Remote"
    )
    for _ in range(2):
        replica.converge(workspace)
        assert workspace.outputs == {"word": "shared"}
    assert project.launched() == ["init", "apply", "plan"]


def test_a_requeue_fetches_nested_modules_again(project, replica):
    inner = Repository(project.folder / "inner")
    inner.commit({"main.tf": says("old")})
    workspace = project.add_workspace(calls(f"git::file://{inner.folder}?ref=main"))
    replica.converge(workspace)
    inner.commit({"main.tf": says("new")})
    assert replica.run(workspace.key, verify=True).error is None
    assert workspace.outputs == {"word": "new"}
