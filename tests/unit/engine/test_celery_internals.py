"""One module uses the private parts of Celery and kombu, and it holds for known versions."""

import re
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
CHECKED = {"celery": "5.7", "kombu": "5.7"}
"""Before changing these, read app/worker/celery_internals.py against the new source, and run
tests/integration/engine and tests/chaos."""


@pytest.mark.parametrize(("package", "series"), CHECKED.items())
def test_only_a_checked_version_is_installed_or_allowed(package, series):
    major, minor = map(int, series.split("."))
    allowed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert f"{package}>={series},<{major}.{minor + 1}" in allowed
    assert version(package).startswith(f"{series}.")


def test_other_modules_import_only_documented_names():
    found = {
        line.strip()
        for folder in ("app", "tasks")
        for path in (ROOT / folder).rglob("*.py")
        if path.name != "celery_internals.py"
        for line in path.read_text().splitlines()
        if re.match(r"\s*(from|import) (celery|kombu)\b", line)
    }
    assert found == {
        "from celery import Celery",
        "from celery import signals",
        "from celery import states",
        "from kombu import Queue",
    }
