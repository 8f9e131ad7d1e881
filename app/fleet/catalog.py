"""Name every object that the fleet runs, for people to search. The queue never reads this."""

from collections.abc import Iterable

import orjson

from app.core.keys import Key
from app.fleet.store import RedisStore


def publish_objects(store: RedisStore, keys: Iterable[Key]) -> None:
    store.redis.set("rf3:objects", orjson.dumps(list(map(tuple, keys))))


def read_objects(store: RedisStore) -> list[Key]:
    return [Key(*parts) for parts in orjson.loads(store.redis.get("rf3:objects") or "[]")]
