"""Fleet-wide reader-writer locks, one for each name. The lock with no name covers them all.

A waiting writer stops new readers, and readers get a turn after each writer, so neither side
starves. Holds are leased: a holder that is frozen for longer than a lease loses its hold.
"""

import contextlib
import random
import secrets
import time
from collections.abc import Callable, Iterator
from typing import Literal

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
        name: str = "",
        check: Callable[[], object] = lambda: None,
        run: str = "",
        nested: bool = False,
    ) -> Iterator[Hold]:
        """Hold one side of a lock, which is not reentrant. `check` may raise to end the wait.

        `nested` says that the caller holds another lock, so it passes a waiting unnamed writer.
        """
        token, began = secrets.token_hex(8), time.monotonic()

        def ask(op: str, epoch: str | None = None) -> str | None:
            who = {"name": name or None, "side": side, "token": token, "run": run}
            send = self._store.run_renewal if op == "renew" else self._store.run
            answer = send("lock", op=op, epoch=epoch, nested=nested or None, **who)
            return str(answer["epoch"]) if answer else None

        try:
            while True:
                check()
                asked_at = time.monotonic()
                if epoch := ask("acquire"):
                    break
                if asked_at - began >= wait_seconds:
                    label = f"{side} lock {name}".rstrip()
                    raise LockBusy(f"The {label} was not free within {wait_seconds:g} s.")
                time.sleep(random.uniform(*_POLL_SECONDS[side]))
            _waits.labels(side).observe(time.monotonic() - began)
            hold = Hold(epoch, asked_at, self._store.lease_seconds, lambda old: ask("renew", old))
            with self._renewer.renewing(hold):
                yield hold
        finally:
            with contextlib.suppress(RedisError):  # The hold then expires by itself.
                ask("release")
