"""Connect to Redis, and run our Lua there."""

from contextlib import closing
from importlib import resources
from typing import Any
from urllib.parse import unquote, urlsplit

from pydantic_core import from_json, to_json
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
from redis.exceptions import NoPermissionError, NoScriptError
from redis.retry import Retry

from app.core.errors import FleetError
from app.core.redis_url import without_password
from app.settings import LONGEST_LEASE_SECONDS, Settings

CONNECT_SECONDS, ANSWER_SECONDS = 2, 5
CONNECTIONS = 32
"""The most that a process opens for its calls. Renewals have one more, and Celery its own."""

_LEAST_MAJOR_VERSION = 7  # For SET with both NX and GET.
_ACL = "Give its user the ACL `~* &* +@all`."

_QUEUE_SCRIPTS = ("add", "claim", "renew", "finish", "tick", "borrow")
_OTHER_SCRIPTS = ("epoch", "lock", "limit", "roster", "owner", "update", "reserve")


class RedisStore:
    def __init__(self, settings: Settings, *, lease_seconds: float | None = None) -> None:
        """`lease_seconds` overrides both the setting and the pause of a new epoch."""
        self.redis = _connect(settings, CONNECTIONS)
        self._renewals = _connect(settings, 1)
        self.lease_seconds = lease_seconds or settings.key_lease_seconds
        self.address = without_password(settings.redis_url)
        self._common = {
            "replica": settings.replica,
            "history": settings.record_history,
            "lease_ms": round(self.lease_seconds * 1000),
            # Other replicas may have longer leases than ours, as in a rolling update.
            "pause_ms": round((lease_seconds or LONGEST_LEASE_SECONDS) * 1000),
        }
        shared = ("prelude", "messages", "records")
        self._scripts = {name: self._script(*shared, name) for name in _QUEUE_SCRIPTS}
        self._scripts |= {name: self._script("prelude", name) for name in _OTHER_SCRIPTS}

    def run(self, script: str, **arguments: object) -> Any:
        """Run a script, which finds in `args` the `arguments` that are not None."""
        return self._run_on(self.redis, script, arguments)

    def run_renewal(self, script: str, **arguments: object) -> Any:
        """Run a script on the connection reserved for renewals, which busy runs cannot take."""
        return self._run_on(self._renewals, script, arguments)

    def open_renewal_connection(self) -> None:
        """Open the reserved connection, or replace it if it has broken."""
        self._renewals.ping()

    def _run_on(self, client: Redis, script: str, arguments: dict[str, object]) -> Any:
        given = {name: value for name, value in arguments.items() if value is not None}
        text, program = to_json(self._common | given), self._scripts[script]
        try:
            return from_json(client.evalsha(program.sha, 0, text))
        except NoScriptError:  # Calling a Script loads it, but is a third slower.
            return from_json(program(args=[text], client=client))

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
            self.redis.exists("rf:owner")  # An ACL may deny our keys, or scripts.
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
        sentinel_kwargs=timeouts
        | {"password": settings.redis_sentinel_password or None, "retry": Retry(NoBackoff(), 0)},
    )
    primary: Redis = sentinel.master_for(
        settings.redis_sentinel_master,
        connection_pool_class=_BlockingSentinelPool,
        db=int(urls[0].path.strip("/") or 0),
        username=unquote(urls[0].username or "") or None,
        password=unquote(urls[0].password or "") or None,
        **options,
    )
    return primary
