"""Connect to Redis, and run our Lua there."""

from collections import deque
from contextlib import closing, suppress
from importlib import resources
from typing import Any
from urllib.parse import unquote, urlsplit

import orjson
from pydantic_core import to_jsonable_python
from redis import (
    BlockingConnectionPool,
    OutOfMemoryError,
    ReadOnlyError,
    Redis,
    RedisError,
    ResponseError,
    Sentinel,
    SentinelConnectionPool,
)
from redis import ConnectionError as RedisConnectionError
from redis.backoff import NoBackoff
from redis.commands.core import Script
from redis.exceptions import NoPermissionError
from redis.retry import Retry

from app.core.errors import FleetError
from app.core.redis_url import sentinel_tls, without_password
from app.fleet.connections import Call, Command, ScriptConnections
from app.settings import LONGEST_LEASE_SECONDS, Settings

CONNECT_SECONDS, ANSWER_SECONDS = 2, 5
CONNECTIONS = 32
"""The most that a process opens for its calls. Renewals, idle drainers and Celery have others."""

_FOR_COMMANDS = 8
_FOR_LINGERING = 256  # `lua/claim.lua` allows a few for each lane.
_LEAST_MAJOR_VERSION = 7  # For SET with both NX and GET.
_ACL = "Give its user the ACL `~* &* +@all`."

_QUEUE = ("wakeups", "order", "records")
_SCRIPTS = {
    "add": _QUEUE,
    "tick": _QUEUE,
    "claim": (*_QUEUE, "finish"),
    "renew": (*_QUEUE, "formats"),
    "roster": ("formats",),
    **dict.fromkeys(("checkpoint", "epoch", "limit", "lock", "owner"), ()),
    **dict.fromkeys(("read", "reserve", "update"), ()),
}
"""Each script, and the files that go between the prelude and its own."""


class RedisStore:
    def __init__(self, settings: Settings, *, lease_seconds: float | None = None) -> None:
        """`lease_seconds` overrides both the setting and the pause of a new epoch."""
        self.redis = _connect(settings, _FOR_COMMANDS)
        self.lease_seconds = lease_seconds or settings.key_lease_seconds
        self.address = without_password(settings.redis_url)
        self._common = {
            "replica": settings.replica,
            "history": settings.record_history,
            "lease_ms": round(self.lease_seconds * 1000),
            # Other replicas may have longer leases than ours, as in a rolling update.
            "pause_ms": round((lease_seconds or LONGEST_LEASE_SECONDS) * 1000),
        }
        self._scripts = {n: self._script("prelude", *parts, n) for n, parts in _SCRIPTS.items()}
        # A new connection may have reached a server that has lost data.
        pool, greeting = self.redis.connection_pool, self._call("epoch", {"check_server": True})
        self._calls = ScriptConnections(pool, CONNECTIONS - _FOR_COMMANDS, greeting)
        self._lingering = ScriptConnections(pool, _FOR_LINGERING, greeting)
        self._renewals = ScriptConnections(pool, 1, greeting)
        self._deferred: deque[Call] = deque()

    def run(self, script: str, *, after: Command | None = None, **arguments: object) -> Any:
        """Run a script, which finds in `args` the `arguments` that are not None.

        `after` is a blocking command. Redis runs the script as soon as that ends.
        """
        call = self._call(script, arguments)
        if after:
            return orjson.loads(self._lingering.send([call], after))
        return orjson.loads(self._calls.send([*self._take_deferred(), call]))

    def run_renewal(self, script: str, **arguments: object) -> Any:
        """Run a script on the connection reserved for renewals, which busy runs cannot take."""
        return orjson.loads(self._renewals.send([self._call(script, arguments)]))

    def defer(self, script: str, **arguments: object) -> None:
        """Run a script with this process's next trip. It is lost if that trip fails."""
        self._deferred.append(self._call(script, arguments))

    def send_deferred(self) -> None:
        if calls := self._take_deferred():
            self._renewals.send(calls)

    def open_renewal_connection(self) -> None:
        """Open the reserved connection, or replace it if it has broken."""
        self.run_renewal("epoch")

    def _call(self, script: str, arguments: dict[str, object]) -> Call:
        given = {name: value for name, value in arguments.items() if value is not None}
        return Call(self._scripts[script], orjson.dumps(self._common | given, to_jsonable_python))

    def _take_deferred(self) -> list[Call]:
        calls = []
        with suppress(IndexError):  # Another thread took the last.
            while self._deferred:
                calls.append(self._deferred.popleft())
        return calls

    def unreachable(self, error: Exception) -> str:
        if isinstance(error, OutOfMemoryError):
            return self._full
        if isinstance(error, NoPermissionError):
            return f"Redis at {self.address} refused what the fleet needs: {error}. {_ACL}"
        return f"Redis at {self.address} is not usable: {error} Check REDIS_URL."

    def require_supported(self) -> None:
        """Raise a FleetError if Redis is too old, or may evict a lease and so run a key twice."""
        try:
            info = self.redis.info()
        except ResponseError as error:
            raise FleetError(
                f"Redis refused INFO, which the fleet needs: {error}. {_ACL}"
            ) from None
        version = str(info["redis_version"])
        if int(version.partition(".")[0]) < _LEAST_MAJOR_VERSION:
            raise FleetError(
                f"Redis at {self.address} is version {version}. "
                f"Upgrade it to {_LEAST_MAJOR_VERSION}.0 or later."
            )
        if info.get("cluster_enabled"):
            raise FleetError(
                f"Redis at {self.address} is in cluster mode, where a script cannot reach all of "
                "the fleet's keys. Use one with cluster mode disabled, which may have replicas."
            )
        policy = info.get("maxmemory_policy", "noeviction")
        if policy != "noeviction":
            raise FleetError(
                f"Redis at {self.address} has maxmemory-policy {policy}, so it may drop leases. "
                "Set maxmemory-policy to noeviction."
            )

    def require_channels(self) -> None:
        """Raise a FleetError unless a Celery worker may use its channels."""
        prefix = f"/{self.redis.get_connection_kwargs().get('db', 0)}."
        try:
            with closing(self.redis.pubsub()) as channels:
                channels.psubscribe(f"{prefix}celery.pidbox")
                channels.subscribe(f"{prefix}celeryev/worker.heartbeat")
                for _ in range(2):
                    channels.get_message(timeout=ANSWER_SECONDS)
        except NoPermissionError as error:
            raise FleetError(self.unreachable(error)) from None

    def check(self) -> None:
        """Raise a FleetError unless Redis is there and fit for use."""
        try:
            self.require_supported()
            self.require_channels()
            self.redis.exists("rf:owner", "rf3:epoch")  # An ACL may deny our keys, or scripts.
            self.run("owner", op="read")
            full = self.why_full()
        except RedisError as error:
            raise FleetError(self.unreachable(error)) from None
        if full:
            raise FleetError(full)

    def why_full(self) -> str | None:
        memory = self.redis.info("memory")
        return self._full if 0 < memory.get("maxmemory", 0) <= memory["used_memory"] else None

    @property
    def _full(self) -> str:
        return f"Redis at {self.address} is full, so no key can be added. Raise its maxmemory."

    def _script(self, *parts: str) -> Script:
        folder = resources.files(__package__) / "lua"
        return self.redis.register_script("".join((folder / f"{p}.lua").read_text() for p in parts))


