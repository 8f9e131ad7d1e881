"""Decide from its tags whether a Lattice service is a route's to change."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Self

from app.api import Change, Key
from tasks.lattice.model import names
from tasks.lattice.model.desired import Json, Refusal

_SETTINGS = ("AWS_ACCOUNT_ID", "CLUSTER_NAME", "CLUSTER_VPC_ID")


class Claim(Enum):
    OURS = auto()
    UNCLAIMED = auto()
    TAKEOVER = auto()
    RENAMED = auto()


class Conflicted(Refusal):
    """The service of that name belongs to another route or cluster.

    `managed_by` is the service's tag of that name, if that is all that makes it another's.
    """

    def __init__(self, service: str, holder: str, remedy: str = "", managed_by: str = "") -> None:
        super().__init__(
            "Conflicted",
            f"Lattice service {service} belongs to {holder}. "
            f"Set annotation {names.NAME_OVERRIDE} to give this route another name{remedy}.",
        )
        self.service, self.managed_by = service, managed_by


class Unproven(Conflicted):
    """No tag ties the service to a route, so only a person can give it to this one."""

    question: Change | None = None

    def __init__(self, service: str) -> None:
        super().__init__(service, "no route", ", or approve its adoption")

    def asking(self, service: Json, route: Key) -> Self:
        self.question = Change(
            f"Give service {service['name']} ({service['id']}) to {route.label}, which replaces "
            "its listeners, rules and tags, and deletes it when the route is deleted"
        )
        return self


def ownership_of(
    service: str,
    tags: Mapping[str, str],
    route: Key,
    managed_by: str,
    takeover_from: str | None = None,
) -> Claim | Conflicted:
    holder = tags.get(names.MANAGED_BY)
    if holder not in (None, managed_by, takeover_from):
        remedy = f", or {names.TAKEOVER} to take the service over"
        tag = holder if names.service_owner(tags) == route else None
        return Conflicted(service, f"another controller, {holder}", remedy, tag or "")
    if any(tags.get(key, value) != value for key, value in names.route_tags(route).items()):
        other = names.service_owner(tags)
        return Conflicted(service, other.label if other else "another route")
    if names.service_owner(tags) is None:
        return Unproven(service)
    if holder is None:
        return Claim.UNCLAIMED
    return Claim.OURS if holder == managed_by else Claim.TAKEOVER


def mismatched_settings(service: str, tag: str, managed_by: str) -> str:
    """Say why a service that a route has been served by is not this fleet's to change."""
    return (
        f"Lattice service {service} does not follow this cluster's pods: "
        f"{'; '.join(_differences(tag, managed_by))}. "
        "Correct the setting, unless the service has moved to that cluster."
    )


def mistaken_identity(
    groups: Sequence[Json], annotations: Mapping[str, str], managed_by: str
) -> Refusal | None:
    """Refuse an export that has been served, if its groups are ours but for one setting."""
    if annotations.get(names.EXPORTED_BY) == managed_by:
        return None
    for group in groups:
        if len(found := _differences(group["tags"].get(names.MANAGED_BY, ""), managed_by)) == 1:
            return Refusal(
                "Conflicted",
                f"Target group {group['name']} does not follow this cluster's pods: {found[0]}. "
                "Correct the setting. If this is another cluster, which is to have groups of its "
                f"own, set annotation {names.EXPORTED_BY} to {managed_by}.",
            )
    return None


def _differences(tag: str, managed_by: str) -> list[str]:
    pairs = zip(_SETTINGS, _parts(managed_by), _parts(tag), strict=True)
    return [f"{name} is {ours}, but its tags say {it}" for name, ours, it in pairs if ours != it]


def _parts(managed_by: str) -> tuple[str, str, str]:
    account, _, rest = managed_by.partition("/")
    cluster, _, vpc = rest.rpartition("/")
    return account, cluster, vpc
