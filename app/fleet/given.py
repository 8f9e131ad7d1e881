"""Remember for a week who gave each approval, since a request goes once it has been acted on."""

from app.core.keys import Key
from app.fleet.store import RedisStore

_KEEP_SECONDS = 7 * 24 * 3600


def note_given(store: RedisStore, id_: str, key: Key, by: str) -> None:
    with store.redis.pipeline() as transaction:
        transaction.hset(f"rf3:approved:{id_}", str(key), by)
        transaction.expire(f"rf3:approved:{id_}", _KEEP_SECONDS)
        transaction.execute()


def read_given(store: RedisStore, id_: str) -> dict[Key, str]:
    found = store.redis.hgetall(f"rf3:approved:{id_}")
    return {Key.parse(str(key)): str(by) for key, by in found.items()}
