"""Connections to Redis are bounded, and leases are renewed whatever runs do with them."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from app.api.fleet import Fleet
from app.core.keys import Kind
from app.core.priority import Priority
from app.fleet.epoch import current_epoch, open_epoch
from app.fleet.routes import KindRouting, publish_routes
from app.fleet.store import CONNECTIONS
from app.settings import Settings
from tests.chaos.redises import SentinelRedis, SingleRedis
from tests.support.waiting import until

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
    publish_routes(made.store, {KEY.type: KindRouting("thing", "things")})
    made.queue.add(KEY, Priority.URGENT)
    yield made
    made.stopping.set()
    made.store.redis.connection_pool.disconnect()


@contextmanager
def every_connection_taken(fleet):
    pool = fleet.store.redis.connection_pool
    with ExitStack() as stack:
        for _ in range(CONNECTIONS):
            stack.callback(pool.release, pool.get_connection())
        yield


def test_more_threads_than_connections_take_turns(fleet):
    def use(_):
        with fleet.store.redis.pipeline(transaction=False) as commands:
            return commands.blpop("empty", 0.1).client_id().execute()[-1]

    with ThreadPoolExecutor(3 * CONNECTIONS) as threads:
        assert 1 < len(set(threads.map(use, range(3 * CONNECTIONS)))) <= CONNECTIONS


def test_a_lease_and_a_lock_are_renewed_while_runs_hold_every_connection(fleet):
    lease = fleet.queue.claim(KEY)
    with fleet.lock.holding("read", wait_seconds=5) as lock, every_connection_taken(fleet):
        assert lease.hold.renew()
        assert lock.renew()


def test_the_first_renewal_needs_no_new_connection(fleet, redis, monkeypatch):
    def no_dns(*_, **__):
        raise socket.gaierror("DNS is away")

    def pinged():
        with redis.client() as client:
            return {c["id"] for c in client.client_list() if c["cmd"] == "ping" and not c["name"]}

    lease, before = fleet.queue.claim(KEY), pinged()
    fleet.keep_renewal_connection_open()
    until(lambda: pinged() - before)
    monkeypatch.setattr(socket, "getaddrinfo", no_dns)
    assert lease.hold.renew()
