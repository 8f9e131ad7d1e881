"""Declare a controller: a kind, and the functions that look after its objects."""

import re
from collections.abc import Callable, Iterable
from typing import TypeVar

from app.api.context import Context
from app.api.definition import Definition, Watch
from app.api.objects import Object
from app.api.results import Requeue

_Reconciler = TypeVar("_Reconciler", bound=Callable[[Object, Context], Requeue | None])
_Names = TypeVar("_Names", bound=Callable[[Object], Iterable[str]])


class Controller:
    """Each replica runs up to `concurrency` objects at once, and no object runs twice at once.

    After `timeout` seconds, a run's next call through its context ends it as a failure.
    """

    def __init__(
        self, api_version: str, kind: str, *, concurrency: int = 1, timeout: float = 600
    ) -> None:
        _check_kind(api_version, kind)
        if type(concurrency) is not int or not 1 <= concurrency <= 500:
            raise ValueError(f"{kind}: concurrency={concurrency!r} must be an int from 1 to 500.")
        if not timeout > 0:
            raise ValueError(f"{kind}: timeout={timeout!r} must be more than 0 seconds.")
        self._definition = Definition(api_version, kind, concurrency, timeout, lane=kind.lower())

    def reconcile(self, function: _Reconciler) -> _Reconciler:
        """Register the function that makes the world match an object. It must be safe to repeat.

        It returns None when done, returns `Requeue` to come back, or raises to back off.
        """
        if self._definition.reconcile:
            raise ValueError(f"{self._definition.kind} has a reconcile function already.")
        self._definition.reconcile = function
        return function

    def cleanup(self, function: _Reconciler) -> _Reconciler:
        """Register the function that runs when an object is deleted.

        A finalizer, added before the first reconcile, keeps the object until this returns None.
        """
        if self._definition.cleanup:
            raise ValueError(f"{self._definition.kind} has a cleanup function already.")
        self._definition.cleanup = function
        return function

    def depends_on(self, api_version: str, kind: str) -> Callable[[_Names], _Names]:
        """Register a function that names the objects of `kind` that one of ours depends on.

        When one of them appears, changes or goes, ours is reconciled. A name is `name` or
        `namespace/name`. The function runs in the watcher, so it must be quick and do no I/O.
        """
        _check_kind(api_version, kind)

        def register(function: _Names) -> _Names:
            self._definition.watches.append(Watch(api_version, kind, needs=function))
            return function

        return register


def _check_kind(api_version: str, kind: str) -> None:
    if not re.fullmatch(r"([a-z0-9.-]+/)?v[a-z0-9]+", api_version):
        raise ValueError(f"{api_version!r} is not an API version, such as v1 or example.org/v1.")
    if not re.fullmatch(r"[A-Z][A-Za-z0-9]*", kind):
        raise ValueError(f"{kind!r} is not a kind. Write it as in a manifest, such as ConfigMap.")
