"""Keep garbage collection away from what a pass uses.

A pass holds as a reader its owner's lock, and that of each target group from before it relies on
the group until the pass ends. The collector writes the lock of the one thing that it deletes: the
group's, or for a service its route's.
"""

from collections.abc import Iterable
from contextlib import ExitStack

from app.api import Context, Key
from tasks.lattice.model.desired import Json


def owner_lock(owner: Key) -> str:
    return f"lattice:{owner.label}"


def group_lock(group: Json) -> str:
    return f"lattice:{group_id(group)}"


def group_id(group: Json) -> str:
    """The group's id, which ends its ARN. An import may give nothing but the ARN."""
    return str(group["arn"]).rpartition("/")[2]


class GroupLocks:
    """The target groups that one pass holds. They are released when `stack` closes."""

    def __init__(self, ctx: Context, stack: ExitStack) -> None:
        self._ctx, self._stack = ctx, stack
        self._held: set[str] = set()

    def missing(self, groups: Iterable[Json]) -> list[Json]:
        """Return those of the groups that are not held."""
        return [group for group in groups if group_lock(group) not in self._held]

    def take(self, groups: Iterable[Json]) -> None:
        """Hold as a reader groups that are not held."""
        for name in sorted(set(map(group_lock, groups))):
            self._stack.enter_context(self._ctx.lock(name, shared=True))
            self._held.add(name)
