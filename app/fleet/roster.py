"""Know which replicas are alive. Safety never rests on their agreeing about it."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from app.core.errors import FleetError
from app.core.keys import SHARDS, Kind
from app.fleet.epoch import why_waiting_for
from app.fleet.store import RedisStore

HEARTBEAT_SECONDS = 1.0


@dataclass(frozen=True)
class Replica:
    name: str
    shards: dict[str, list[int]]
    """For each lane that it serves, the shards that it consumes."""
    limits: dict[str, int]
    deployment: str = ""
    """Set if it runs in a pod whose siblings it watches."""
    kinds: list[str] = field(default_factory=list)
    """The kinds that it has a controller for."""

    def runs(self, kind: Kind, lane: str) -> bool:
        return lane in self.shards and str(kind) in self.kinds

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


class OtherFormatAlive(FleetError):
    """Workers of another Redis format are alive, so this replica may not join."""


class Roster:
    def __init__(self, store: RedisStore) -> None:
        self._store = store

    def beat(self, replica: Replica, timeouts: Mapping[str, float] | None = None) -> list[Replica]:
        """Send this replica's heartbeat, and return all replicas that are alive.

        From then on it may claim keys of its shards. `timeouts` has the seconds that a run of each
        kind may take.
        """
        share = {kind: str(1000 * (timeouts or {}).get(kind, 0)) for kind in replica.kinds}
        for lane, shards in replica.shards.items():
            owned = set(shards)
            share[lane] = "".join("01"[shard in owned] for shard in range(SHARDS))
        return self._run(replica=replica.name, beat=json.dumps(vars(replica)), share=share)

    def leave(self, name: str) -> None:
        self._run(replica=name, leave=True)

    def replicas(self) -> list[Replica]:
        return self._run()

    def _run(self, **arguments: Any) -> list[Replica]:
        answer = self._store.run("roster", **arguments)
        if answer["waits_for"]:
            raise OtherFormatAlive(why_waiting_for(answer["waits_for"]))
        return sorted((Replica(**entry) for entry in answer["replicas"]), key=lambda r: r.name)
