"""Declare a controller or a job: what the fleet runs, and which changes make it run."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial, wraps
from typing import Any, TypeVar

from app.api.async_context import AsyncContext, call_async
from app.api.context import Context
from app.api.definition import JOB_API, Definition, Names, ObjectGauge, ResyncCalls, Watch, own_name
from app.api.loop import is_async
from app.api.objects import Object
from app.api.resource import Misfit, Resource, parse, require_usable
from app.api.results import Requeue
from app.api.views import View, any_edit, user_edits, without_values

_Reconciler = TypeVar(
    "_Reconciler",
    bound=Callable[[Any, Context], Requeue | None]
    | Callable[[Any, AsyncContext], Awaitable[Requeue | None]],
)
_Names = TypeVar("_Names", bound=Callable[[Any], Iterable[str]])
_Value = TypeVar("_Value", bound=Callable[[Any], float])
_Filter = TypeVar("_Filter", bound=Callable[[Any], bool])
_Validator = TypeVar("_Validator", bound=Callable[[Any, Any], object])
_T = TypeVar("_T")


class Controller:
    """Looks after the objects of one kind. No object runs twice at once.

    With a `model`, its functions get those objects as that model, and not as an `Object`. An object
    that does not fit is not reconciled, and its condition Ready names the field.

    Each replica runs up to `concurrency` objects at once. Controllers that name one `lane` share
    those slots. Without `sharded`, one replica runs them all. After `timeout` seconds, a run's next
    call through its context ends it as a failure. Failures are retried, at most `max_backoff`
    seconds apart. With `resync`, every object also runs about that often, spread over the period.
    `resync_calls` gives an API's name and the calls that one such run makes to it: a number, or a
    function of the object. The period then stretches, to use at most a tenth of that API's rate.

    An object runs when what `view` returns for it changes. `finalizer` names the finalizer of
    `cleanup`. With `during_deletion`, `reconcile` also gets objects that are being deleted, and
    sees to any finalizer itself.
    """

    def __init__(
        self,
        api_version: str,
        kind: str,
        *,
        model: type[Resource] | None = None,
        concurrency: int = 1,
        timeout: float = 600,
        lane: str = "",
        sharded: bool = True,
        max_backoff: float = 300,
        resync: float = 0,
        resync_calls: ResyncCalls | None = None,
        view: View = user_edits,
        finalizer: str = "",
        during_deletion: bool = False,
    ) -> None:
        _check_kind(api_version, kind)
        _check_options(kind, lane, timeout=timeout, max_backoff=max_backoff)
        if type(concurrency) is not int or not 1 <= concurrency <= 500:
            raise ValueError(f"{kind}: concurrency={concurrency!r} must be an int from 1 to 500.")
        if model is not None:
            require_usable(model)
        if resync:
            _check_options(kind, lane, resync=resync)
        if finalizer and not re.fullmatch(r"[a-z0-9.-]+/[\w.-]{1,63}", finalizer):
            raise ValueError(f"{kind}: finalizer={finalizer!r} must be like example.org/cleanup.")
        if finalizer and during_deletion:
            raise ValueError(f"{kind}: with during_deletion, name the finalizer in set_finalizer.")
        self._definition = Definition(
            api_version,
            kind,
            concurrency,
            timeout,
            lane=lane or kind.lower(),
            shares_lane=bool(lane),
            sharded=sharded,
            backoff_cap_seconds=max_backoff,
            resync_seconds=resync,
            resync_calls=resync_calls,
            view=view,
            model=model,
            finalizer=finalizer,
            during_deletion=during_deletion,
        )

    def reconcile(self, function: _Reconciler) -> _Reconciler:
        """Register the function that makes the world match an object. It must be safe to repeat.

        It returns None when done, returns `Requeue` to come back, or raises to back off.
        If it is `async def`, it gets an `AsyncContext`.
        """
        if self._definition.reconcile:
            raise ValueError(f"{self._definition.kind} has a reconcile function already.")
        self._definition.reconcile = _blocking(function)
        return function

    def cleanup(self, function: _Reconciler) -> _Reconciler:
        """Register the function that runs when an object is deleted, or is no longer selected.

        A finalizer, added before the first reconcile, keeps the object until this returns None.
        It does not run for objects that go because their CRD is deleted.
        """
        if self._definition.cleanup:
            raise ValueError(f"{self._definition.kind} has a cleanup function already.")
        if self._definition.during_deletion:
            raise ValueError(f"{self._definition.kind}: use cleanup or during_deletion, not both.")
        self._definition.cleanup = _blocking(function)
        return function

    def selects(self, function: _Filter) -> _Filter:
        """Register a function that chooses the objects. The rest get no run and no finalizer.

        It runs in the watcher too, so it must be quick and do no I/O.
        """
        if self._definition.during_deletion:
            raise ValueError(f"{self._definition.kind}: use selects or during_deletion, not both.")
        self._definition.selects = self._typed(function, partial(self._selects_misfit, function))
        return function

    def validate(self, function: _Validator) -> _Validator:
        """Register a function that may refuse a new object, or an edit, by raising ValueError.

        It is given the object, and the one that it replaces or None. It runs in the webhook alone,
        so put a rule that must hold without the webhook in the model.
        """
        self._definition.validators.append(_plain(function))
        return function

    def snapshot_if(self, function: _Filter) -> _Filter:
        """Register a function that chooses the objects whose runs may skip reading them.

        When such an object is created or edited, its run is given it as the watcher saw it, and
        `Context.snapshot` has what it depends on. That is never older than the change, nor than
        what an earlier run saw of the object. Any other run, such as a retry, reads it fresh.

        The objects pass through Redis, so choose none that holds a secret.
        """
        self._definition.snapshot_if = self._typed(function, lambda _: False)
        return function

    def depends_on(
        self,
        api_version: str,
        kind: str,
        *,
        view: View = any_edit,
        known_as: Names = own_name,
        transitive: bool = False,
        express_if: Callable[[Any], bool] | None = None,
    ) -> Callable[[_Names], _Names]:
        """Register a function that names the objects of `kind` that one of ours depends on.

        Ours runs when one of them appears or goes, or when its `view` changes. A name is `name` or
        `namespace/name`. `known_as` gives the names that a watched object answers to, if not its
        own. With `transitive`, ours also runs when a dependency of that object's own controller
        changes. If `express_if(ours)` is true, a change to this dependency queues ours first.

        All these functions run in the watcher, so they must be quick and do no I/O.
        """
        _check_kind(api_version, kind)
        view = _as_watched(api_version, kind, view)
        express = express_if and self._typed(express_if, lambda _: False)

        def register(function: _Names) -> _Names:
            needs = self._typed(function, lambda _: ())
            watch = Watch(api_version, kind, needs, known_as, None, view, transitive, express)
            self._definition.watches.append(watch)
            return function

        return register

    def triggered_by(
        self, api_version: str, kind: str, *, view: View = any_edit
    ) -> Callable[[_Names], _Names]:
        """Register a function that names those of our objects that an object of `kind` points at.

        When its `view` changes, the ones that it pointed at before and after both run.
        """
        _check_kind(api_version, kind)
        view = _as_watched(api_version, kind, view)

        def register(affects: _Names) -> _Names:
            watch = Watch(api_version, kind, affects=_plain(affects), view=view)
            self._definition.watches.append(watch)
            return affects

        return register

    def owns(self, api_version: str, kind: str) -> None:
        """Run one of our objects whenever a child of this kind that it owns changes or goes."""
        _check_kind(api_version, kind)
        owners = partial(_owners, self._definition)
        self._definition.watches.append(Watch(api_version, kind, affects=owners, owned=True))

    def _typed(
        self, function: Callable[[Any], _T], for_misfit: Callable[[Object], _T]
    ) -> Callable[[Object], _T]:
        """Make a function of the model take an Object, as the watcher has."""
        _plain(function)
        if not (model := self._definition.model):
            return function

        def typed(found: Object) -> _T:
            try:
                given = parse(model, found)
            except Misfit:
                return for_misfit(found)
            return function(given)

        return typed

    def _selects_misfit(self, selects: Callable[[Any], bool], found: Object) -> bool:
        """Choose by the metadata if that is enough. If not, its run says what does not fit."""
        try:
            return selects(Resource(metadata=found.metadata))
        except AttributeError:
            return True

    def gauge(
        self, name: str, help: str, labels: Mapping[str, str] | None = None
    ) -> Callable[[_Value], _Value]:
        """Register a function whose sum over our objects the leading watcher exports as a gauge.

        There is one sum for each `object_namespace`, or else a single one that has `labels`. The
        function runs in the watcher, so it must be quick and do no I/O.
        """
        if not re.fullmatch(r"[a-zA-Z_]\w*", name, re.ASCII):
            raise ValueError(f"{name!r} cannot name a metric. Use letters, digits and '_'.")

        def register(value: _Value) -> _Value:
            typed = self._typed(value, lambda _: 0)
            self._definition.gauges.append(ObjectGauge(name, help, labels, typed))
            return value

        return register


class Job:
    """Work with no object, which runs on one replica at a time. Its `name` is written like a kind.

    It runs when a watcher takes the lead, and with `every`, that many seconds after each run.
    Returning `Requeue` chooses another wait. The other options are as for a `Controller`.
    """

    def __init__(
        self,
        name: str,
        function: Callable[[Context], Requeue | None]
        | Callable[[AsyncContext], Awaitable[Requeue | None]],
        *,
        every: float | None = None,
        timeout: float = 600,
        lane: str = "",
        max_backoff: float = 300,
    ) -> None:
        _check_kind(JOB_API, name)
        _check_options(name, lane, timeout=timeout, max_backoff=max_backoff)
        if every is not None:
            _check_options(name, lane, every=every)
        run, again = _blocking(function), None if every is None else Requeue(every)
        self._definition = Definition(
            JOB_API,
            name,
            1,
            timeout,
            lane=lane or name.lower(),
            shares_lane=bool(lane),
            backoff_cap_seconds=max_backoff,
            job=lambda ctx: run(ctx) or again,
        )


def _blocking(function: Callable[..., Any]) -> Callable[..., Requeue | None]:
    return wraps(function)(partial(call_async, function)) if is_async(function) else function


def _plain(function: _T) -> _T:
    if is_async(function):
        name = getattr(function, "__name__", function)
        raise ValueError(f"{name} must be quick and do no I/O, so write it without `async`.")
    return function


def _as_watched(api_version: str, kind: str, view: View) -> View:
    is_secret = (api_version, kind) == ("v1", "Secret")
    return partial(without_values, view) if is_secret and view is not any_edit else view


def _owners(definition: Definition, child: Object) -> list[str]:
    return [
        owner["name"]
        for owner in child.metadata.get("ownerReferences") or []
        if (owner["apiVersion"].rpartition("/")[0], owner["kind"]) == definition.type
    ]


def _check_kind(api_version: str, kind: str) -> None:
    if not re.fullmatch(r"([a-z0-9.-]+/)?v[a-z0-9]+", api_version):
        raise ValueError(f"{api_version!r} is not an API version, such as v1 or example.org/v1.")
    if not re.fullmatch(r"[A-Z][A-Za-z0-9]*", kind):
        raise ValueError(f"{kind!r} is not a kind. Write it as in a manifest, such as ConfigMap.")


def _check_options(kind: str, lane: str, **durations: float) -> None:
    if not re.fullmatch(r"[a-z0-9-]*", lane):
        raise ValueError(f"{kind}: lane={lane!r} must be lower-case letters, digits and hyphens.")
    for name, seconds in durations.items():
        if not seconds > 0:
            raise ValueError(f"{kind}: {name}={seconds!r} must be more than 0 seconds.")
