"""Make a run's independent AWS calls at the same time."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")
# Threads start on demand and are reused, so the limit only has to exceed any worker's need.
_threads = ThreadPoolExecutor(1000, "aws")


def side_by_side(calls: Sequence[Callable[[], T]]) -> list[T]:
    """Return the results in order, or raise the first error. Either way, every call has ended."""
    if len(calls) < 2:
        return [call() for call in calls]
    futures = [_threads.submit(copy_context().run, call) for call in calls[1:]]
    try:
        first = calls[0]()
    finally:
        wait(futures)
    return [first, *(future.result() for future in futures)]
