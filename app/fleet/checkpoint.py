"""Keep how far the leader has delivered, so that the next leader can resume there.

A checkpoint is written whole, and is true whichever leader wrote it. So an older one, from a leader
that does not know that it is deposed, costs only some repeated runs.
"""

import json
from typing import NamedTuple

from app.fleet.store import RedisStore

# Shorter than Redis remembers what each run saw, which keeps a replayed event's snapshot out.
_KEEP_MS = 120_000


class Checkpoint(NamedTuple):
    epoch: str
    fingerprint: str
    """Of the leader's code and settings."""
    versions: dict[str, str]
    """For each kind that is watched, the resourceVersion up to which Redis has every key."""


def save_checkpoint(store: RedisStore, checkpoint: Checkpoint) -> None:
    text = json.dumps(checkpoint._asdict())
    store.run("checkpoint", epoch=checkpoint.epoch, checkpoint=text, keep_ms=_KEEP_MS)


def read_checkpoint(store: RedisStore) -> Checkpoint | None:
    text = store.redis.get("rf3:checkpoint")
    return Checkpoint(**json.loads(text)) if text else None
