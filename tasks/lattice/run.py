"""What one run has to work with: AWS, the shared inventory and the cluster, under its lease."""

import math
import time
from collections.abc import Callable
from functools import cached_property

from app.api.builtin import FleetContext
from app.core.errors import FleetError
from app.fleet.epoch import current_epoch
from tasks.lattice.aws.client import Aws
from tasks.lattice.aws.errors import CONFLICT, NOT_FOUND, AwsError
from tasks.lattice.aws.inventory import SharedInventory
from tasks.lattice.aws.sdk import HASTY_SECONDS
from tasks.lattice.cluster import Cluster
from tasks.lattice.deploy.memory import Memory, MemoryStore
from tasks.lattice.deploy.session import Outdated, Session
from tasks.lattice.names import Owner
from tasks.lattice.settings import LatticeSettings


class OutOfTime(FleetError):
    """A hasty run has used up its seconds."""


class _FleetBudget:
    def __init__(self, ctx: FleetContext, check: Callable[[], None]) -> None:
        self.run = ctx.lease.token
        self._ctx, self._check = ctx, check

    def spend(self, api: str) -> None:
        self._check()
        self._ctx.spend(api)

    def throttled(self, api: str) -> None:
        self._ctx.fleet.limiter.throttled(api)


class Run:
    """One that holds others up is `hasty`: a call gets one short attempt, and none starts late."""

    def __init__(
        self, ctx: FleetContext, settings: LatticeSettings, *, hasty: bool = False
    ) -> None:
        self.ctx, self.settings = ctx, settings
        self._ends = time.monotonic() + (HASTY_SECONDS if hasty else math.inf)
        self.aws = Aws(settings, _FleetBudget(ctx, self._check), hasty=hasty)
        kube = ctx.kube.guarded(self._check).impatient(HASTY_SECONDS) if hasty else ctx.kube
        self.cluster = Cluster(kube)
        self.redis = ctx.fleet.store.redis

    @cached_property
    def inventory(self) -> SharedInventory:
        return SharedInventory(self.aws, self.redis, self.prefix, self._epoch, self._check)

    @cached_property
    def memories(self) -> MemoryStore:
        return MemoryStore(self.redis, self.prefix, self._epoch, self.ctx.lease.token)

    @property
    def prefix(self) -> str:
        """Of our Redis keys. Other settings mean other resources, so they share no records."""
        where = self.settings
        return f"rf:lattice:{where.region}:{where.cluster_name}:{where.cluster_vpc_id}"

    @cached_property
    def _epoch(self) -> str:
        return current_epoch(self.ctx.fleet.store).id

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self._ends

    def _check(self) -> None:
        self.ctx.check()
        if self.is_late:
            raise OutOfTime(f"It did not fit in {HASTY_SECONDS} s, and waits for the next turn.")

    def session(self, owner: Owner) -> Session:
        """One that remembers nothing from earlier runs."""
        return Session(owner, self.aws, self.inventory)

    def with_memory(self, owner: Owner, work: Callable[[Session], None]) -> None:
        """Do `work` from what the last run knew, and again from fresh reads if that is outdated.

        Hold the read lock, so that garbage collection cannot change what is remembered.
        """
        memory = self.memories.take(owner)
        session = Session(owner, self.aws, self.inventory)
        if not self.ctx.lease.verify:
            session.memory = memory
        try:
            work(session)
        except (Outdated, AwsError) as error:
            stale = not isinstance(error, AwsError) or error.code in (NOT_FOUND, CONFLICT)
            if not (stale and session.memory.is_inherited):
                raise
            session = Session(owner, self.aws, self.inventory, Memory())
            work(session)
        self.memories.put_back(owner, session.memory)
