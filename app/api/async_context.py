"""What an `async def` run may do: the same as any other, with each call awaited."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager
from contextvars import copy_context
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from app.api.context import Context
from app.api.loop import run_on_loop
from app.api.objects import Object
from app.api.results import Requeue
from app.api.runtime import Runtime
from app.core.keys import Key

_CALLS_AT_ONCE = 32
"""Of one run. A thread is started only when a call finds the run's others busy."""

_P = ParamSpec("_P")
_T = TypeVar("_T")


def _awaited(
    method: Callable[Concatenate[Context, _P], _T], *, in_turn: bool = False
) -> Callable[Concatenate["AsyncContext", _P], Coroutine[Any, Any, _T]]:
    """Writes to the run's own object go `in_turn`, since each starts from the last one's answer."""

    @wraps(method)
    async def twin(self: "AsyncContext", /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        call = partial(method, self._context, *args, **kwargs)
        if not in_turn:
            return await self._call(call)
        async with self._writing:
            return await self._call(call)

    return twin


class AsyncContext:
    """Is given to an `async def` function, and has all that a `Context` has.

    Await each method but `check`, `stall` and `snapshot`, and those of `kube` and `store` too. Use
    `lock` in an `async with`. A run that loses its lease, or passes its timeout, is cancelled.
    """

    def __init__(self, context: Context, threads: ThreadPoolExecutor, locks: ExitStack) -> None:
        self._context, self._threads, self._locks = context, threads, locks
        self._writing = asyncio.Lock()
        self.key: Key = context.key
        self.run_id, self.verify, self.log = context.run_id, context.verify, context.log
        self.runtime: Runtime = context.runtime
        self.check, self.stall, self.snapshot = context.check, context.stall, context.snapshot
        self.kube: Any = _Awaitable(context.kube, self._call)
        self.store: Any = _Awaitable(context.store, self._call)

    @property
    def latest(self) -> Object:
        return self._context.latest

    edit = _awaited(Context.edit, in_turn=True)
    edit_status = _awaited(Context.edit_status, in_turn=True)
    set_condition = _awaited(Context.set_condition, in_turn=True)
    set_finalizer = _awaited(Context.set_finalizer, in_turn=True)
    event = _awaited(Context.event)
    debounce = _awaited(Context.debounce)
    get = _awaited(Context.get)
    list = _awaited(Context.list)
    apply = _awaited(Context.apply)
    delete = _awaited(Context.delete)
    enqueue = _awaited(Context.enqueue)
    backlog = _awaited(Context.backlog)
    rate = _awaited(Context.rate)
    rate_limit = _awaited(Context.rate_limit)
    throttled = _awaited(Context.throttled)
    ask_approval = _awaited(Context.ask_approval)
    approval_requests = _awaited(Context.approval_requests)

    async def set_status(self, **fields: Any) -> None:
        """As `Context.set_status`."""
        await self.edit_status(lambda _: fields)

    @asynccontextmanager
    async def lock(
        self, name: str | Sequence[str] = "", *, shared: bool = False, timeout: float = 60
    ) -> AsyncIterator[None]:
        """As `Context.lock`."""
        held = self._locks.enter_context(ExitStack())  # Should a task that is left behind hold it.
        lock = self._context.lock(name, shared=shared, timeout=timeout)
        taking = self._threads.submit(held.enter_context, lock)
        try:
            await asyncio.wrap_future(taking)
        except asyncio.CancelledError:  # The thread waits on, and may still get the lock.
            taking.add_done_callback(lambda _: held.close())
            raise
        try:
            yield
        finally:
            await self._call(held.close)

    async def _call(self, function: Callable[[], _T]) -> _T:
        variables = copy_context()
        answer = await asyncio.wrap_future(self._threads.submit(variables.run, function))
        for variable, value in variables.items():  # `rate_limit` leaves one for `throttled`.
            variable.set(value)
        return answer


class _Awaitable:
    """A client whose methods are awaited. One that would yield returns a list."""

    def __init__(self, client: Any, call: Callable[[Callable[[], Any]], Awaitable[Any]]) -> None:
        self._client, self._call = client, call

    def with_timeout(self, seconds: float) -> Self:
        return type(self)(self._client.with_timeout(seconds), self._call)

    def __getattr__(self, name: str) -> Any:
        def whole(*args: object, **kwargs: object) -> object:
            answer = member(*args, **kwargs)
            return list(answer) if isinstance(answer, Iterator) else answer

        if callable(member := getattr(self._client, name)):
            return lambda *args, **kwargs: self._call(partial(whole, *args, **kwargs))
        return member


def call_async(function: Callable[..., Awaitable[Requeue | None]], *given: Any) -> Requeue | None:
    """Call an `async def` function in place of a plain one, whose last argument is a Context.

    This returns only once the run's last call has, so that no write outlives the lease.
    """
    *subject, context = given
    with ExitStack() as locks, ThreadPoolExecutor(_CALLS_AT_ONCE, "call") as threads:
        start = partial(function, *subject, AsyncContext(context, threads, locks))
        return run_on_loop(start, context.check)
