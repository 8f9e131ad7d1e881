"""Install the project into fresh environments outside the checkout. Needs a package index."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from app.sandbox.fleet import fetch
from app.sandbox.process import Process
from app.sandbox.world import Sandbox
from tests.support.waiting import until

ROOT = Path(__file__).parents[2]
ENV = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

pytestmark = pytest.mark.timeout(1200)


def run(*argv, cwd):
    done = subprocess.run(argv, cwd=cwd, env=ENV, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_project(folder, tops=None):
    """Copy what git would commit. A build in the checkout would leave files there."""
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in map(Path, filter(None, listing.split("\0"))):
        if (ROOT / name).is_file() and (tops is None or name.parts[0] in tops):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder


class Environment:
    def __init__(self, folder):
        self.bin, self.home = folder / "venv" / "bin", folder / "home"
        self.home.mkdir()
        run(sys.executable, "-m", "venv", folder / "venv", cwd=folder)

    def run(self, program, *arguments):
        return run(self.bin / program, *arguments, cwd=self.home)

    def install(self, requirement):
        constraint = f"--constraint={ROOT / 'constraints.txt'}"
        self.run("pip", "install", "--no-compile", constraint, requirement)


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    return Environment(tmp_path_factory.mktemp("environment"))


@pytest.fixture(scope="module")
def wheel(tmp_path_factory, environment):
    """Built from only what the Dockerfile is given."""
    ignore = (ROOT / ".dockerignore").read_text().split()
    tops = {line[1:] for line in ignore if line.startswith("!")}
    source = copy_project(tmp_path_factory.mktemp("source"), tops)
    environment.run("pip", "wheel", "--no-deps", source)
    shutil.rmtree(source)
    return next(environment.home.glob("*.whl"))


def test_a_production_install_runs_a_fleet_without_the_sandbox(environment, wheel, tmp_path):
    environment.install(wheel)
    assert "rattler" not in environment.run("pip", "list")
    for arguments in (["demo"], ["sandbox", "--dir", "world"]):
        argv = [environment.bin / "reconfleet", *arguments]
        refused = subprocess.run(argv, cwd=tmp_path, env=ENV, capture_output=True, text=True)
        assert refused.returncode == 1
        assert "sandbox extra" in refused.stderr
        assert "Traceback" not in refused.stderr

    def process(command, env, *flags):
        argv = [environment.bin / "reconfleet", command, *flags]
        return Process(command, argv, env, tmp_path / f"{command}.log", cwd=tmp_path)

    with (
        Sandbox(tmp_path / "world") as world,
        process("watch", world.env),
        process("worker", world.env) as worker,
    ):
        until(lambda: '"Reconciled"' in worker.log_text(), 180, f"a run in {worker.log}")
        port = world.free_port()
        with process("flower", world.env, f"--port={port}") as flower:
            until(lambda: "Visit me" in flower.log_text())
            for path, text in (
                ("", "Shards"),
                ("/static/fleet.js", "fetch"),
                ("/static/fleet.css", ".fleet"),
            ):
                assert text in fetch(f"http://127.0.0.1:{port}/fleet{path}")


def test_the_demo_runs_from_a_wheel(environment, wheel):
    environment.install(f"{wheel}[sandbox]")
    assert "HTTPRoute" in environment.run("reconfleet", "demo")


def test_the_demo_runs_from_a_git_url(tmp_path):
    source = copy_project(tmp_path / "source")
    author = ("-c", "user.name=test", "-c", "user.email=test@example.org")
    for arguments in (["init"], ["add", "--all"], ["commit", "--no-gpg-sign", "--message=Copy"]):
        run("git", *author, *arguments, cwd=source)
    environment = Environment(tmp_path)
    # The pip that comes with Python 3.11 refuses a URL with no host here.
    environment.install(f"reconfleet[sandbox] @ git+file://localhost{source}")
    shutil.rmtree(source)
    assert "HTTPRoute" in environment.run("reconfleet", "demo")
