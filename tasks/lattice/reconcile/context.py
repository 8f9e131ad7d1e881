"""What one run has to work with: AWS, the shared inventory and the cluster, under its lease."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property

from app.api import Context, Key
from tasks.lattice.act.cache import ReadCacheStore
from tasks.lattice.act.locks import GroupLocks, owner_lock
from tasks.lattice.act.session import Outdated, SyncSession
from tasks.lattice.aws.client import Aws
from tasks.lattice.aws.errors import CONFLICT, NOT_FOUND, AwsError
from tasks.lattice.aws.inventory import SharedInventory
from tasks.lattice.aws.sdk import FAIL_FAST_SECONDS
from tasks.lattice.read.cluster import ClusterReader
from tasks.lattice.settings import LatticeSettings


class _FleetBudget:
    def __init__(self, ctx: Context) -> None:
        self.run, self._ctx = ctx.run_id, ctx

    def spend(self, api: str) -> None:
        self._ctx.rate_limit(api)

    def throttled(self, api: str) -> None:
        self._ctx.throttled(api)


class LatticeContext:
    """The clients and caches of one run.

    With `fail_fast`, each call gets one short attempt. Set it while holding a write lock, because
    a route may be waiting.
    """

    def __init__(self, ctx: Context, settings: LatticeSettings, *, fail_fast: bool = False) -> None:
        self.ctx, self.settings = ctx, settings
        self.aws = Aws(settings, _FleetBudget(ctx), fail_fast=fail_fast)
        kube = ctx.kube.with_timeout(FAIL_FAST_SECONDS) if fail_fast else ctx.kube
        self.cluster = ClusterReader(kube)

    @cached_property
    def inventory(self) -> SharedInventory:
        return SharedInventory(self.aws, self.ctx.store, self.prefix, self.ctx.check)

    @cached_property
    def caches(self) -> ReadCacheStore:
        return ReadCacheStore(self.ctx.store, self.prefix, self.ctx.run_id)

    @property
    def prefix(self) -> str:
        """The prefix of our records in the store. Each region, cluster and VPC has its own."""
        where = self.settings
        return f"{where.region}:{where.cluster_name}:{where.cluster_vpc_id}"

    def session(self, owner: Key) -> SyncSession:
        """Start a session with an empty cache, which takes no lock."""
        return SyncSession(owner, self.aws, self.inventory)

    @contextmanager
    def locked_session(self, owner: Key) -> Iterator[SyncSession]:
        """Start a session with an empty cache, which locks its owner and the groups it uses."""
        with self.ctx.lock(owner_lock(owner), shared=True), ExitStack() as stack:
            locks = GroupLocks(self.ctx, stack, self.caches, owner)
            yield SyncSession(owner, self.aws, self.inventory, locks=locks)

    def with_cache(self, owner: Key, work: Callable[[SyncSession], None]) -> None:
        """Do `work` with the last run's cache, and again from fresh reads if that is outdated."""
        with self.locked_session(owner) as session:
            cache = self.caches.take(owner)
            if not self.ctx.verify:
                session.cache = cache
            elif cache.is_settled:
                session.settled = cache
            try:
                work(session)
            except (Outdated, AwsError) as error:
                stale = not isinstance(error, AwsError) or error.code in (NOT_FOUND, CONFLICT)
                if not (stale and session.cache.is_from_earlier_run):
                    raise
                session = SyncSession(owner, self.aws, self.inventory, locks=session.locks)
                work(session)
            self.caches.put_back(owner, session.cache)
