"""One pass over the AWS resources of one route or export."""

import logging
from collections.abc import Callable, Set
from dataclasses import dataclass, field
from typing import Any

from app.api import Key
from tasks.lattice.act.cache import ReadCache
from tasks.lattice.act.locks import GroupLocks, group_id
from tasks.lattice.aws.client import Aws
from tasks.lattice.aws.errors import AwsError
from tasks.lattice.aws.inventory import Inventory
from tasks.lattice.aws.listing import read_tags
from tasks.lattice.model import names
from tasks.lattice.model.desired import Json
from tasks.lattice.settings import LatticeSettings

log = logging.getLogger(__name__)


class AwaitingApproval(Exception):
    """The pass would take something out of service, and a person must allow that first."""


class Outdated(Exception):
    """The cache no longer matches AWS. The pass starts again from fresh reads."""


@dataclass
class SyncSession:
    owner: Key
    aws: Aws
    inventory: Inventory
    cache: ReadCache = field(default_factory=ReadCache)
    # Whether someone else may have made target groups that the inventory has not seen yet.
    needs_fresh_listing: bool = False
    # The ids of the target groups whose targets this pass has synced.
    synced: set[str] = field(default_factory=set)
    # Why a group does not hold all of its endpoints, by the group's id.
    target_problems: dict[str, str] = field(default_factory=dict)
    # Runs once, before the first change to a service that is ours only according to the cache.
    before_change: Callable[[], None] | None = None
    # None in a pass that changes no target group, such as a plan, and in garbage collection.
    locks: GroupLocks | None = None
    # Whether garbage collection has left the owner's groups alone since the cache was taken.
    is_cache_current: Callable[[], bool] = lambda: True

    @property
    def settings(self) -> LatticeSettings:
        return self.aws.settings

    @property
    def home(self) -> tuple[str, str]:
        return self.settings.cluster_name, self.settings.cluster_vpc_id

    def hold(self, *groups: Json) -> None:
        """Keep garbage collection off these target groups until the pass ends.

        Call this before reading a group that the pass may fill or attach, from AWS or the cache.
        """
        if not self.locks or not (new := self.locks.missing(groups)):
            return
        is_current = False
        try:
            self.locks.take(new)
            is_current = not self.cache.is_from_earlier_run or self.is_cache_current()
        finally:  # A pass that fails here still syncs its serving groups, with this cache.
            if not is_current:
                for group in new:
                    self.cache.drop_resource(group_id(group))

    def tags_for(self, user_tags: dict[str, str]) -> dict[str, str]:
        """The tags that every new resource gets."""
        return user_tags | {names.MANAGED_BY: self.aws.managed_by}

    def tags_of(self, arn: str) -> dict[str, str]:
        return self.cache.get_or_read(f"tags:{arn}", lambda: read_tags(self.aws, arn))

    def write(self, operation: str, what: str, **params: Any) -> Json:
        """Make a write. `what` names its subject in the log and in a plan.

        A write that partly failed raises, except a registration: its caller deals with each target.
        """
        answer = self.aws.write(operation, what, **params)
        log.debug("%s: %s %s", self.owner.label, operation, what)
        if operation != "RegisterTargets" and (failures := answer.get("unsuccessful")):
            code, message = (failures[0].get(key, "") for key in ("failureCode", "failureMessage"))
            raise AwsError(operation, code, f"{len(failures)} of {what} failed, first: {message}")
        if "tags" in params and "arn" in answer:
            self.cache.put(f"tags:{answer['arn']}", dict(params["tags"]))
        return answer

    def change(self, operation: str, what: str, **params: Any) -> Json:
        """Write to the service or one of its parts, which another cluster may have taken over."""
        if check := self.before_change:
            self.before_change = None
            check()
        return self.write(operation, what, **params)

    def add_tags(self, arn: str, what: str, tags: dict[str, str]) -> None:
        current = self.tags_of(arn)
        if missing := dict(tags.items() - current.items()):
            keys = ", ".join(sorted(key.removeprefix(names.PREFIX) for key in missing))
            self.change("TagResource", f"tags of {what}: {keys}", resourceArn=arn, tags=missing)
            current.update(missing)

    def set_user_tags(self, arn: str, what: str, tags: dict[str, str]) -> None:
        """Make the tags outside the reserved prefixes equal `tags`, whoever set the others."""
        self.remove_tags(arn, what, user_tags_in(self.tags_of(arn)).keys() - tags.keys())
        self.add_tags(arn, what, tags)

    def remove_tags(self, arn: str, what: str, keys: Set[str]) -> None:
        current = self.tags_of(arn)
        if extra := sorted(current.keys() & keys):
            label = f"tags of {what}: without {', '.join(extra)}"
            self.change("UntagResource", label, resourceArn=arn, tagKeys=extra)
            for key in extra:
                del current[key]


def user_tags_in(tags: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in tags.items() if not names.is_reserved(key)}
