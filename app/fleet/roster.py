"""Know which replicas are alive. Safety never rests on their agreeing about it."""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass, field

from app.core.keys import Kind
from app.fleet.store import RedisStore

HEARTBEAT_SECONDS = 1.0
_STALE_MS = 5000


@dataclass(frozen=True)
class Replica:
    name: str
    shards: dict[str, list[int]]
    """For each lane that it serves, the shards that it consumes."""
    limits: dict[str, int]
    deployment: str = ""
    """Set if it runs in a pod whose siblings it watches."""
    kinds: list[str] = field(default_factory=list)
    """The kinds that it has a controller for. The first release leaves this out."""

    def runs(self, kind: Kind, lane: str) -> bool:
        return lane in self.shards and (not self.kinds or str(kind) in self.kinds)

    def why_unwatched(self, watched: Collection[Kind]) -> str | None:
        """Name the replica's controllers that the leading watcher lacks, once one has led."""
        missing = {Kind(*kind.split("/")) for kind in self.kinds} - set(watched)
        if not (watched and missing):
            return None
        return (
            f"The worker {self.name} has a controller for "
            f"{', '.join(sorted(kind.label for kind in missing))}, which no watcher has, so it "
            "never runs. Add it to the watchers' CONTROLLERS, or take it out of the worker's."
        )


class Roster:
    def __init__(self, store: RedisStore) -> None:
        self._store = store

    def beat(self, replica: Replica) -> list[Replica]:
        """Send this replica's heartbeat, and return all replicas that are alive."""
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
