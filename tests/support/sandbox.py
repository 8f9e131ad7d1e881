"""Sandboxes shared by a whole test session. Each starts when a test first asks for it."""

from pathlib import Path

import pytest

from app.sandbox.world import Sandbox

OFFICIAL_CRDS = Path(__file__).parents[3] / "shared" / "crds"


@pytest.fixture(scope="session")
def sandbox(tmp_path_factory):
    """A sandbox with the project's own CRDs."""
    with Sandbox(tmp_path_factory.mktemp("sandbox")) as world:
        yield world


@pytest.fixture(scope="session")
def official_sandbox(request, tmp_path_factory):
    """A sandbox with the upstream projects' CRDs if they lie beside the checkout, else ours."""
    if not OFFICIAL_CRDS.is_dir():
        yield request.getfixturevalue("sandbox")
        return
    with Sandbox(tmp_path_factory.mktemp("official"), crds=OFFICIAL_CRDS) as world:
        yield world
