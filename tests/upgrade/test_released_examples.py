"""The last release's examples run unchanged on today's code. They are exported from git."""

import subprocess
import sys

import pytest

from tests.support.examples import run_examples
from tests.support.fleet import ROOT
from tests.upgrade.test_upgrade import LAST_RELEASE


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    archive = subprocess.check_output(
        ["git", "archive", LAST_RELEASE, "docs", "examples"], cwd=ROOT
    )
    subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
    return folder


def test_the_examples_of_its_reference_run_as_shown(released, sandbox, kube, monkeypatch):
    results = run_examples(sandbox, kube, monkeypatch, released / "docs/reference/api.md")
    assert (results.failed, results.attempted > 60) == (0, True)


@pytest.mark.parametrize("example", ["mirror", "buckets"])
def test_its_example_controllers_pass_their_own_tests(released, example):
    subprocess.run(
        [sys.executable, "-m", "pytest"], cwd=released / "examples" / example, check=True
    )
