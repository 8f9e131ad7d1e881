"""What an account holds. A resource's `fields` are those of its Get operation."""

from __future__ import annotations

import re
import secrets
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import count
from typing import Any, ClassVar

from app.sandbox.simulator.control import ACCOUNT_ID, REGION
from app.sandbox.simulator.errors import ApiError, conflict
from app.sandbox.simulator.table import Table

Json = dict[str, Any]

ARN_PREFIX = f"arn:aws:vpc-lattice:{REGION}:{ACCOUNT_ID}:"
ID_PATTERN = re.compile(r"(?:svc|snsa|snva|sn|tg|listener|rule|als)-[0-9a-f]{17}")

next_serial = count(1).__next__


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


@dataclass(eq=False)
class StoredResource:
    kind: ClassVar[str]
    id_prefix: ClassVar[str]
    arn_type: ClassVar[str]

    fields: Json
    tags: dict[str, str] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.serial = next_serial()
        self.id = f"{self.id_prefix}-0{secrets.token_hex(8)}"
        self.arn = f"{self.arn_base()}{self.arn_type}/{self.id}"
        now = timestamp()
        self.fields.update(id=self.id, arn=self.arn, createdAt=now, lastUpdatedAt=now)

    @property
    def name(self) -> str:
        return str(self.fields.get("name", ""))

    @property
    def status(self) -> str:
        return str(self.fields.get("status", "ACTIVE"))

    def arn_base(self) -> str:
        return ARN_PREFIX

    def update(self, changes: Json) -> None:
        self.fields.update(changes, lastUpdatedAt=timestamp())

    def conflict(self, problem: str) -> ApiError:
        return conflict(self.kind, self.id, problem)

    def require_active(self) -> None:
        if self.status != "ACTIVE":
            raise self.conflict(f"has status {self.status}")

    def refuse_while(self, *statuses: str) -> None:
        if self.status in statuses:
            raise self.conflict(f"has status {self.status}")


@dataclass(eq=False)
class Guardable(StoredResource):
    """A service or a network: either takes an auth policy and access logs."""

    kind = "RESOURCE"

    policy: Json | None = field(default=None, init=False)
    subscriptions: Table[Subscription] = field(default_factory=Table, init=False)
    associations: Table[ServiceAssociation] = field(default_factory=Table, init=False)

    @property
    def requires_auth(self) -> bool:
        return bool(self.fields["authType"] == "AWS_IAM")


@dataclass(eq=False)
class Network(Guardable):
    kind = "SERVICE_NETWORK"
    id_prefix = "sn"
    arn_type = "servicenetwork"

    vpcs: Table[StoredVpcAssociation] = field(default_factory=Table, init=False)


@dataclass(eq=False)
class StoredService(Guardable):
    kind = "SERVICE"
    id_prefix = "svc"
    arn_type = "service"

    listeners: Table[StoredListener] = field(default_factory=Table, init=False)
    groups: set[TargetGroup] = field(default_factory=set, init=False)


@dataclass(eq=False)
class ServiceAssociation(StoredResource):
    kind = "SERVICE_NETWORK_SERVICE_ASSOCIATION"
    id_prefix = "snsa"
    arn_type = "servicenetworkserviceassociation"

    network: Network
    service: StoredService


@dataclass(eq=False)
class StoredVpcAssociation(StoredResource):
    kind = "SERVICE_NETWORK_VPC_ASSOCIATION"
    id_prefix = "snva"
    arn_type = "servicenetworkvpcassociation"

    network: Network


@dataclass(eq=False)
class Subscription(StoredResource):
    kind = "ACCESS_LOG_SUBSCRIPTION"
    id_prefix = "als"
    arn_type = "accesslogsubscription"

    source: Guardable


@dataclass(eq=False)
class StoredListener(StoredResource):
    kind = "LISTENER"
    id_prefix = "listener"
    arn_type = "listener"

    service: StoredService
    rules: Table[StoredRule] = field(default_factory=Table, init=False)

    def arn_base(self) -> str:
        return f"{self.service.arn}/"

    def by_priority(self) -> list[StoredRule]:
        """The rules in the order that they are tried, ending with the default rule."""
        return sorted(self.rules, key=lambda rule: rule.fields["priority"])


@dataclass(eq=False)
class StoredRule(StoredResource):
    kind = "RULE"
    id_prefix = "rule"
    arn_type = "rule"

    listener: StoredListener

    def arn_base(self) -> str:
        return f"{self.listener.arn}/"


@dataclass(eq=False)
class StoredTarget:
    id: str
    port: int | None
    checked_at: float
    draining: bool = False
    serial: int = field(default_factory=next_serial)


@dataclass(eq=False)
class TargetGroup(StoredResource):
    kind = "TARGET_GROUP"
    id_prefix = "tg"
    arn_type = "targetgroup"

    targets: Table[StoredTarget] = field(default_factory=Table, init=False)
    by_address: dict[tuple[str, int | None], StoredTarget] = field(default_factory=dict, init=False)
    service: StoredService | None = field(default=None, init=False)
    checked_at: float = field(default=0, init=False)


@dataclass(eq=False)
class StoredCertificate:
    fields: Json
    serial: int = field(default_factory=next_serial)
