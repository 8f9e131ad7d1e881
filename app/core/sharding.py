"""Deal shards to replicas.

A key's queue never depends on the number of replicas, so scaling moves no message.
"""

from collections.abc import Collection

from app.core.keys import SHARDS


def queue_name(lane: str, shard: int) -> str:
    return f"{lane}.{shard}"


def shards_of(replica: str, roster: Collection[str]) -> frozenset[int]:
    """Return a replica's shards. Replica `i` of `n`, in name order, has `shard % n == i`."""
    if replica not in roster:
        return frozenset()
    return frozenset(range(sorted(roster).index(replica), SHARDS, len(roster)))
