"""A replica outlasts a Redis that is away, or is there but refuses to write."""

import uuid

import pytest

from tests.chaos.redises import SingleRedis
from tests.support.fleet import running_fleet
from tests.support.waiting import until


@pytest.fixture(scope="module")
def redis(sandbox, tmp_path_factory):
    with SingleRedis(sandbox, tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="module")
def fleet(sandbox, redis, tmp_path_factory):
    env = {"CONTROLLERS": "tests.support.stamps:stamps", "REDIS_URL": redis.url(0)}
    with running_fleet(sandbox, tmp_path_factory.mktemp("fleet"), **env) as running:
        yield running


@pytest.fixture
def works(fleet, kube):
    """Call it to see one change through the fleet."""
    where = ("v1", "ConfigMap", "default", "outage")

    def check():
        value, metadata = uuid.uuid4().hex, {"namespace": "default", "name": "outage"}
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
        kube.apply(body | {"data": {"value": value}})

        def stamped():
            fleet.check()
            return kube.get(*where)["metadata"].get("labels") == {"stamp": value}

        until(stamped, 90)

    check()
    yield check
    kube.delete(*where)


def test_work_resumes_after_redis_was_full(redis, fleet, works):
    with redis.client() as client:
        client.config_set("maxmemory", 1)
        until(lambda: client.info("errorstats").get("errorstat_OOM", {}).get("count", 0) > 15)
        client.config_set("maxmemory", 0)
    works()


def test_a_consumer_reconnects_without_celerys_growing_pause(redis, fleet, works):
    worker = fleet.workers[0]
    with redis.links[0].cut():
        until(lambda: "Cannot consume from Redis" in worker.log_text())
    works()
    assert "Trying again in" not in worker.log_text()


def test_connections_follow_an_address_that_moves_to_a_new_primary(redis, works):
    redis.demote(read_only_seconds=2)
    works()
