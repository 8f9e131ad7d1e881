"""Our Lua on a real Redis, which each test may flush or restart."""

import pytest

from app.core.keys import Kind
from app.fleet.epoch import current_epoch, open_epoch
from app.fleet.queue import WorkQueue
from app.fleet.routes import Route, publish_routes
from app.fleet.store import Store
from app.sandbox import servers
from app.sandbox.ports import Ports
from app.settings import Settings

ROUTES = {Kind("example.org", "Thing"): Route("thing", "things")}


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
        store = Store(Settings(redis_url=redis_server.url), lease_seconds=lease_seconds)
        store.redis.flushall()
        open_epoch(store, current_epoch(store))
        publish_routes(store, ROUTES)
        return store

    return make


@pytest.fixture
def store(connect):
    return connect()


@pytest.fixture
def sent():
    return []


@pytest.fixture
def queue(store, sent):
    return WorkQueue(store, sent.extend)
