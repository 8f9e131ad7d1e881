"""Notice when Redis has lost or rewound its data."""

from typing import NamedTuple

from app.fleet.store import RedisStore


class Epoch(NamedTuple):
    id: str
    closed_seconds: float
    """For how much longer no new lease or lock is granted."""


def current_epoch(store: RedisStore) -> Epoch:
    found = store.run("epoch")
    return Epoch(found["id"], found["closed_ms"] / 1000)


def open_epoch(store: RedisStore, epoch: Epoch) -> None:
    """Grant leases at once. Only safe if no replica can hold anything from an earlier epoch."""
    store.run("epoch", open=epoch.id)
