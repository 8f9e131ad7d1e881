"""The kinds of Redis server that the fleet works with, and one that it refuses."""

from contextlib import ExitStack
from urllib.parse import quote

import pytest
from redis import RedisError

from app.core.errors import FleetError
from app.core.keys import SHARDS, Key
from app.fleet.broker import make_celery
from app.fleet.epoch import current_epoch, open_epoch
from app.fleet.holds import HoldRenewer
from app.fleet.placement import publish_placements
from app.fleet.queue import Drainer, Outcome, WorkQueue
from app.fleet.roster import Replica, Roster
from app.fleet.rwlock import ReaderWriterLock
from app.fleet.store import RedisStore
from app.sandbox.binaries import tool
from app.sandbox.credentials import ClusterCredentials
from app.sandbox.ports import LOOPBACK, Ports
from app.sandbox.process import Process
from app.settings import Settings
from tests.integration.fleet.conftest import PLACEMENTS
from tests.support.waiting import until

KEY = Key("example.org", "Thing", "shop", "a")


@pytest.fixture
def serve(tmp_path):
    """Starts a server whose configuration has `{port}` in it, and returns that port."""
    with ExitStack() as stack:
        ports = Ports()
        stack.callback(ports.close)

        def start(config, program="redis-server", *flags):
            port = ports.reserve()
            file, log = tmp_path / f"{port}.conf", tmp_path / f"{port}.log"
            file.write_text(f"bind {LOOPBACK}\n{config.format(port=port)}\n")
            argv = [tool(program), file, *flags]
            stack.enter_context(Process(program, argv, {}, log, cwd=tmp_path))
            until(lambda: any(ready in log.read_text() for ready in ("Ready to", "+monitor")))
            return port

        yield start


def run_a_key(url):
    """Do what a watcher, Celery and a worker would."""
    settings = Settings(redis_url=url)
    store = RedisStore(settings)
    store.check()
    open_epoch(store, current_epoch(store))
    publish_placements(store, PLACEMENTS)
    shards = {"things": list(range(SHARDS))}
    Roster(store).beat(Replica(settings.replica, shards, {"things": 1}, kinds=[str(KEY.type)]))
    WorkQueue(store).add(KEY)
    with make_celery(settings).connection_for_read() as broker:
        assert broker.channel().basic_get(f"things.{KEY.shard}").headers["task"] == "reconcile"
    drainer = Drainer(store, "things", 0)
    lease = drainer.next()
    with ReaderWriterLock(store, HoldRenewer(store)).holding("write", wait_seconds=1) as lock:
        assert lock.renew()
    assert (lease.key, lease.hold.renew(), drainer.finish(lease, Outcome())) == (KEY, True, True)


def test_valkey_works(serve):
    run_a_key(f"redis://{LOOPBACK}:{serve('port {port}', 'valkey-server')}/0")


def test_cluster_mode_is_refused(serve):
    port = serve(f"port {{port}}\ncluster-enabled yes\ncluster-port {Ports().reserve()}")
    with pytest.raises(FleetError, match="Use one with cluster mode disabled"):
        RedisStore(Settings(redis_url=f"redis://{LOOPBACK}:{port}/0")).check()


def test_ssl_options_secure_the_sentinels_and_the_primary(serve, tmp_path):
    own = ClusterCredentials.load_or_create(tmp_path / "tls", LOOPBACK)
    only_tls = (
        f"port 0\ntls-port {{port}}\ntls-cert-file {own.certificate}\ntls-key-file {own.key}\n"
        f"tls-ca-cert-file {own.certificate}\ntls-auth-clients no\ntls-replication yes\n"
    )
    monitor = f"sentinel monitor mymaster {LOOPBACK} {serve(only_tls)} 1"
    url = f"sentinel://{LOOPBACK}:{serve(only_tls + monitor, 'redis-server', '--sentinel')}/0"
    run_a_key(f"{url};{url}?ssl_ca_data={quote(own.certificate.read_text(), safe='')}")
    with pytest.raises(RedisError, match="certificate verify failed"):
        RedisStore(Settings(redis_url=f"{url}?ssl_check_hostname=true")).redis.ping()
