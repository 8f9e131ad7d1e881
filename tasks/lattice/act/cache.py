"""Cache what AWS held after an owner's last run, so that the next need not read it again.

A run takes the record out of Redis and puts it back only when it knows the outcome of each of its
writes. So a killed worker, a timeout or a lost lease leaves no record, never a wrong one.

Garbage collection deletes the record, and a running owner's mark with it, before it changes one of
the owner's groups. That run then puts nothing back, and reads again each group that it goes on to
lock.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter

from app.api import Key, Store
from tasks.lattice.decide.groups import health_check
from tasks.lattice.model.actual import (
    ACTIVE,
    ATTRIBUTES,
    Actual,
    Goal,
    Service,
    TargetGroup,
    forward,
    weights,
)

T = TypeVar("T")
_KEEP_SECONDS = 7 * 24 * 3600


@dataclass
class ReadCache:
    """The owner's service, its groups by id, and the answers to other reads by key.

    `is_settled` says that they were all that the owner asked for. `has_unchecked_service` says that
    only an earlier run has seen the service's tags.
    """

    service: Service | None = None
    groups: dict[str, TargetGroup] = field(default_factory=dict)
    entries: dict[str, Any] = field(default_factory=dict)
    is_settled: bool = False

    def __post_init__(self) -> None:
        self.is_from_earlier_run = bool(self.service or self.groups or self.entries)
        self.has_unchecked_service = self.service is not None

    def get(self, key: str) -> Any:
        return self.entries.get(key)

    def get_or_read(self, key: str, read: Callable[[], T]) -> T:
        if key not in self.entries:
            self.entries[key] = read()
        return cast(T, self.entries[key])

    def put(self, key: str, value: T) -> T:
        self.entries[key] = value
        return value

    def drop(self, key: str) -> None:
        self.entries.pop(key, None)

    def drop_group(self, id_: str) -> None:
        self.groups.pop(id_, None)
        self.entries = {key: value for key, value in self.entries.items() if id_ not in key}

    @property
    def tags(self) -> dict[str, dict[str, str]]:
        """The tags that have been read, by ARN."""
        found = (item for item in self.entries.items() if item[0].startswith("tags:"))
        return {key.removeprefix("tags:"): tags for key, tags in found}

    def remember(self, actual: Actual, goal: Goal, *, is_settled: bool) -> None:
        """Keep the state that a run has reached, less the groups that nothing wants or uses."""
        self.service, self.is_settled = actual.service, is_settled
        if service := actual.service:
            listeners = []
            for found in service.listeners:
                actions = [rule.action for rule in found.table]
                by_id = [{actual.group_id(k): w for k, w in weights(a).items()} for a in actions]
                renamed = [forward(n) if n else a for n, a in zip(by_id, actions, strict=True)]
                listeners.append(found.with_actions(renamed))
            self.service = replace(service, listeners=tuple(listeners))
        self.groups = {
            group.entry["id"]: group
            for key, group in actual.groups.items()
            if goal.groups[key].spec or not service or key in service.group_keys
        }
        self.entries |= {f"tags:{arn}": dict(tags) for arn, tags in actual.tags.items()}

    def differs_from(self, actual: Actual) -> bool:
        """Whether what has just been read is not what was cached."""

        groups = (_facts(g) != _facts(actual.groups.get(k, g)) for k, g in self.groups.items())
        tags = (tags != actual.tags.get(arn, tags) for arn, tags in self.tags.items())
        was, now = (service.entry if service else {} for service in (self.service, actual.service))
        attributes = (was[key] != now[key] for key in ATTRIBUTES if key in was and key in now)
        is_reshaped = _shape(self.service) != _shape(actual.service)
        return any([is_reshaped, *attributes, *groups, *tags])


def _facts(group: TargetGroup) -> object:
    # AWS fills in the fields of a health check that were not sent.
    check = health_check("HTTP1", None) | group.entry["healthCheck"]
    return group.targets, group.is_probed and check


def _shape(service: Service | None) -> object:
    if service is None:
        return None
    rules = {
        listener.port: [(r.priority, r.match.key, r.action, r.is_foreign) for r in listener.table]
        for listener in service.listeners
    }
    networks = {found.id for found in service.associations if found.status == ACTIVE}
    return rules, networks


@cache
def _codec() -> TypeAdapter[ReadCache]:
    return TypeAdapter(ReadCache)


class ReadCacheStore:
    def __init__(self, store: Store, prefix: str, run: str) -> None:
        self._store, self._prefix, self._run = store, prefix, run

    def take(self, owner: Key) -> ReadCache:
        name, taken = self._name(owner), {"run": self._run, "epoch": None, "facts": None}
        old = (self._store.update({name: taken}, keep_seconds=_KEEP_SECONDS) or {})[name]
        is_usable = old.get("epoch") == self._store.epoch
        return _codec().validate_json(old["facts"]) if is_usable else ReadCache()

    def is_still_taken(self, owner: Key) -> bool:
        """Whether nobody has forgotten or taken the record since this run took it."""
        return self._store.get(self._name(owner), "run") == {"run": self._run}

    def put_back(self, owner: Key, cache: ReadCache) -> None:
        name, kept = (
            self._name(owner),
            {"epoch": self._store.epoch, "facts": _codec().dump_json(cache).decode()},
        )
        # Another run's mark means that two runs overlapped, and neither knows what the other wrote.
        if self._store.update({name: kept}, expect={name: {"run": self._run}}) is None:
            self.forget(owner)

    def forget(self, owner: Key) -> None:
        self._store.update({self._name(owner): None})

    def _name(self, owner: Key) -> str:
        return f"{self._prefix}:memory:{owner.label}"
