"""The desired state of one route or export, in Lattice's terms."""

from dataclasses import dataclass, field
from typing import Any

from app.api import Condition, Key
from tasks.lattice.model import names

Json = dict[str, Any]
Target = tuple[str, int]


class Refusal(Exception):
    """The object asks for something that cannot be done. The message says what to change."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def unsupported(message: str) -> Refusal:
    return Refusal("UnsupportedValue", message)


@dataclass(frozen=True)
class Group:
    """A target group. Two are the same group when their immutable fields agree.

    `is_listed` says that an export lists the group's port, so importers must ask for that one.
    `alternative` is a dual-stack Service's group of the other family, if it would do as well.
    `is_stand_in` marks an empty group that takes a missing backend's share, so that the share
    fails. `unready` holds the endpoints that are left out of `targets` because nothing would probe
    them, each with the name of its pod.
    """

    owner: Key
    namespace: str
    service: str
    service_port: int | None
    port: int
    protocol: str
    protocol_version: str
    ip_type: str
    health_check: Json = field(compare=False)
    targets: frozenset[Target] = field(compare=False)
    is_listed: bool = False
    alternative: "Group | None" = field(default=None, compare=False)
    is_stand_in: bool = False
    unready: tuple[tuple[Target, str], ...] = field(default=(), compare=False)

    def name(self, cluster: str, vpc: str) -> str:
        owner = (self.owner.kind, self.owner.namespace, self.owner.name)
        fixed = (self.port, self.protocol, self.protocol_version, self.ip_type, vpc)
        served = self.port if self.is_listed else self.service_port
        return names.group_name(self.namespace, self.service, cluster, *owner, served, *fixed)

    def tags(self, cluster: str) -> dict[str, str]:
        """The tags by which the group is found. The old controller sets all but ListedPort."""
        tags = {
            names.CLUSTER_NAME: cluster,
            names.SERVICE_NAME: self.service,
            names.SERVICE_NAMESPACE: self.namespace,
            names.SOURCE_TYPE: self.owner.kind,
            names.PROTOCOL_VERSION: self.protocol_version,
        }
        if self.owner.kind != names.EXPORT:
            tags[names.ROUTE_NAME] = self.owner.name
            tags[names.ROUTE_NAMESPACE] = self.owner.namespace
        if self.is_listed:
            tags[names.LISTED_PORT] = str(self.port)
        return tags

    @property
    def port_tag(self) -> str:
        return str(self.service_port or "all")


@dataclass(frozen=True)
class Import:
    """A target group that someone else keeps: one named by ARN, or else an export's."""

    namespace: str
    name: str
    port: int | None = None
    vpc: str | None = None
    cluster: str | None = None
    arn: str | None = None


Backend = Group | Import
Shares = tuple[tuple[Backend, int], ...]


@dataclass(frozen=True)
class Match:
    path: str = "/"
    exact: bool = False
    method: str | None = None
    headers: tuple[tuple[str, str], ...] = ()
    case_sensitive_headers: bool = False

    @property
    def key(self) -> object:
        """Equal for matches that select the same requests."""
        headers = frozenset((name.lower(), value) for name, value in self.headers)
        return (
            self.path,
            self.exact,
            self.method,
            headers,
            bool(headers) and self.case_sensitive_headers,
        )


@dataclass(frozen=True)
class DesiredRule:
    priority: int
    match: Match
    backends: Shares


@dataclass(frozen=True, order=True)
class Port:
    """A Lattice listener."""

    number: int
    protocol: str

    @classmethod
    def of(cls, number: int, gateway_protocol: str) -> "Port":
        return cls(number, "TLS_PASSTHROUGH" if gateway_protocol == "TLS" else gateway_protocol)

    def __str__(self) -> str:
        return f"{self.protocol} listener on {self.number}"


@dataclass(frozen=True)
class DesiredService:
    """A route's Lattice service. Its rules repeat on every port.

    `warnings` name what is deployed as written, but is probably not what its author meant.
    With `requires_auth` the service serves nothing until it has IAM auth, and it joins one of
    `auth_networks` only once that network has. A timeout of None means Lattice's default. No
    listener admits `refused_hostnames`, so they get no DNS record.
    """

    owner: Key
    name: str
    custom_domain: str | None
    certificate_arn: str | None
    networks: tuple[str, ...]
    ports: tuple[Port, ...]
    rules: tuple[DesiredRule, ...]
    passthrough: Shares
    tags: dict[str, str]
    takeover_from: str | None
    warnings: tuple[Condition, ...] = ()
    requires_auth: bool = False
    auth_networks: tuple[str, ...] = ()
    max_request_seconds: int | None = None
    idle_seconds: int | None = None
    refused_hostnames: tuple[str, ...] = ()

    @property
    def backends(self) -> list[Backend]:
        shares = [*self.passthrough, *(share for rule in self.rules for share in rule.backends)]
        return list(dict.fromkeys(backend for backend, _ in shares))

    @property
    def groups(self) -> list[Group]:
        return [backend for backend in self.backends if isinstance(backend, Group)]
