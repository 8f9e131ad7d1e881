"""What one run has to work with: AWS, the shared inventory and the cluster, under its lease."""

import math
import time
from collections.abc import Callable
from functools import cached_property

from app.api import Context, FleetError, Key
from tasks.lattice.act.cache import ReadCache, ReadCacheStore
from tasks.lattice.act.session import Outdated, SyncSession
from tasks.lattice.aws.client import Aws
from tasks.lattice.aws.errors import CONFLICT, NOT_FOUND, AwsError
from tasks.lattice.aws.inventory import SharedInventory
from tasks.lattice.aws.sdk import FAIL_FAST_SECONDS
from tasks.lattice.read.cluster import ClusterReader
from tasks.lattice.settings import LatticeSettings


class OutOfTime(FleetError):
    """A fail-fast run has passed its deadline."""


class _FleetBudget:
    def __init__(self, ctx: Context, check: Callable[[], None], ends: float) -> None:
        self.run = ctx.run_id
        self._ctx, self._check, self._ends = ctx, check, ends

    def spend(self, api: str) -> None:
        self._check()
        left = None if self._ends == math.inf else self._ends - time.monotonic()
        try:
            self._ctx.rate_limit(api, timeout=left)
        except TimeoutError as error:
            raise OutOfTime(str(error)) from None

    def throttled(self, api: str) -> None:
        self._ctx.throttled(api)


class LatticeContext:
    """The clients and caches of one run.

    With `fail_fast`, each call gets one short attempt, and none starts after the deadline. Set it
    while holding the write lock, because routes are waiting.
    """

    def __init__(self, ctx: Context, settings: LatticeSettings, *, fail_fast: bool = False) -> None:
        self.ctx, self.settings = ctx, settings
        self._ends = time.monotonic() + (FAIL_FAST_SECONDS if fail_fast else math.inf)
        self.aws = Aws(settings, _FleetBudget(ctx, self._check, self._ends), fail_fast=fail_fast)
        kube = ctx.kube.with_timeout(FAIL_FAST_SECONDS) if fail_fast else ctx.kube
        self.cluster = ClusterReader(kube)

    @cached_property
    def inventory(self) -> SharedInventory:
        return SharedInventory(self.aws, self.ctx.store, self.prefix, self._check)

    @cached_property
    def caches(self) -> ReadCacheStore:
        return ReadCacheStore(self.ctx.store, self.prefix, self.ctx.run_id)

    @property
    def prefix(self) -> str:
        """The prefix of our records in the store. Each region, cluster and VPC has its own."""
        where = self.settings
        return f"{where.region}:{where.cluster_name}:{where.cluster_vpc_id}"

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self._ends

    def _check(self) -> None:
        self.ctx.check()
        if self.is_late:
            raise OutOfTime(
                f"It did not fit in {FAIL_FAST_SECONDS} s, and waits for the next turn."
            )

    def session(self, owner: Key) -> SyncSession:
        """Start a pass with an empty cache."""
        return SyncSession(owner, self.aws, self.inventory)

    def with_cache(self, owner: Key, work: Callable[[SyncSession], None]) -> None:
        """Do `work` with the last run's cache, and again from fresh reads if that is outdated.

        Hold the read lock, so that garbage collection cannot change what is cached.
        """
        cache = self.caches.take(owner)
        session = SyncSession(owner, self.aws, self.inventory)
        if not self.ctx.verify:
            session.cache = cache
        try:
            work(session)
        except (Outdated, AwsError) as error:
            stale = not isinstance(error, AwsError) or error.code in (NOT_FOUND, CONFLICT)
            if not (stale and session.cache.is_from_earlier_run):
                raise
            session = SyncSession(owner, self.aws, self.inventory, ReadCache())
            work(session)
        self.caches.put_back(owner, session.cache)
