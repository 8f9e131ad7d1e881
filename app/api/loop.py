"""Run every `async def` function of this process on one event loop. Internal.

So a client that one run makes can serve the others. Each run keeps its lane's thread, which waits
here, and so its lease and its lane's limit work as they do for any other run.
"""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import TypeVar

from app.core.errors import Interrupted

_CHECK_SECONDS = 0.25

_T = TypeVar("_T")
_loops: list[asyncio.AbstractEventLoop] = []
_starting = threading.Lock()


def is_async(function: object) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def run_on_loop(start: Callable[[], Awaitable[_T]], check: Callable[[], object] = bool) -> _T:
    """Await `start()` on the loop. Once `check` raises, cancel it, wait for its end, and raise."""
    loop, ended, tasks = _loop(), Future[_T](), list[asyncio.Task[None]]()

    async def run() -> None:
        try:
            ended.set_result(await start())
        except BaseException as error:
            ended.set_exception(_sole_cause(error))

    loop.call_soon_threadsafe(lambda: tasks.append(loop.create_task(run())))
    try:
        while not wait([ended], _CHECK_SECONDS).done:
            check()
    except Interrupted:
        # In two steps, because a task that is cancelled before it starts never sets `ended`.
        loop.call_soon_threadsafe(loop.call_soon, lambda: tasks[0].cancel())
        wait([ended])
        raise
    return ended.result()


def _sole_cause(error: BaseException) -> BaseException:
    """A TaskGroup wraps what its tasks raise, which would hide a Pending or a PermanentError."""
    while isinstance(error, BaseExceptionGroup) and len({*map(type, error.exceptions)}) == 1:
        error = error.exceptions[0]
    return error


def _loop() -> asyncio.AbstractEventLoop:
    with _starting:
        if not _loops:
            _loops.append(asyncio.new_event_loop())
            threading.Thread(target=_keep_running, args=_loops, name="loop", daemon=True).start()
        return _loops[0]


def _keep_running(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        with suppress(SystemExit, KeyboardInterrupt):  # asyncio lets any task's end the loop.
            loop.run_forever()
