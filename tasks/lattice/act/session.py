"""What one run knows about the AWS resources of one route or export."""

from dataclasses import dataclass, field

from app.api import Key
from tasks.lattice.act.cache import ReadCache
from tasks.lattice.act.locks import GroupLocks
from tasks.lattice.aws.client import Aws
from tasks.lattice.aws.inventory import Inventory
from tasks.lattice.aws.listing import read_tags
from tasks.lattice.model.actual import id_in
from tasks.lattice.model.desired import Json
from tasks.lattice.settings import LatticeSettings


class Outdated(Exception):
    """The cache no longer matches AWS. The run starts again from fresh reads."""


@dataclass
class SyncSession:
    owner: Key
    aws: Aws
    inventory: Inventory
    cache: ReadCache = field(default_factory=ReadCache)
    # Whether someone else may have made target groups that the inventory has not seen yet.
    needs_fresh_listing: bool = False
    # In a run that verifies, the cache of the run before, if that one left nothing to do.
    settled: ReadCache | None = None
    # None where no target group is changed, as in a plan, and in garbage collection.
    locks: GroupLocks | None = None

    @property
    def settings(self) -> LatticeSettings:
        return self.aws.settings

    @property
    def home(self) -> tuple[str, str]:
        return self.settings.cluster_name, self.settings.cluster_vpc_id

    def hold(self, *groups: Json) -> None:
        """Keep garbage collection off these target groups until the run ends.

        Call this before reading a group that the run may fill or attach, from AWS or the cache.
        """
        if not self.locks or not (new := self.locks.missing(groups)):
            return
        is_current = False
        try:
            self.locks.take(new)
            is_current = not self.cache.is_from_earlier_run or self.locks.is_cache_current()
        finally:  # A run that fails here still syncs its serving groups, with this cache.
            if not is_current:
                for group in new:
                    self.cache.drop_group(id_in(group["arn"]))

    def tags_of(self, arn: str) -> dict[str, str]:
        return self.cache.get_or_read(f"tags:{arn}", lambda: read_tags(self.aws, arn))
