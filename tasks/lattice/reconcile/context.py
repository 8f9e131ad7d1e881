"""What one run has to work with: AWS, the shared inventory and the cluster, under its lease."""

import math
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial

from app.api import Context, FleetError, Key
from tasks.lattice.act.cache import ReadCacheStore
from tasks.lattice.act.locks import GroupLocks, owner_lock
from tasks.lattice.act.session import Outdated, SyncSession
from tasks.lattice.aws.client import Aws
from tasks.lattice.aws.errors import CONFLICT, NOT_FOUND, AwsError
from tasks.lattice.aws.inventory import SharedInventory
from tasks.lattice.aws.sdk import FAIL_FAST_SECONDS
from tasks.lattice.read.cluster import ClusterReader
from tasks.lattice.settings import LatticeSettings

_PROMPT_TURN_SECONDS = 0.015
"""A turn at the rate limiter that takes longer than this had to wait for the budget."""


class OutOfTime(FleetError):
    """A fail-fast run has passed its deadline."""


class Turns:
    """Sends a run's threads to the rate limiter one at a time, and times their turns.

    The limiter serves the oldest run first, so many threads of one long run would shut others out.
    """

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._seconds: list[float] = []

    @contextmanager
    def taking(self) -> Iterator[None]:
        with self._guard:
            began = time.monotonic()
            try:
                yield
            finally:
                self._seconds.append(time.monotonic() - began)

    def pop_waited_seconds(self) -> float:
        """Return how long the turns since the last call took, or 0 if most did not have to wait."""
        seconds, self._seconds = self._seconds, []
        is_short = seconds and statistics.median(seconds) > _PROMPT_TURN_SECONDS
        return sum(seconds) if is_short else 0


class _FleetBudget:
    def __init__(self, ctx: Context, check: Callable[[], None], ends: float, turns: Turns) -> None:
        self.run = ctx.run_id
        self._ctx, self._check, self._ends, self._turns = ctx, check, ends, turns

    def spend(self, api: str) -> None:
        with self._turns.taking():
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
    while holding a write lock, because a route may be waiting. Contexts of one run share `turns`.
    """

    def __init__(
        self,
        ctx: Context,
        settings: LatticeSettings,
        *,
        fail_fast: bool = False,
        turns: Turns | None = None,
    ) -> None:
        self.ctx, self.settings, self.turns = ctx, settings, turns or Turns()
        self._ends = time.monotonic() + (FAIL_FAST_SECONDS if fail_fast else math.inf)
        budget = _FleetBudget(ctx, self._check, self._ends, self.turns)
        self.aws = Aws(settings, budget, fail_fast=fail_fast)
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
        """Start a pass with an empty cache, which takes no lock."""
        return SyncSession(owner, self.aws, self.inventory)

    @contextmanager
    def locked_session(self, owner: Key) -> Iterator[SyncSession]:
        """Start a pass with an empty cache, which holds its owner and the groups that it uses."""
        with self.ctx.lock(owner_lock(owner), shared=True), ExitStack() as stack:
            yield SyncSession(owner, self.aws, self.inventory, locks=GroupLocks(self.ctx, stack))

    def with_cache(self, owner: Key, work: Callable[[SyncSession], None]) -> None:
        """Do `work` with the last run's cache, and again from fresh reads if that is outdated."""
        with self.locked_session(owner) as session:
            cache = self.caches.take(owner)
            if not self.ctx.verify:
                session.cache = cache
                session.is_cache_current = partial(self.caches.is_still_taken, owner)
            try:
                work(session)
            except (Outdated, AwsError) as error:
                stale = not isinstance(error, AwsError) or error.code in (NOT_FOUND, CONFLICT)
                if not (stale and session.cache.is_from_earlier_run):
                    raise
                session = SyncSession(owner, self.aws, self.inventory, locks=session.locks)
                work(session)
            self.caches.put_back(owner, session.cache)
