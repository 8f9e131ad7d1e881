"""Decide which removals a route's own edit ordered, and how many of the others are too many.

Only a direct order destroys. Deleting a route is one, and so is removing its last parentRef of
ours. Whatever follows from another object or a setting may be a mistake that hits every route.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Self

from app.api import Condition
from tasks.lattice.decide.parents import Parent, lost_parents, our_parents
from tasks.lattice.model import names
from tasks.lattice.model.desired import Json
from tasks.lattice.model.gateway import ParentRef, Route
from tasks.lattice.model.snapshots import ParentsSnapshot
from tasks.lattice.settings import LatticeSettings

AWAITING_APPROVAL = "AwaitingApproval"
WINDOW_SECONDS = 600


class ServiceAction(Enum):
    """What becomes of a route's service."""

    DEPLOY = auto()
    """A Gateway accepts the route."""
    KEEP = auto()
    """None does, but nobody ordered a deletion. The service and its domain stay."""
    DELETE = auto()


@dataclass(frozen=True)
class Removal:
    """Something that takes traffic from a service, and that its route did not order."""

    service: str
    what: str


@dataclass(frozen=True)
class Attachment:
    """A route, with the Gateways of ours that it names and those that it has lost."""

    route: Route
    parents: Sequence[Parent]
    lost: Mapping[ParentRef, Condition]

    @classmethod
    def of(cls, route: Route, snapshot: ParentsSnapshot) -> Self:
        return cls(route, our_parents(route, snapshot), lost_parents(route, snapshot))

    @property
    def action(self) -> ServiceAction:
        if self.route.metadata.deletion_timestamp or not (self.parents or self.lost):
            return ServiceAction.DELETE
        is_accepted = any(parent.accepted.status for parent in self.parents)
        return ServiceAction.DEPLOY if is_accepted else ServiceAction.KEEP


def ordered_to_leave(route: Route, association: Json, settings: LatticeSettings) -> bool:
    """Whether it is the route itself that has stopped asking for this network."""
    if route.metadata.annotations.get(names.STANDALONE, "").strip().lower() == "true":
        return True
    network = (association["serviceNetworkName"], association["serviceNetworkId"])
    still_named = any(ref.name in network for ref in route.gateway_refs)
    return not (still_named or settings.enable_service_network_override or _is_unedited(route))


def ordered_new_listeners(route: Route) -> bool:
    """Whether the route has changed or dropped a parentRef since we last wrote its status."""
    return any(entry.parent_ref not in route.gateway_refs for entry in route.our_status)


def _is_unedited(route: Route) -> bool:
    """Whether this very spec was deployed in full, so that it can order nothing new."""
    generation = route.metadata.generation
    reasons = (entry.reason("Programmed", generation) for entry in route.our_status)
    return any(reason in ("Programmed", AWAITING_APPROVAL) for reason in reasons)


def too_many(affected: Collection[str], services: Collection[str], limits: LatticeSettings) -> bool:
    """Whether removals pass both of the breaker's limits.

    `affected` holds the services that would have lost something within the window.
    """
    total = len({*services, *affected})  # One that was deleted still counts toward the whole.
    return (
        len(affected) > limits.removal_breaker_services
        and len(affected) * 100 > limits.removal_breaker_percent * total
    )


def takes_everything(orphans: Collection[str], services: Collection[str]) -> bool:
    """Whether every service is an orphan, as in a cluster whose routes are not restored yet."""
    return len(services) > 1 and set(orphans) >= set(services)
