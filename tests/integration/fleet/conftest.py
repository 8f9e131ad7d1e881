"""Our Lua on a real Redis, which each test may flush or restart."""

import pytest

from app.core.keys import SHARDS, Kind
from app.fleet.epoch import current_epoch, open_epoch
from app.fleet.placement import Placement, publish_placements
from app.fleet.queue import Drainer, Outcome, WorkQueue
from app.fleet.roster import Replica, Roster
from app.fleet.store import RedisStore
from app.sandbox import servers
from app.sandbox.ports import Ports
from app.settings import Settings

PLACEMENTS = {Kind("example.org", "Thing"): Placement("thing", "things")}


@pytest.fixture(scope="module")
def redis_server(tmp_path_factory):
    ports = Ports()
    port = ports.reserve()
    with servers.redis(tmp_path_factory.mktemp("redis"), port) as process:
        process.url = f"redis://127.0.0.1:{port}/0"
        yield process
    ports.close()


@pytest.fixture
def connect(redis_server):
    """Makes a store on an empty Redis whose epoch is open."""

    def make(lease_seconds=15):
        store = RedisStore(Settings(redis_url=redis_server.url), lease_seconds=lease_seconds)
        store.redis.flushall()
        open_epoch(store, current_epoch(store))
        publish_placements(store, PLACEMENTS)
        return store

    return make


@pytest.fixture
def store(connect):
    return connect()


@pytest.fixture
def join(store, redis_server):
    """Puts a replica with these shards in the roster, and returns its store."""

    def join_as(name="w", shards=range(SHARDS), timeout=600):
        own = RedisStore(Settings(redis_url=redis_server.url, pod_name=name))
        kinds = list(map(str, PLACEMENTS))
        entry = Replica(name, {"things": list(shards)}, {"things": 1}, kinds=kinds)
        Roster(own).beat(entry, dict.fromkeys(kinds, timeout))
        own.redis.persist(f"rf3:share:{name}")
        return own

    return join_as


@pytest.fixture
def drain(join):
    """Runs keys as one slot would, and returns their leases in order. `run` gives each outcome."""

    def drain_all(store=None, run=lambda lease: None):
        drainer, leases = Drainer(store or join(), "things", 0), []
        while lease := drainer.next():
            leases.append(lease)
            drainer.finish(lease, run(lease) or Outcome())
        return leases

    return drain_all


@pytest.fixture
def queue(store):
    return WorkQueue(store)