class _BlockingSentinelPool(SentinelConnectionPool, BlockingConnectionPool):
    """Finds the primary through Sentinel, and waits when every connection is in use."""


def _connect(settings: Settings, connections: int) -> Redis:
    timeouts: dict[str, Any] = {
        "socket_connect_timeout": CONNECT_SECONDS,
        "socket_timeout": ANSWER_SECONDS,
    }
    options: dict[str, Any] = timeouts | {
        "decode_responses": True,
        "max_connections": connections,
        "timeout": LONGEST_LEASE_SECONDS,  # Of the wait for a free connection.
        # A retry connects anew, which also leaves a primary that has been demoted.
        "retry": Retry(NoBackoff(), 1, supported_errors=(RedisConnectionError, ReadOnlyError)),
    }
    if not settings.redis_url.startswith("sentinel://"):
        return Redis.from_pool(BlockingConnectionPool.from_url(settings.redis_url, **options))
    urls = [urlsplit(url) for url in settings.redis_url.split(";")]
    sentinel = Sentinel(
        [(url.hostname or "", url.port or 26379) for url in urls],
        sentinel_kwargs=sentinel_options(settings) | timeouts | {"retry": Retry(NoBackoff(), 0)},
    )
    primary: Redis = sentinel.master_for(
        settings.redis_sentinel_master,
        connection_pool_class=_BlockingSentinelPool,
        db=int(urls[0].path.strip("/") or 0),
        username=unquote(urls[0].username or "") or None,
        password=unquote(urls[0].password or "") or None,
        **options | _with_tls(settings),
    )
    return primary


def sentinel_options(settings: Settings) -> dict[str, Any]:
    """Return what a connection to a Sentinel needs."""
    return {"password": settings.redis_sentinel_password or None, **_with_tls(settings)}


def _with_tls(settings: Settings) -> dict[str, Any]:
    options = sentinel_tls(settings.redis_url)
    return options and {"ssl": True, **options}
