"""Lay out the map of each lane's shards, by owner and backlog."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from string import ascii_uppercase
from typing import NamedTuple

from app.core.keys import SHARDS, Key, Kind
from app.fleet.placement import Placement
from app.reports.status import Status
from app.reports.words import series

_COLOURS = 8


class Badge(NamedTuple):
    """Stands for one replica on the map, with a letter as well as a colour."""

    number: int

    @property
    def letter(self) -> str:
        turn, place = divmod(self.number, len(ascii_uppercase))
        return f"{ascii_uppercase[place]}{turn or ''}"

    @property
    def style(self) -> str:
        return f"colour-{self.number % _COLOURS}"


class Cell(NamedTuple):
    shard: int
    owners: list[str]
    """There are two for a moment while a shard moves."""
    backlog: int
    used: bool
    """An unsharded lane uses only shard 0."""

    @property
    def description(self) -> str:
        if not self.used:
            return f"Shard {self.shard}: not used, because the lane is not sharded"
        owners = " and ".join(self.owners) or "no owner"
        return f"Shard {self.shard}: {owners}, {self.backlog:,} waiting"


class Lane(NamedTuple):
    name: str
    cells: list[Cell]

    @property
    def backlog(self) -> int:
        return sum(cell.backlog for cell in self.cells)

    @property
    def description(self) -> str:
        shares = defaultdict(list)
        for cell in filter(lambda cell: cell.used, self.cells):
            for owner in cell.owners or ["Nobody"]:
                shares[owner].append(cell.shard)
        return " ".join(f"{owner} has shards {series(held)}." for owner, held in shares.items())


def deal_badges(names: Sequence[str], earlier: Mapping[str, Badge]) -> dict[str, Badge]:
    """Give each replica a badge. It keeps the one that it has, so a move shows on the map."""
    kept = {name: earlier[name] for name in names if name in earlier}
    free = (badge for badge in map(Badge, itertools.count()) if badge not in kept.values())
    return {name: kept.get(name) or next(free) for name in names}


def lanes(
    status: Status, placements: Mapping[Kind, Placement], waiting: Iterable[Key]
) -> list[Lane]:
    backlog = Counter(
        (placement.lane, key.shard if placement.sharded else 0)
        for key in waiting
        if (placement := placements.get(key.type))
    )
    owners = defaultdict(list)
    for replica in status["replicas"]:
        for lane, shards in replica["shards"].items():
            for shard in shards:
                owners[lane, shard].append(replica["name"])
    sharded = {placement.lane for placement in placements.values() if placement.sharded}

    def cell(lane: str, shard: int) -> Cell:
        return Cell(shard, owners[lane, shard], backlog[lane, shard], lane in sharded or shard == 0)

    names = sorted({placement.lane for placement in placements.values()})
    return [Lane(name, [cell(name, shard) for shard in range(SHARDS)]) for name in names]
