"""What one run has to work with: AWS, the shared inventory and the cluster, under its lease."""

from collections.abc import Callable
from functools import cached_property

from app.api.builtin import FleetContext
from app.fleet.epoch import current_epoch
from tasks.lattice.aws.client import Aws
from tasks.lattice.aws.errors import CONFLICT, NOT_FOUND, AwsError
from tasks.lattice.aws.inventory import SharedInventory
from tasks.lattice.cluster import Cluster
from tasks.lattice.deploy.memory import Memory, MemoryStore
from tasks.lattice.deploy.session import Outdated, Session
from tasks.lattice.names import Owner
from tasks.lattice.settings import LatticeSettings


class _FleetBudget:
    def __init__(self, ctx: FleetContext) -> None:
        self.run = ctx.lease.token
        self._ctx = ctx

    def spend(self, api: str) -> None:
        self._ctx.spend(api)

    def throttled(self, api: str) -> None:
        self._ctx.fleet.limiter.throttled(api)


class Run:
    """With `hasty`, each call gets one short attempt, for a run that holds others up."""

    def __init__(
        self, ctx: FleetContext, settings: LatticeSettings, *, hasty: bool = False
    ) -> None:
        self.ctx, self.settings = ctx, settings
        self.aws = Aws(settings, _FleetBudget(ctx), hasty=hasty)
        self.cluster = Cluster(ctx.kube.impatient(2) if hasty else ctx.kube)
        self.redis = ctx.fleet.store.redis

    @cached_property
    def inventory(self) -> SharedInventory:
        return SharedInventory(self.aws, self.redis, self.prefix, self._epoch, self.ctx.check)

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
