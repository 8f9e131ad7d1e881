"""Tell the fleet where each kind's keys go. Only the watcher writes this, so replicas agree."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from app.core.keys import Kind
from app.fleet.store import RedisStore
from app.fleet.survey import Survey


@dataclass(frozen=True)
class Placement:
    """Says which lane and shards a kind's keys go to."""

    name: str
    """The controller's name in metrics."""
    lane: str
    sharded: bool = True
    permit: str = ""
    """If set, keys wait while the permit of this name is not granted."""
    api_version: str = ""
    """Empty for a job, which has no object."""


def publish_placements(store: RedisStore, placements: Mapping[Kind, Placement]) -> None:
    unwatched = [key for key in Survey(store).stalled() if key.type not in placements]
    with store.redis.pipeline() as transaction:
        for key in unwatched:
            transaction.hdel("rf3:stalled", str(key))
        transaction.delete("rf3:placements")
        for kind, placement in placements.items():
            transaction.hset("rf3:placements", str(kind), json.dumps(asdict(placement)))
        transaction.execute()


def read_placements(store: RedisStore) -> dict[Kind, Placement]:
    entries = store.redis.hgetall("rf3:placements").items()
    return {Kind(*str(kind).split("/")): Placement(**json.loads(entry)) for kind, entry in entries}
