"""Connections to Redis are bounded, and leases are renewed whatever runs do with them."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from app.api.fleet import Fleet
from app.core.keys import Kind
from app.core.priority import Priority
from app.fleet.epoch import current_epoch, open_epoch
from app.fleet.placement import Placement, publish_placements
from app.fleet.store import CONNECTIONS
from app.settings import Settings
from tests.chaos.redises import SentinelRedis, SingleRedis
from tests.support.waiting import until

pytestmark = pytest.mark.slow

KEY = Kind("example.org", "Thing").key("shop", "a")


@pytest.fixture(scope="module", params=[SingleRedis, SentinelRedis])
def redis(request, sandbox, tmp_path_factory):
    with request.param(sandbox, tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def fleet(redis):
    redis.flush()
    made = Fleet(Settings(redis_url=redis.url(0), redis_sentinel_master="mymaster"))
    open_epoch(made.store, current_epoch(made.store))
    publish_placements(made.store, {KEY.type: Placement("thing", "things")})
    made.queue.add(KEY, Priority.URGENT)
    yield made
    made.stopping.set()
    made.store.redis.connection_pool.disconnect()


@contextmanager
def every_connection_taken(fleet):
    idle = fleet.store._calls._idle
    with ExitStack() as stack:
        while not idle.empty():
            stack.callback(idle.put, idle.get())
        yield


def test_more_threads_than_connections_take_turns(fleet):
    def use(_):
        fleet.store._calls.send([fleet.store._call("epoch", {})], after=("BLPOP", "empty", 0.1))
        fleet.store.redis.blpop("empty", 0.01)

    before = fleet.store.redis.info("stats")["total_connections_received"]
    with ThreadPoolExecutor(2 * CONNECTIONS) as threads:
        list(threads.map(use, range(2 * CONNECTIONS)))
    assert 1 < fleet.store.redis.info("stats")["total_connections_received"] - before <= CONNECTIONS


def test_a_lease_and_a_lock_are_renewed_while_runs_hold_every_connection(fleet):
    lease = fleet.queue.claim(KEY)
    with fleet.lock.holding("read", wait_seconds=5) as lock, every_connection_taken(fleet):
        assert lease.hold.renew()
        assert lock.renew()


def test_the_first_renewal_needs_no_new_connection(fleet, monkeypatch):
    def no_dns(*_, **__):
        raise socket.gaierror("DNS is away")

    lease = fleet.queue.claim(KEY)
    fleet.keep_renewal_connection_open()
    until(lambda: any(fleet.store._renewals._idle.queue))
    monkeypatch.setattr(socket, "getaddrinfo", no_dns)
    assert lease.hold.renew()
