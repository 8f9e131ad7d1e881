"""One AWS account: its resources, and the changes to them that take time.

Nothing runs in the background. Delayed changes wait in a heap, and `catch_up` applies those
that are due before each request is read.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from heapq import heappop, heappush
from typing import Any, TypeVar

from app.sandbox.simulator.config import Config
from app.sandbox.simulator.errors import invalid, not_found, over_quota
from app.sandbox.simulator.keyring import Keyring
from app.sandbox.simulator.resources import (
    Json,
    StoredCertificate,
    StoredResource,
    StoredService,
    next_serial,
)
from app.sandbox.simulator.table import T, Table, read_page
from app.sandbox.simulator.tag_index import Tagged, TagIndex

R = TypeVar("R", bound=StoredResource)


class Account:
    def __init__(self) -> None:
        self.config = Config()
        self.now = time.monotonic()
        self.by_id: dict[str, StoredResource] = {}
        self.by_name: dict[tuple[type[StoredResource], str], StoredResource] = {}
        self.by_domain: dict[str, list[StoredService]] = {}
        self.certificates: Table[StoredCertificate] = Table()
        self.tag_index = TagIndex()
        self.keyring = Keyring()
        # Set for the length of a call that a create_failed fault strikes.
        self.creation_failure: str | None = None
        self._tables: defaultdict[type[StoredResource], Table[Any]] = defaultdict(Table)
        self._pending: list[tuple[float, int, Callable[[], object]]] = []
        self._indexed_at: dict[str, float] = {}

    def catch_up(self) -> None:
        now = time.monotonic()
        while self._pending and self._pending[0][0] <= now:
            self.now, _, change = heappop(self._pending)
            change()
        self.now = now

    def after(self, seconds: float, change: Callable[[], object]) -> None:
        if seconds > 0:
            heappush(self._pending, (self.now + seconds, next_serial(), change))
        else:
            change()

    def all(self, kind: type[R]) -> Table[R]:
        return self._tables[kind]

    def find(self, kind: type[R], identifier: str) -> R:
        """Look a resource up by its id or ARN."""
        found = self.by_id.get(identifier.rpartition("/")[2])
        if not isinstance(found, kind) or identifier not in (found.id, found.arn):
            raise not_found(kind.kind, identifier)
        return found

    def check_quota(self, kind: type[StoredResource], quota: str, wanted: int) -> None:
        limit = getattr(self.config.quotas, quota)
        if wanted > limit:
            raise over_quota(kind.kind, quota, limit)

    def add_named(self, resource: StoredResource, params: Json, quota: str) -> None:
        """Add a resource whose name is unique in the account."""
        kind = type(resource)
        if rival := self.by_name.get((kind, resource.name)):
            raise rival.conflict(f"already has the name {resource.name}")
        self.check_quota(kind, quota, len(self.all(kind)) + 1)
        self.add(resource, params)
        self.by_name[kind, resource.name] = resource

    def add(self, resource: StoredResource, params: Json) -> None:
        self.retag(resource, params.get("tags", {}))
        self.by_id[resource.id] = resource
        self._tables[type(resource)].add(resource)

    def remove(self, resource: StoredResource) -> None:
        del self.by_id[resource.id]
        self.by_name.pop((type(resource), resource.name), None)
        self._tables[type(resource)].discard(resource)

        def unindex() -> None:
            self.tag_index.remove(resource.arn)
            del self._indexed_at[resource.id]

        self._index_later(resource, unindex)

    def retag(self, resource: StoredResource, tags: dict[str, str]) -> None:
        if reserved := [key for key in tags if key.lower().startswith("aws:")]:
            raise invalid(f"The tag key {reserved[0]} is reserved for AWS")
        self.check_quota(type(resource), "tags_per_resource", len(tags))
        resource.tags = tags
        entry = Tagged(resource.serial, resource.arn, resource.arn_type, tags)
        self._index_later(resource, lambda: self.tag_index.put(entry))

    def _index_later(self, resource: StoredResource, change: Callable[[], None]) -> None:
        # Shortening the lag must not let a change overtake an earlier one to the same resource.
        due = max(self.now + self.config.tag_lag_seconds, self._indexed_at.get(resource.id, 0))
        self._indexed_at[resource.id] = due
        heappush(self._pending, (due, next_serial(), change))

    def begin_creation(self, resource: StoredResource) -> None:
        outcome = {"status": "ACTIVE"}
        if self.creation_failure is not None:
            outcome = {"status": "CREATE_FAILED", "failureMessage": self.creation_failure}

        def finish() -> None:
            if resource.status == "CREATE_IN_PROGRESS":
                resource.fields.update(outcome)

        resource.fields["status"] = "CREATE_IN_PROGRESS"
        self.after(self.config.create_seconds, finish)

    def begin_deletion(
        self, resource: StoredResource, detach: Callable[[], None] | None = None
    ) -> Json:
        def finish() -> None:
            if detach:
                detach()
            self.remove(resource)

        resource.refuse_while("DELETE_IN_PROGRESS")
        resource.update({"status": "DELETE_IN_PROGRESS"})
        self.after(self.config.delete_seconds, finish)
        return resource.fields

    def page(
        self, params: Json, after: Callable[[int], Iterator[T]], view: Callable[[T], Json]
    ) -> Json:
        size = min(params.get("maxResults", self.config.page_size), self.config.max_page_size)
        items, token = read_page(after, params.get("nextToken"), size)
        return {"items": [view(item) for item in items], "nextToken": token}

    def listing(self, params: Json, table: Table[R]) -> Json:
        return self.page(params, table.after, lambda resource: resource.fields)


def pick(params: Json, *names: str) -> Json:
    """The named parameters that the caller sent."""
    return {name: params[name] for name in names if name in params}
