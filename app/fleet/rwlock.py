"""Fleet-wide reader-writer locks, one for each name.

A waiting writer stops new readers, and readers get a turn after each writer, so neither side
starves. Holds are leased: a holder that is frozen for longer than a lease loses its hold.
"""

import contextlib
import random
import time
from collections.abc import Callable, Iterator, Sequence
from secrets import token_hex
from typing import Any, Literal

from prometheus_client import Histogram
from redis import RedisError

from app.core.errors import FleetError
from app.fleet.holds import Hold, HoldRenewer
from app.fleet.store import RedisStore

Side = Literal["read", "write"]

_POLL_SECONDS = {"read": (0.02, 0.06), "write": (0.005, 0.015)}
_waits = Histogram("reconfleet_lock_wait_seconds", "Time spent waiting for the lock.", ["side"])


class LockBusy(FleetError):
    """The lock was not free in time."""


class ReaderWriterLock:
    def __init__(self, store: RedisStore, renewer: HoldRenewer) -> None:
        self._store = store
        self._renewer = renewer

    @contextlib.contextmanager
    def holding(
        self,
        side: Side,
        *,
        wait_seconds: float,
        names: Sequence[str] = ("",),
        check: Callable[[], object] = lambda: None,
        run: str = "",
    ) -> Iterator[Hold]:
        """Hold one side of these locks, which are not reentrant. `check` may raise to give up."""
        began = time.monotonic()
        who: dict[str, Any] = {"names": names, "side": side, "token": token_hex(8), "run": run}

        def renew(epoch: str) -> str | None:
            answer = self._store.run_renewal("lock", op="renew", epoch=epoch, **who)
            return str(answer["epoch"]) if answer else None

        try:
            while True:
                check()
                asked_at = time.monotonic()
                if granted := self._store.run("lock", op="acquire", **who):
                    break
                if asked_at - began >= wait_seconds:
                    label = lock_label(side, names)
                    raise LockBusy(f"The {label} was not free within {wait_seconds:g} s.")
                time.sleep(random.uniform(*_POLL_SECONDS[side]))
            _waits.labels(side).observe(time.monotonic() - began)
            hold = Hold(granted["epoch"], asked_at, self._store.lease_seconds, renew)
            with self._renewer.renewing(hold):
                yield hold
        finally:
            # Readers are many and writers rare, so a release needs no trip of its own.
            release = self._store.defer if side == "read" else self._store.run
            with contextlib.suppress(RedisError):  # The hold then expires by itself.
                release("lock", op="release", **who)


def lock_label(side: Side, names: Sequence[str]) -> str:
    return f"{side} lock {', '.join(names)}".rstrip()
