"""Tell the fleet where each kind's keys go, and whether they may run.

Only the watcher writes this, so replicas cannot disagree about it.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from app.core.keys import Kind
from app.fleet.store import RedisStore
from app.fleet.survey import Survey


@dataclass(frozen=True)
class KindRouting:
    """Says which lane and shards a kind's keys go to.

    Add no field: the first release reads these in an upgrade, and fails on one that it lacks.
    """

    name: str
    """The controller's name in metrics."""
    lane: str
    sharded: bool = True
    permit: str = ""
    """If set, keys wait while the permit of this name is not granted."""
    api_version: str = ""
    """Empty for a job, which has no object."""


def publish_routes(store: RedisStore, routes: Mapping[Kind, KindRouting]) -> None:
    entries = {str(kind): json.dumps(asdict(route)) for kind, route in routes.items()}
    dropped = {old.name for old in read_routes(store).values()} - {r.name for r in routes.values()}
    unwatched = [key for key in Survey(store).stalled() if key.type not in routes]
    with store.redis.pipeline() as transaction:
        for key in unwatched:
            transaction.hdel("rf:stalled", str(key))
        transaction.delete("rf:routes", *(f"rf:ready:{name}" for name in dropped))
        for kind, entry in entries.items():
            transaction.hset("rf:routes", kind, entry)
        transaction.execute()


def read_routes(store: RedisStore) -> dict[Kind, KindRouting]:
    entries = store.redis.hgetall("rf:routes").items()
    return {
        Kind(*str(kind).split("/")): KindRouting(**json.loads(entry)) for kind, entry in entries
    }


def grant_permit(store: RedisStore, name: str, seconds: float) -> None:
    with store.redis.pipeline() as transaction:
        transaction.set(f"rf:permit:{name}", 1, px=round(seconds * 1000))
        transaction.hdel("rf:refusals", name)
        transaction.execute()


def refuse_permit(store: RedisStore, name: str, reason: str) -> None:
    with store.redis.pipeline() as transaction:
        transaction.delete(f"rf:permit:{name}")
        transaction.hset("rf:refusals", name, reason)
        transaction.execute()


def why_refused(store: RedisStore, permit: str) -> str | None:
    if not permit or store.redis.exists(f"rf:permit:{permit}"):
        return None
    reason = store.redis.hget("rf:refusals", permit)
    return str(reason or f"No watcher has lately checked the Lease {permit}. Is one running?")
