"""Know which replicas are alive. Safety never rests on their agreeing about it."""

import json
from dataclasses import asdict, dataclass

from app.fleet.store import Store

BEAT_SECONDS = 1.0
_STALE_MS = 5000


@dataclass(frozen=True)
class Replica:
    name: str
    shards: dict[str, list[int]]
    """For each lane that it serves, the shards that it consumes."""
    limits: dict[str, int]
    deployment: str = ""
    """Set if it runs in a pod whose siblings it watches."""


class Roster:
    def __init__(self, store: Store) -> None:
        self._store = store

    def beat(self, replica: Replica) -> list[Replica]:
        """Say that this replica is alive, and return all that are."""
        return self._run(replica=replica.name, beat=json.dumps(asdict(replica)))

    def leave(self, name: str) -> None:
        self._run(replica=name, leave=True)

    def replicas(self) -> list[Replica]:
        return self._run()

    def _run(self, **arguments: object) -> list[Replica]:
        entries = self._store.run("roster", stale_ms=_STALE_MS, **arguments)
        # A later release may add fields, and share the roster with this one in a rolling update.
        known = Replica.__dataclass_fields__
        replicas = (Replica(**{k: v for k, v in e.items() if k in known}) for e in entries)
        return sorted(replicas, key=lambda replica: replica.name)
