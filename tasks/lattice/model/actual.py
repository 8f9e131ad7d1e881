"""What Lattice holds for one route or export, and what it is to hold, in the same terms.

A target group's key is its id, or its name while it does not exist yet.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from app.api import Key
from tasks.lattice.model.desired import Group, Json, Match, Port, Target

ACTIVE = "ACTIVE"
NO_MATCH, NO_BACKEND = 404, 500
DEFAULT_PRIORITY = 99999
ATTRIBUTES = ("certificateArn", "idleTimeoutSeconds", "maxRequestDurationSeconds")
"""What can be changed in a service. A listing does not have these."""

Tags = Mapping[str, str]
Action = int | tuple[tuple[str, int], ...]
"""The status of a fixed response, or else the key and weight of each group, sorted."""


def id_in(arn: str) -> str:
    return arn.rpartition("/")[2]


def weights(action: Action) -> dict[str, int]:
    return {} if isinstance(action, int) else dict(action)


def forward(shares: Mapping[str, int]) -> Action:
    return tuple(sorted(shares.items())) or NO_BACKEND


@dataclass(frozen=True)
class Rule:
    """`is_foreign` marks a match that no route can ask for, which `match` only resembles."""

    priority: int
    match: Match
    action: Action
    name: str = ""
    arn: str = ""
    is_foreign: bool = False


@dataclass(frozen=True)
class Listener:
    port: Port
    default: Action
    rules: tuple[Rule, ...] = ()
    arn: str = ""

    @property
    def table(self) -> list[Rule]:
        """The rules in the order that they are tried. The last stands for the default action."""
        ordered = sorted(self.rules, key=lambda rule: rule.priority)
        return [*ordered, Rule(DEFAULT_PRIORITY, Match(), self.default)]

    @property
    def group_keys(self) -> set[str]:
        return {key for rule in self.table for key in weights(rule.action)}

    def with_actions(self, actions: Collection[Action]) -> Self:
        """Return a copy that has these actions, one for each row of `table`."""
        rows = [replace(r, action=a) for r, a in zip(self.table, actions, strict=True)]
        return replace(self, rules=tuple(rows[:-1]), default=rows[-1].action)

    def __str__(self) -> str:
        return f"listener {self.port.protocol} {self.port.number}"


@dataclass(frozen=True)
class Association:
    """AWS may leave out the ARN, and the association then counts as someone else's."""

    network_name: str
    network_id: str = ""
    status: str = ACTIVE
    id: str = ""
    arn: str = ""
    failure: str = ""

    def joins(self, networks: Collection[str]) -> bool:
        return self.network_name in networks or self.network_id in networks

    def __str__(self) -> str:
        return f"association with {self.network_name}"


@dataclass(frozen=True)
class Service:
    """`entry` is as in the inventory. It has the certificate and timeouts once they are read."""

    entry: Json = field(compare=False)
    listeners: tuple[Listener, ...] = ()
    associations: tuple[Association, ...] = ()

    @property
    def group_keys(self) -> set[str]:
        return {key for listener in self.listeners for key in listener.group_keys}

    def unjoined(self, networks: Collection[str]) -> list[str]:
        return [name for name in networks if not any(a.joins([name]) for a in self.associations)]

    def listener_parts(self) -> Iterator[tuple[str, str]]:
        """Yield the ARN and a label of each listener and rule."""
        for listener in self.listeners:
            yield listener.arn, str(listener)
            yield from ((rule.arn, f"rule {rule.name}") for rule in listener.rules)

    def __str__(self) -> str:
        return f"service {self.entry['name']}"


@dataclass(frozen=True)
class TargetGroup:
    """`entry` is as in the inventory, with the health check. Draining targets are left out."""

    entry: Json = field(compare=False)
    targets: frozenset[Target] = frozenset()

    @property
    def is_probed(self) -> bool:
        return bool(self.entry["healthCheck"].get("enabled", True))

    def __str__(self) -> str:
        return f"target group {self.entry['name']}"


@dataclass(frozen=True)
class Actual:
    """`tags`, by ARN, and `healthy` targets, by group, hold only what was worth reading."""

    service: Service | None = None
    groups: Mapping[str, TargetGroup] = field(default_factory=dict)
    tags: Mapping[str, Tags] = field(default_factory=dict)
    healthy: Mapping[str, frozenset[Target]] = field(default_factory=dict)
    down: frozenset[str] = frozenset()
    """The groups found to have no target that is healthy, or that has yet to be probed."""

    @property
    def existing(self) -> Service:
        """The service, for a step that comes after its creation."""
        if self.service is None:
            raise LookupError("The service does not exist yet.")
        return self.service

    def listener(self, port: Port) -> Listener:
        return next(found for found in self.existing.listeners if found.port == port)

    def group_id(self, key: str) -> str:
        return str(self.groups[key].entry["id"]) if key in self.groups else key

    def with_service(self, **changes: Any) -> Self:
        return replace(self, service=replace(self.existing, **changes))

    def with_listener(self, port: Port, listener: Listener | None) -> Self:
        others = [found for found in self.existing.listeners if found.port != port]
        listeners = sorted([*others, listener] if listener else others, key=lambda each: each.port)
        return self.with_service(listeners=tuple(listeners))

    def with_group(self, key: str, group: TargetGroup) -> Self:
        return replace(self, groups={**self.groups, key: group})


@dataclass(frozen=True)
class GroupGoal:
    """With no `spec`, the group is no longer wanted, and follows its pods while it still serves.

    `tags` are ours to set, or to remove where the value is None.
    """

    targets: frozenset[Target]
    spec: Group | None = None
    tags: Mapping[str, str | None] = field(default_factory=dict)


@dataclass(frozen=True)
class ServiceGoal:
    """`tags` go on before any other change, and `stale_tags` come off once all else is done."""

    name: str
    listeners: tuple[Listener, ...]
    networks: tuple[str, ...]
    custom_domain: str | None = None
    attributes: Json = field(default_factory=dict)
    tags: Tags = field(default_factory=dict)
    stale_tags: Collection[str] = ()


@dataclass(frozen=True)
class Goal:
    """With no `service`, as for a refused route, an existing one only loses what is revoked.

    That is any network outside `networks`, any listener outside `ports`, and the groups in
    `revoked`. Where `ports` or `user_tags` is None, what exists stays. The service gets the
    tags in `marks` either way.
    """

    owner: Key
    managed_by: str
    groups: Mapping[str, GroupGoal]
    service: ServiceGoal | None = None
    networks: Collection[str] = ()
    ports: Collection[Port] | None = None
    revoked: Collection[str] = ()
    user_tags: Tags | None = None
    marks: Tags = field(default_factory=dict)
