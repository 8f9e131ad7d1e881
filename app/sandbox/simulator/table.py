"""Keep items in order of creation, so that a page costs its own size and survives deletions."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Generic, Protocol, TypeVar

from app.sandbox.simulator.errors import invalid


class Numbered(Protocol):
    @property
    def serial(self) -> int: ...


T = TypeVar("T", bound=Numbered)


class Table(Generic[T]):
    def __init__(self) -> None:
        self._serials: list[int] = []
        self._items: dict[int, T] = {}

    def __len__(self) -> int:
        return len(self._serials)

    def __iter__(self) -> Iterator[T]:
        return self.after(0)

    def add(self, item: T) -> None:
        insort(self._serials, item.serial)
        self._items[item.serial] = item

    def discard(self, item: T) -> None:
        if self._items.pop(item.serial, None) is not None:
            del self._serials[bisect_left(self._serials, item.serial)]

    def after(self, serial: int) -> Iterator[T]:
        for position in range(bisect_right(self._serials, serial), len(self._serials)):
            yield self._items[self._serials[position]]


def read_page(
    after: Callable[[int], Iterator[T]], token: str | None, size: int
) -> tuple[list[T], str | None]:
    """Return the items that follow `token`, and the next token if any are left."""
    serial = 0
    if token:
        prefix, _, digits = token.partition("-")
        if prefix != "after" or not digits.isdecimal():
            raise invalid(f"{token!r} is not a pagination token")
        serial = int(digits)
    items = list(islice(after(serial), size + 1))
    if len(items) <= size:
        return items, None
    return items[:size], f"after-{items[size - 1].serial}"
