"""Run Workspaces with the real CLI: OpenTofu, or with TEST_TERRAFORM=terraform, Terraform."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.api import Runtime
from tasks.terraform.plugin import plugin
from tests.integration.terraform.project import Project, recording_cli
from tests.support.fleet import first_install, running_fleet
from tests.support.inline import Inline


class Replica(Inline):
    """A replica in the test's own process, which runs an object when it is told to."""

    @property
    def runtime(self):
        return Runtime(self.fleet)

    def attempt(self, handle):
        return self.run(handle.key)

    def converge(self, handle):
        outcome = self.attempt(handle)
        assert outcome.error is None, outcome.error
        return outcome

    def fail(self, handle):
        """Return the error, which must also be in the Workspace's status."""
        error = self.attempt(handle).error
        assert error is not None
        assert handle.condition("Synced").get("message") == error
        return error


@pytest.fixture(scope="session")
def cli(tmp_path_factory):
    return recording_cli(tmp_path_factory.mktemp("cli"))


@pytest.fixture
def world(sandbox):
    return sandbox


@pytest.fixture
def project(world, tmp_path, cli):
    with contextlib.closing(Project(world, tmp_path, cli)) as made:
        yield made


@pytest.fixture
def new_replica(project, monkeypatch):
    """Make replicas. Each has work directories of its own if it is given a `host`."""
    first_install(project.sandbox)
    monkeypatch.chdir(project.folder)
    for name in os.environ:
        if name.startswith(("TF_", "KUBE", "WORKSPACE_")):
            monkeypatch.delenv(name)
    for name, value in (project.sandbox.env | project.env).items():
        monkeypatch.setenv(name, value)

    def make(host=None, **env):
        if host:
            env = {"XP_TF_DIR": str(project.folder / host), "POD_NAME": host, **env}
        with monkeypatch.context() as patched:
            for name, value in env.items():
                patched.setenv(name, value)
            return Replica(project.sandbox, plugin, kubeconfig=os.environ["KUBECONFIG"])

    return make


@pytest.fixture
def replica(new_replica):
    return new_replica()


@pytest.fixture
def background(project, new_replica):
    """Call a function in another thread, and return its future."""
    with ThreadPoolExecutor(8) as pool:
        yield pool.submit
        project.open_gates()


@pytest.fixture
def start_fleet(project):
    with contextlib.ExitStack() as stack:

        def start(**options):
            logs = project.folder / "logs"
            fleet = running_fleet(project.sandbox, logs, **project.env | options)
            return stack.enter_context(fleet)

        yield start
        project.open_gates()
