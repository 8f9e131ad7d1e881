import threading
from pathlib import Path

import pytest
from storage import Storage

from app.testing import Harness

SAMPLE = Path(__file__).with_name("sample.yaml").read_text()


@pytest.fixture(scope="module")
def storage():
    with Storage() as server:
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def harness(storage):
    env = {"STORAGE_URL": storage.url, "STORAGE_SWEEP_SECONDS": "1"}
    with Harness("buckets:plugin", env=env, replicas=3) as running:
        yield running


def test_three_replicas_keep_to_one_budget(harness, storage):
    names = [f"many-{number}" for number in range(16)]
    harness.apply("---\n".join(SAMPLE.replace("photos", name) for name in names))
    harness.wait_until(lambda: all(f"default.{n}" in storage.buckets for n in names), timeout=90)
    assert storage.refused == 0


def test_a_bucket_has_its_config_map_restored_and_goes_with_its_object(harness, storage):
    def url():
        return (harness.get("v1", "ConfigMap", "photos") or {}).get("data", {}).get("url")

    harness.apply(SAMPLE)
    assert harness.wait_until(url) == f"{storage.url}/buckets/default.photos"
    harness.delete("v1", "ConfigMap", "photos")
    harness.wait_until(url)

    harness.delete("example.org/v1", "Bucket", "photos")
    harness.wait_until(lambda: not harness.get("example.org/v1", "Bucket", "photos"))
    assert "default.photos" not in storage.buckets


def test_the_sweep_deletes_an_orphan_and_nothing_else(harness, storage):
    harness.apply(SAMPLE.replace("photos", "kept"))
    harness.wait_until(lambda: "default.kept" in storage.buckets)
    storage.buckets["default.orphan"] = {}
    harness.wait_until(lambda: "default.orphan" not in storage.buckets)
    assert "default.kept" in storage.buckets
