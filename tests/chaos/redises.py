"""Redis servers to break, and a copy of their history that none of it can damage.

The history is a stream in the Redis under test. So each way of losing data first takes the
stream's tail, in one transaction with the command that ends further writes.
"""

import contextlib
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from redis import Redis, RedisError

from app.core.keys import SHARDS
from app.sandbox import servers
from app.sandbox.binaries import tool
from app.sandbox.ports import LOOPBACK
from app.sandbox.process import Process
from tests.chaos.proxy import Proxy
from tests.support.waiting import until

_STREAM = "rf:history"
_TIMES = ("at", "due", "expires", "opens")
_LINKS = 3
_THIEVES = 4


class _Server:
    def __init__(self, folder, port):
        folder.mkdir(parents=True)
        self.port, self.dump = port, folder / "redis" / "dump.rdb"
        self.process = servers.redis(folder, port)
        self.process.argv += ["--repl-diskless-sync-delay", "0"]
        # With a timeout, a frozen Redis would later trim a history that nobody reads.
        self.client = Redis(LOOPBACK, port, decode_responses=True, socket_timeout=None)


class _Recorded:
    primary: _Server

    def __init__(self, sandbox, folder):
        self.events, self.links = [], []
        self._sandbox, self._folder = sandbox, folder
        self._last_id = "0-0"
        self._steady = threading.RLock()
        self._cleanup = contextlib.ExitStack()

    def __enter__(self):
        with contextlib.ExitStack() as self._cleanup:
            self._start()
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    @contextlib.contextmanager
    def client(self):
        """A direct connection to the primary, which stays up meanwhile."""
        with self._steady:
            yield self.primary.client

    def take_history(self, *then):
        """Move new entries to `events`. The command `then` runs before any other client's."""
        with self.client() as client, client.pipeline() as transaction:
            # Ids are times, so this also skips the old entries that a rewind brings back.
            transaction.xrange(_STREAM, f"({self._last_id}").xtrim(_STREAM, 0, approximate=False)
            if then:
                transaction.execute_command(*then)
            for entry_id, entry in transaction.execute()[0]:
                event, self._last_id = json.loads(entry["event"]), entry_id
                times = {k: event[k] / 1000 for k in _TIMES if k in event}
                self.events.append(event | times)

    def flush(self):
        with self._steady:
            self.take_history("FLUSHALL")
            self._last_id = "0-0"

    @contextlib.contextmanager
    def stealing(self, lane):
        """Take messages off a lane's queues, in turn with its workers. Yields those taken."""
        queues, stolen, stopped = [f"{lane}.{n}" for n in range(SHARDS)], [], threading.Event()

        def steal():
            while not stopped.is_set():
                try:
                    stolen.extend(filter(None, [self.primary.client.brpop(queues, 0.3)]))
                except (RedisError, UnicodeDecodeError):  # The latter took a malformed message.
                    stopped.wait(0.3)

        with ThreadPoolExecutor(_THIEVES) as pool:
            thieves = [pool.submit(steal) for _ in range(_THIEVES)]
            try:
                yield stolen
            finally:
                stopped.set()
        for thief in thieves:
            thief.result()

    def _kill_primary(self):
        self.take_history("CLIENT", "PAUSE", 60_000, "WRITE")
        self.primary.process.kill()

    def _server(self, name):
        server = _Server(self._folder / name, self._sandbox.free_port())
        self._cleanup.callback(server.process.kill)
        self._cleanup.callback(server.client.close)
        server.process.start()
        return server


class SingleRedis(_Recorded):
    """One server, reached over several links, so that a part of the fleet can lose it."""

    def _start(self):
        self.primary = self._server("redis")
        self.links = [self._cleanup.enter_context(Proxy(self.primary.port)) for _ in range(_LINKS)]

    def url(self, link):
        return f"redis://{LOOPBACK}:{self.links[link % _LINKS].port}/0"

    def snapshot(self):
        with self.client() as client:
            client.save()

    def demote(self, read_only_seconds):
        """Fail over as a managed Redis does: the address moves, and old connections stay."""
        new = self._server(f"redis-{time.time_ns()}")
        with self._steady:
            self.take_history("REPLICAOF", LOOPBACK, new.port)
            time.sleep(read_only_seconds)
            self.primary = new
            for link in self.links:
                link.target_port = new.port

    def restart(self, down_seconds, *, empty):
        with self._steady:
            self._kill_primary()
            if empty:
                self.primary.dump.unlink(missing_ok=True)
            time.sleep(down_seconds)
            self.primary.process.start()


class SentinelRedis(_Recorded):
    """A primary, its replica and a Sentinel."""

    def _start(self):
        self.primary, self._replica = self._server("first"), self._server("second")
        self._replica.client.replicaof(LOOPBACK, self.primary.port)
        until(self._replicating)
        self._port, config = self._sandbox.free_port(), self._folder / "sentinel.conf"
        config.write_text(
            f"bind {LOOPBACK}\nport {self._port}\n"
            f"sentinel monitor mymaster {LOOPBACK} {self.primary.port} 1\n"
            "sentinel down-after-milliseconds mymaster 3000\n"
            "sentinel failover-timeout mymaster 5000\n"
        )
        argv = [tool("redis-server"), config, "--sentinel"]
        log = self._folder / "sentinel.log"
        self._cleanup.enter_context(Process("sentinel", argv, {}, log, cwd=self._folder))
        self._sentinel = self._cleanup.enter_context(
            Redis(LOOPBACK, self._port, decode_responses=True)
        )
        until(self._ready_to_fail_over)

    def url(self, link):
        return f"sentinel://{LOOPBACK}:{self._port}/0"

    def fail_over(self, lost_seconds):
        """Kill the primary when its replica is this far behind. It comes back as the replica."""
        old, new = self.primary, self._replica
        until(self._ready_to_fail_over)
        old.client.execute_command("ACL", "SETUSER", "default", "-psync", "-sync")
        old.client.client_kill_filter(_type="replica")
        time.sleep(lost_seconds)
        with self._steady:
            self._kill_primary()
            until(lambda: self._sentinel.sentinel_master("mymaster")["port"] == new.port)
            self.primary, self._replica = new, old
        plain = old.process.argv
        old.process.argv = [*plain, "--replicaof", LOOPBACK, str(new.port)]
        old.process.start(wait=False)
        old.process.argv = plain

    def _replicating(self):
        with contextlib.suppress(RedisError):
            return self._replica.client.info("replication").get("master_link_status") == "up"

    def _ready_to_fail_over(self):
        with contextlib.suppress(RedisError):
            return self._replicating() and any(
                found["flags"] == "slave" and found["master-link-status"] == "ok"
                for found in self._sentinel.sentinel_slaves("mymaster")
            )
