"""Connect to Redis, and run our Lua there."""

import json
from importlib import resources
from typing import Any
from urllib.parse import unquote, urlsplit

from redis import ConnectionError as RedisConnectionError
from redis import OutOfMemoryError, ReadOnlyError, Redis, RedisError, ResponseError, Sentinel
from redis.backoff import NoBackoff
from redis.commands.core import Script
from redis.retry import Retry

from app.core.errors import FleetError
from app.settings import Settings, without_password

LEASE_SECONDS = 15.0
CONNECT_SECONDS, ANSWER_SECONDS = 2, 5
KEPT_CONNECTIONS = 4

_QUEUE_SCRIPTS = ("add", "claim", "renew", "finish", "tick", "borrow")
_OTHER_SCRIPTS = ("epoch", "lock", "limit", "roster")


class Store:
    def __init__(self, settings: Settings, *, lease_seconds: float = LEASE_SECONDS) -> None:
        self.redis = _connect(settings)
        self.lease_seconds = lease_seconds
        self.address = without_password(settings.redis_url)
        self._common = {
            "replica": settings.replica,
            "history": settings.record_history,
            "lease_ms": round(lease_seconds * 1000),
        }
        shared = ("prelude", "messages", "records")
        self._scripts = {name: self._script(*shared, name) for name in _QUEUE_SCRIPTS}
        self._scripts |= {name: self._script("prelude", name) for name in _OTHER_SCRIPTS}

    def run(self, script: str, **arguments: object) -> Any:
        """The script finds `arguments` in `args`, less those that are None."""
        given = {name: value for name, value in arguments.items() if value is not None}
        return json.loads(self._scripts[script](args=[json.dumps(self._common | given)]))

    def close_idle_connections(self) -> None:
        """The last few stay open, so that leases are renewed while DNS or Sentinel is away."""
        pool: Any = self.redis.connection_pool
        with pool._lock:
            for connection in pool._available_connections[:-KEPT_CONNECTIONS]:
                connection.disconnect()

    def unreachable(self, error: Exception) -> str:
        if isinstance(error, OutOfMemoryError):
            return self._full
        return f"Redis at {self.address} is not usable: {error} Check REDIS_URL."

    def require_no_eviction(self) -> None:
        """An evicted lease would let two replicas run one key."""
        try:
            policy = self.redis.info("memory").get("maxmemory_policy", "noeviction")
        except ResponseError as error:
            raise FleetError(f"Redis refused INFO, which the fleet needs: {error}") from None
        if policy != "noeviction":
            raise FleetError(
                f"Redis at {self.address} has maxmemory-policy {policy}, so it may drop leases. "
                "Set maxmemory-policy to noeviction."
            )

    def check(self) -> None:
        """Raise a FleetError unless Redis is there and fit for use."""
        try:
            self.require_no_eviction()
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


def _connect(settings: Settings) -> Redis:
    timeouts: dict[str, Any] = {
        "socket_connect_timeout": CONNECT_SECONDS,
        "socket_timeout": ANSWER_SECONDS,
    }
    options: dict[str, Any] = timeouts | {
        "decode_responses": True,
        "max_connections": 4096,
        # A retry connects anew, which also leaves a primary that has been demoted.
        "retry": Retry(NoBackoff(), 1, supported_errors=(RedisConnectionError, ReadOnlyError)),
    }
    if not settings.redis_url.startswith("sentinel://"):
        return Redis.from_url(settings.redis_url, **options)
    urls = [urlsplit(url) for url in settings.redis_url.split(";")]
    sentinel = Sentinel(
        [(url.hostname or "", url.port or 26379) for url in urls],
        sentinel_kwargs=timeouts
        | {"password": settings.redis_sentinel_password or None, "retry": Retry(NoBackoff(), 0)},
    )
    primary: Redis = sentinel.master_for(
        settings.redis_sentinel_master,
        db=int(urls[0].path.strip("/") or 0),
        username=unquote(urls[0].username or "") or None,
        password=unquote(urls[0].password or "") or None,
        **options,
    )
    return primary
