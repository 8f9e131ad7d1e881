"""Stay in the roster while the consumer is alive, and work out this replica's shards from it."""

import logging
import time
from collections.abc import Collection, Mapping, Sequence

from redis import RedisError

from app.api.definition import Definition
from app.api.fleet import Fleet
from app.api.lanes import chosen_lanes
from app.core.keys import Kind
from app.core.sharding import shards_of
from app.fleet.placement import read_placements
from app.fleet.roster import HEARTBEAT_SECONDS, OtherFormatAlive, Replica
from app.worker import metrics
from app.worker.lanes import Assignment
from app.worker.ownership_check import OwnershipCheck
from app.worker.replicaset import DeploymentPods

log = logging.getLogger(__name__)

_STUCK_SECONDS = 5
_CHECK_SECONDS = HEARTBEAT_SECONDS / 2


def members(
    replicas: Sequence[Replica], lane: str, deployment: str, pods: Collection[str] | None
) -> list[str]:
    """Return the replicas that serve a lane, less our Deployment's terminating pods."""
    return [
        replica.name
        for replica in replicas
        if lane in replica.shards
        and (pods is None or replica.deployment != deployment or replica.name in pods)
    ]


class Membership:
    def __init__(
        self,
        fleet: Fleet,
        definitions: Mapping[Kind, Definition],
        assignment: Assignment,
        siblings: DeploymentPods | None,
        ownership: OwnershipCheck,
    ) -> None:
        self._definitions = definitions
        self._ownership = ownership
        self._timeouts = {str(kind): found.timeout_seconds for kind, found in definitions.items()}
        self._unwatched: str | None = None
        self._waiting: str | None = None
        self._fleet = fleet
        self._assignment = assignment
        self._siblings = siblings
        self._name = fleet.settings.replica
        self.problem: str | None = "The replica has not joined the roster yet."

    def keep(self) -> None:
        """Send heartbeats until the worker stops, then leave so that others need not wait."""
        while not self._fleet.stopping.is_set():
            try:
                self._set_problem(self._beat())
                self._waiting = None
            except OtherFormatAlive as reason:
                self._wait(str(reason))
            except RedisError as error:
                self._set_problem(self._fleet.store.unreachable(error))
            self._fleet.stopping.wait(_CHECK_SECONDS if self._assignment.synced_at else 0.05)
        self.problem = "The replica is stopping."
        try:
            self._leave()
        except RedisError as error:
            log.warning("Cannot leave the roster, so the heartbeat will go stale: %s", error)

    def _beat(self) -> str | None:
        if self._assignment.synced_at is None:
            return self.problem
        if time.monotonic() - self._assignment.synced_at > _STUCK_SECONDS:
            self._leave()
            return "The consumer is not taking messages, so the replica has left the roster."
        if refusal := self._ownership.refusal:
            self._assignment.change({})
            self._leave()
            return refusal
        self._follow_placements()
        replicas = self._fleet.roster.beat(self._entry(), self._timeouts)
        deployment = self._siblings.deployment if self._siblings else ""
        pods = self._siblings.names() if self._siblings else None
        rosters = {lane: members(replicas, lane, deployment, pods) for lane in self._limits()}
        wanted = {lane: shards_of(self._name, roster) for lane, roster in rosters.items()}
        if wanted != self._assignment.wanted:
            self._assignment.change(wanted)
            self._fleet.roster.beat(self._entry(), self._timeouts)
            roster = max(rosters.values(), key=len)
            index = roster.index(self._name) if self._name in roster else None
            log.info("Shards assigned", extra={"index": index, "replicas": len(roster)})
        for lane, shards in wanted.items():
            metrics.shards.labels(lane).set(len(shards))
        return None

    def _wait(self, reason: str) -> None:
        """Take no shard, but be ready: a rolling update stops an old pod only for a ready one."""
        self._assignment.change({})
        if reason != self._waiting:
            log.warning("%s", reason)
        self._waiting, self.problem = reason, None

    def _follow_placements(self) -> None:
        placements, before = read_placements(self._fleet.store), self._limits()
        if placements or not before:  # After a flush, the last ones stand until there are more.
            self._assignment.lanes = chosen_lanes(self._definitions, placements)
        for lane in before.keys() - self._limits().keys():
            metrics.shards.labels(lane).set(0)
        unwatched = self._entry().why_unwatched(placements)
        if unwatched and unwatched != self._unwatched:
            log.warning("%s", unwatched)
        self._unwatched = unwatched

    def _limits(self) -> dict[str, int]:
        """Return the limit of each lane in use."""
        return {lane: self._assignment.limits[lane] for lane in self._assignment.lanes.values()}

    def _leave(self) -> None:
        for lane in self._limits():
            metrics.shards.labels(lane).set(0)
        self._fleet.roster.leave(self._name)

    def _entry(self) -> Replica:
        wanted, limits = self._assignment.wanted, self._limits()
        shards = {lane: sorted(wanted.get(lane, ())) for lane in limits}
        deployment = self._siblings.deployment if self._siblings else ""
        return Replica(self._name, shards, limits, deployment, sorted(map(str, self._definitions)))

    def _set_problem(self, problem: str | None) -> None:
        if problem and problem != self.problem:
            log.warning("%s", problem)
        self.problem = problem
