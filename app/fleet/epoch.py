"""Notice when Redis has lost or rewound its data, or workers of another format have used it."""

from typing import NamedTuple

from app.fleet.store import RedisStore


class Epoch(NamedTuple):
    id: str
    closed_seconds: float
    """For how much longer, at least, no new lease or lock is granted."""
    waits_for: str = ""
    """The names of the workers of another Redis format that keep it closed."""


def current_epoch(store: RedisStore) -> Epoch:
    found = store.run("epoch", check_server=True)
    return Epoch(found["id"], found["closed_ms"] / 1000, found["waits_for"])


def open_epoch(store: RedisStore, epoch: Epoch) -> None:
    """Grant leases at once. Only safe if no replica can hold anything from an earlier epoch."""
    store.run("epoch", open=epoch.id)


def why_waiting_for(workers: str) -> str:
    return (
        f"Waiting for workers of another Redis format to stop: {workers}. In an upgrade they stop "
        "when their runs end. Otherwise, run one release on this Redis database."
    )
