from pathlib import Path

import pytest

from app.testing import Harness

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def harness():
    with Harness("mirror:mirrors", crds=HERE / "crd.yaml") as running:
        yield running


def test_the_copy_follows_its_source_and_is_restored(harness):
    def copied():
        return (harness.get("v1", "ConfigMap", "copy") or {}).get("data")

    sample = (HERE / "sample.yaml").read_text()
    harness.apply(sample)
    assert harness.wait_until(copied) == {"colour": "green"}

    harness.apply(sample.replace("green", "blue"))
    harness.wait_until(lambda: copied() == {"colour": "blue"})

    harness.delete("v1", "ConfigMap", "copy")
    assert harness.wait_until(copied) == {"colour": "blue"}
