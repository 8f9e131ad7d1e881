"""What a run under faults leaves behind for the checker. No I/O.

Every time is in seconds on the wall clock of the one machine that ran everything.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

COLLECTOR = "reconfleet.io/TargetGroupGC//fleet"
ROUNDING = 0.002
"""Redis rounds its times down to the millisecond."""
ALWAYS = "/always/"
"""A path that every spec of every route serves."""
REPLACED_AT_ONCE = "d"
"""The backend whose pods are all replaced together, which leaves it none that has been probed."""
BY_HAND = "removed by a person"
HEALTHY, PROBING, DOWN = "healthy", "sent to targets not yet probed", "unserved"


class Fault(NamedTuple):
    name: str
    start: float
    end: float
    replicas: tuple[str, ...] | None = None
    """The workers that it strikes, unless it strikes them all."""


class Apply(NamedTuple):
    """A provisioner's own note of when it ran. One that was cut short ends where it starts."""

    key: str
    start: float
    end: float
    verb: str = "made"
    value: str = ""
    """Names the resource within its Workspace. No value is used twice."""
    read_the_marker: bool = False


class Answer(NamedTuple):
    """How a service answers a request for ALWAYS, from this time until its next Answer."""

    service: str
    at: float
    state: str
    is_open: bool
    """Whether a client with no credentials gets in."""
    cause: int | None
    """The number of the AWS call that brought it about, if one did."""


class Want(NamedTuple):
    """A time throughout which a route certainly named a backend."""

    key: str
    backend: str
    start: float
    end: float


@dataclass
class Life:
    """What polling has proved about one object. Names are never used twice."""

    service: str | None = None
    bare_at: float = 0
    """It had no finalizer yet at this time."""
    gone_at: float = float("inf")
    """It had gone by this time."""
    ordered_at: float = float("inf")
    """Nobody asked for its deletion before this time."""
    guarded: bool = False
    """Whether every spec of the route requires auth."""
    outdated_at: dict[str, float] = field(default_factory=dict)
    """When an edit first asked for each of a Workspace's resources to be replaced."""


@dataclass
class Rest:
    """The end of a round. Edits and faults stop, the queue drains, and all is run once more."""

    start: float
    drained_at: float
    end: float
    differences: list[str] = field(default_factory=list)
    rewritten: list[str] = field(default_factory=list)
    """The objects that the resync changed."""
    shards: dict[str, dict[str, list[int]]] = field(default_factory=dict)
    """By live replica and lane, according to the roster."""


@dataclass
class Hold:
    """A lease or a hold of a lock, from its grant to its first release or its expiry."""

    grant: dict
    end: float
    released: dict | None = None

    @property
    def start(self):
        return self.grant["at"]

    def __str__(self):
        who = f"{self.grant['token']} of {self.grant['replica']}"
        return f"{who} ({self.start:.3f} to {self.end:.3f})"


@dataclass
class History:
    events: list[dict] = field(default_factory=list)
    """Every entry of rf:history in order, those that Redis later lost too."""
    calls: list[dict] = field(default_factory=list)
    """The simulator's log."""
    faults: list[Fault] = field(default_factory=list)
    applies: list[Apply] = field(default_factory=list)
    wants: list[Want] = field(default_factory=list)
    lives: dict[str, Life] = field(default_factory=dict)
    groups: dict[str, tuple[str, str] | None] = field(default_factory=dict)
    """Each target group's key and backend, or None if it is foreign."""
    limits: dict[str, int] = field(default_factory=dict)
    rests: list[Rest] = field(default_factory=list)
    answers: list[Answer] = field(default_factory=list)
    forbidden: list[tuple[float, float]] = field(default_factory=list)
    """The spans in which a controller had no permit to run."""
    stalls: list[tuple[float, float]] = field(default_factory=list)
    """The spans in which a starved machine held up a link to Redis."""

    def of(self, *ops):
        return [event for event in self.events if event["op"] in ops]

    @cached_property
    def leases(self):
        return self._holds("claim", "renew", ("finish", "stale"))

    @cached_property
    def locks(self):
        return self._holds("lock", "relock", ("unlock",))

    @cached_property
    def writes(self):
        return [call for call in self.calls if call["write"]]

    @cached_property
    def services(self):
        return {life.service: life for life in self.lives.values() if life.service}

    def key_of(self, call):
        lease = self.leases.get(call["run"])
        return lease and lease.grant["key"]

    def was_frozen(self, lease):
        return any(
            fault.name == "freeze worker"
            and lease.grant["replica"] in fault.replicas
            and fault.start <= lease.end
            and lease.start <= fault.end
            for fault in self.faults
        )

    def _holds(self, grant, renewal, releases):
        # Redis's `expire` ends nothing here: after a rewind it may be about an outdated record.
        holds = {}
        for event in self.of(grant, renewal, *releases):
            # One token may hold several locks.
            name = (event["token"], event["name"]) if "name" in event else event["token"]
            hold = holds.get(name)
            if hold is None and event["op"] == grant:
                holds[name] = Hold(event, event["expires"])
            elif hold and not hold.released and event["at"] < hold.end:
                if event["op"] in releases:
                    hold.end, hold.released = event["at"], event
                else:
                    hold.end = event["expires"]
        return holds


def inside(call, hold):
    return hold is not None and hold.start <= call["time"] <= hold.end + ROUNDING


def ids(call, *prefixes):
    return [name for name in call["resources"] if name.startswith(prefixes)]


def describe(call):
    return f"{call['operation']} of {' '.join(call['resources'])} at {call['time']:.3f}"


def grouped(items, by):
    groups = defaultdict(list)
    for item in items:
        groups[by(item)].append(item)
    return groups


def overlaps(spans):
    """Yield each span that starts inside earlier ones, with those."""
    open_spans = []
    for span in sorted(spans, key=lambda span: (span.start, span.end)):
        open_spans = [other for other in open_spans if other.end > span.start]
        if open_spans:
            yield span, open_spans
        open_spans = [*open_spans, span]
