"""Keep a Redis database to one fleet, which the uid of its watchers' Lease names.

Two fleets would overwrite each other's placements and take each other's keys. The owner keeps the
database while any of its processes runs, and another fleet gets it once all have been silent.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from app.fleet.store import RedisStore

SILENCE_SECONDS = 30


@dataclass(frozen=True)
class Ownership:
    uid: str | None
    """None until a watcher has taken the database."""
    namespace: str | None
    led_seconds_ago: float | None
    refused: list[str]
    """The namespaces of the other fleets that are asking for it."""

    def refusal(self, namespace: str) -> str:
        """Tell the fleet in this namespace why it waits, and what to do."""
        owner = "another fleet"
        if self.namespace:
            owner += f", whose watchers' Lease is in the namespace {self.namespace}"
        if self.namespace == namespace:
            owner += " of another cluster, or was deleted"
        return (
            f"The fleet in the namespace {namespace} is refused: this Redis database belongs to "
            f"{owner}. Give each fleet its own database in REDIS_URL. To replace the other fleet, "
            f"stop its watchers and workers, and this one takes over {SILENCE_SECONDS} s later."
        )


def read_ownership(store: RedisStore) -> Ownership:
    return _run(store, op="read")


def take_database(
    store: RedisStore, uids: Sequence[str], namespace: str, *, was_refused: bool
) -> Ownership:
    """Take or keep the database for a leading watcher, if that is allowed.

    `uids` are those that its Lease has had, the current one last.
    """
    asked = {"was_refused": was_refused, "silence_ms": SILENCE_SECONDS * 1000}
    return _run(store, op="take", uids=uids, namespace=namespace, **asked)


def renew_ownership(store: RedisStore, uid: str) -> Ownership:
    """Note that a worker of this fleet is alive, if the fleet is the owner."""
    return _run(store, op="renew", uids=[uid])


def _run(store: RedisStore, **arguments: Any) -> Ownership:
    answer = store.run("owner", **arguments)
    owner = answer["owner"]
    return Ownership(
        uid=owner.get("uid"),
        namespace=owner.get("namespace"),
        led_seconds_ago=(answer["now"] - owner["led"]) / 1000 if owner else None,
        refused=sorted(fleet["namespace"] for fleet in answer["refused"].values()),
    )
