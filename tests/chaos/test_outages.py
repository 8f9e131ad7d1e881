"""A replica outlasts a Redis that is away, or is there but refuses to write."""

import time
import uuid

import pytest

from app.core.errors import FleetError
from app.fleet.store import RedisStore
from app.settings import Settings
from tests.chaos.redises import SingleRedis
from tests.support.fleet import running_fleet, scrape
from tests.support.waiting import until

pytestmark = pytest.mark.slow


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


def test_a_full_redis_is_reported_and_work_resumes_after_it(redis, fleet, works, kube):
    watcher = fleet.watchers[0]
    with redis.client() as client:
        client.config_set("maxmemory", 1)
        until(lambda: client.info("errorstats").get("errorstat_OOM", {}).get("count", 0) > 15)
        kube.patch("v1", "ConfigMap", "default", "outage", {"data": {"value": "held"}})
        until(lambda: "Raise its maxmemory" in watcher.log_text())
        until(lambda: "workqueue_depth" not in scrape(watcher))
        with pytest.raises(FleetError, match="is full"):
            RedisStore(Settings(redis_url=redis.url(0))).check()
        client.config_set("maxmemory", 0)
    works()


def test_a_consumer_reconnects_without_celerys_growing_pause(redis, fleet, works):
    """Celery would try again after 2, 6, 12 and 20 s. This outage ends just after the 12."""
    worker = fleet.workers[0]

    def the_consumer_to_wait_for_messages():
        with redis.client() as client:
            return any(found["cmd"] == "brpop" for found in client.client_list())

    with redis.links[0].cut():
        until(lambda: "Cannot consume from Redis" in worker.log_text())
        time.sleep(12.5)
        assert not the_consumer_to_wait_for_messages()
    until(the_consumer_to_wait_for_messages, 5)
    works()
    assert "DeprecationWarning" not in worker.log_text()


def test_connections_follow_an_address_that_moves_to_a_new_primary(redis, works):
    redis.demote(read_only_seconds=2)
    works()
