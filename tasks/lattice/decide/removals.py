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
from tasks.lattice.model.actual import Association
from tasks.lattice.model.annotations import is_standalone
from tasks.lattice.model.conditions import PROGRAMMED
from tasks.lattice.model.desired import Json
from tasks.lattice.model.gateway import ParentRef, Route
from tasks.lattice.model.snapshots import ParentsSnapshot, Path
from tasks.lattice.model.steps import DeleteListener, Leave, Step, Wait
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
class Attachment:
    """A route, with the Gateways of ours that it names and those that it has lost."""

    route: Route
    parents: Sequence[Parent]
    lost: Mapping[ParentRef, Condition]
    missing: Sequence[Path] = ()
    """The Gateways that it names, and that do not exist."""

    @classmethod
    def of(cls, route: Route, snapshot: ParentsSnapshot, legacy: bool = False) -> Self:
        missing = [path for path, found in snapshot.gateways.items() if found.class_name is None]
        parents = our_parents(route, snapshot, legacy)
        return cls(route, parents, lost_parents(route, snapshot), missing)

    @property
    def action(self) -> ServiceAction:
        if self.route.metadata.deletion_timestamp or not (self.parents or self.lost):
            return ServiceAction.DELETE
        is_accepted = any(parent.accepted.status for parent in self.parents)
        return ServiceAction.DEPLOY if is_accepted else ServiceAction.KEEP


def unordered(route: Route, steps: Sequence[Step], settings: LatticeSettings) -> dict[int, str]:
    """Return, by index, the steps that take traffic away without the route's order."""
    found = {}
    for index, step in enumerate(steps):
        if isinstance(step, Leave) and step.closes:
            if not _ordered_to_leave(route, step.association, settings):
                found[index] = f"from service network {step.association.network_name}"
        elif isinstance(step, DeleteListener) and not route.dropped_refs:
            found[index] = f"from its {step.port}"
    return found


def held(steps: Sequence[Step], indexes: Collection[int], why: str) -> list[Step]:
    """Leave out these steps, and hold back all changes to the service but other revocations."""
    rest = (step for index, step in enumerate(steps) if index not in indexes)
    return [Wait(what=why, reason=AWAITING_APPROVAL), *rest]


def _ordered_to_leave(route: Route, association: Association, settings: LatticeSettings) -> bool:
    """Whether it is the route itself that has stopped asking for this network."""
    if is_standalone(route.metadata.annotations):
        return True

    def name_it(refs: Sequence[ParentRef]) -> bool:
        return association.joins([settings.network_of(ref.name) for ref in refs])

    return name_it(route.dropped_refs) and not name_it(route.gateway_refs)


def was_restored(route: Route) -> bool:
    """Whether a route says that it has a service, though no run has ever written its status.

    Kubernetes deletes such a route at once if it names an owner whose uid has changed.
    """
    return names.SERVICE_ARN in route.metadata.annotations and not route.our_status


def was_waiting(route: Route) -> bool:
    """Whether the route's last run ended by waiting for an approval."""
    return any(entry.reason(PROGRAMMED) == AWAITING_APPROVAL for entry in route.our_status)


def too_many(affected: Collection[str], services: Collection[str], limits: LatticeSettings) -> bool:
    """Whether removals pass both of the breaker's limits.

    `affected` holds the services that would have lost something within the window.
    """
    total = len({*services, *affected})  # One that was deleted still counts toward the whole.
    return (
        len(affected) > limits.removal_breaker_services
        and len(affected) * 100 > limits.removal_breaker_percent * total
    )


def awaits_restore(orphans: Collection[Json], services: Collection[str], cluster_at: float) -> bool:
    """Whether the orphans look like those of a cluster whose routes are not restored yet.

    They do if they are every one of several services, or if one is older than the cluster.
    """
    is_everything = len(services) > 1 and {found["name"] for found in orphans} >= set(services)
    return is_everything or any(0 < (found["createdAt"] or 0) < cluster_at for found in orphans)
