"""Our Lua on a real Redis, which each test may flush or restart."""

import json
from collections import namedtuple

import pytest

from app.core.keys import Key, Kind
from app.fleet.epoch import current_epoch, open_epoch
from app.fleet.queue import WorkQueue
from app.fleet.routes import KindRouting, publish_routes
from app.fleet.store import RedisStore
from app.sandbox import servers
from app.sandbox.ports import Ports
from app.settings import Settings

ROUTES = {Kind("example.org", "Thing"): KindRouting("thing", "things")}
Message = namedtuple("Message", "key queue priority")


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
        publish_routes(store, ROUTES)
        return store

    return make


@pytest.fixture
def store(connect):
    return connect()


@pytest.fixture
def take(store):
    """Empties the broker, and returns each message's key, queue and priority, urgent first."""

    def take_all():
        taken = []
        for name in store.redis.keys("things.*"):
            queue, _, priority = name.partition("\x06\x16")
            for text in store.redis.rpop(name, 1000):
                [key], _, _ = json.loads(json.loads(text)["body"])
                taken.append(Message(Key.parse(key), queue, int(priority or 0)))
        return sorted(taken, key=lambda message: (message.priority, message.key))

    return take_all


@pytest.fixture
def queue(store):
    return WorkQueue(store)
