"""Keep garbage collection away from what a run uses.

A run holds as a reader its owner's lock, and that of each target group from before it relies on
the group until the run ends. The collector writes the lock of the one thing that it deletes: the
group's, or for a service its route's.
"""

from collections.abc import Iterable
from contextlib import ExitStack

from app.api import Context, Key
from tasks.lattice.act.cache import ReadCacheStore
from tasks.lattice.model.actual import id_in
from tasks.lattice.model.desired import Json


def owner_lock(owner: Key) -> str:
    return f"lattice:{owner.label}"


def group_lock(group: Json) -> str:
    return f"lattice:{id_in(group['arn'])}"


class GroupLocks:
    """The target groups that one run holds. They are released when `stack` closes."""

    def __init__(self, ctx: Context, stack: ExitStack, caches: ReadCacheStore, owner: Key) -> None:
        self._ctx, self._stack, self._caches, self._owner = ctx, stack, caches, owner
        self._held: set[str] = set()

    def is_cache_current(self) -> bool:
        """Whether the collector has left the owner's groups alone since its cache was taken."""
        return self._caches.is_still_taken(self._owner)

    def missing(self, groups: Iterable[Json]) -> list[Json]:
        """Return those of the groups that are not held."""
        return [group for group in groups if group_lock(group) not in self._held]

    def take(self, groups: Iterable[Json]) -> None:
        """Hold as a reader groups that are not held."""
        names = [group_lock(group) for group in groups]
        self._stack.enter_context(self._ctx.lock(names, shared=True))
        self._held.update(names)
