"""Connect a command to the fleet."""

from collections.abc import Iterator
from contextlib import contextmanager

from redis import RedisError

from app.api.fleet import Fleet
from app.core.errors import FleetError
from app.settings import Settings


@contextmanager
def connect() -> Iterator[Fleet]:
    fleet = Fleet(Settings.load())
    try:
        yield fleet
    except RedisError as error:
        raise FleetError(fleet.store.unreachable(error)) from None
