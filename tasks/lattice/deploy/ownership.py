"""Decide from its tags whether a Lattice service is a route's to change."""

from collections.abc import Mapping
from enum import Enum, auto

from tasks.lattice import names
from tasks.lattice.desired.shapes import Refusal


class Claim(Enum):
    OURS = auto()
    UNCLAIMED = auto()
    TAKEOVER = auto()


class Conflicted(Refusal):
    """The service of that name belongs to another route or cluster."""

    def __init__(self, service: str, holder: str, remedy: str = "") -> None:
        super().__init__(
            "Conflicted",
            f"Lattice service {service} belongs to {holder}. "
            f"Set annotation {names.NAME_OVERRIDE} to give this route another name{remedy}.",
        )
        self.service = service


def judge(
    service: str,
    tags: Mapping[str, str],
    route: names.Owner,
    managed_by: str,
    takeover_from: str | None = None,
) -> Claim | Conflicted:
    holder = tags.get(names.MANAGED_BY)
    if holder not in (None, managed_by, takeover_from):
        remedy = f", or {names.TAKEOVER} to take the service over"
        return Conflicted(service, f"another controller, {holder}", remedy)
    if any(tags.get(key, value) != value for key, value in names.route_tags(route).items()):
        return Conflicted(service, str(names.service_owner(tags) or "another route"))
    if holder is None:
        return Claim.UNCLAIMED
    return Claim.OURS if holder == managed_by else Claim.TAKEOVER
