"""Apply, move and remove a policy of any kind.

A policy is undone only when it is deleted, or when a new target of its own is ready. One whose
target vanishes, or whose edit is refused, leaves what it applied. Kubernetes is written only
through a `Ledger`, so a plan runs this very code.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, Protocol

from tasks.lattice import names
from tasks.lattice.aws.errors import NOT_FOUND, AwsError, tolerating
from tasks.lattice.aws.listing import NETWORKS
from tasks.lattice.cluster import Cluster
from tasks.lattice.deploy.session import Pending, Session
from tasks.lattice.desired.shapes import Refusal
from tasks.lattice.policies import places
from tasks.lattice.policies.effect import Effect, P, Record
from tasks.lattice.policies.models import Policy
from tasks.lattice.policies.places import Place
from tasks.lattice.policies.targeting import in_order, label, others, require_first


class Rejected(Refusal):
    """AWS found the policy invalid. It may relent, once a role or a bucket exists."""


class Ledger(Protocol):
    def hold(self) -> None:
        """Add the finalizer."""

    def record(self, annotations: Mapping[str, str | None]) -> None:
        """Set these annotations. None removes one."""

    def hand_over(self, heir: Policy, record: Record) -> None:
        """Give another policy the finalizer and this record, unless it has changed meanwhile."""


@dataclass
class Lifecycle(Generic[P]):
    effect: Effect[P]
    policy: P
    session: Session
    cluster: Cluster
    ledger: Ledger

    def converge(self) -> None:
        """Raises Refusal if the policy is not accepted, and Pending until it is done."""
        if self.policy.metadata.deletion_timestamp:
            if self.effect.finalizer in self.policy.metadata.finalizers:
                self._withdraw()
            return
        place = places.locate(self.session, self.cluster, self.policy)
        if place.id and (previous := self._recorded_elsewhere(place)):
            self._release(previous, is_recorded=True)
            self._record({})
        rivals = self._rivals(place)
        require_first(self.policy, rivals)
        if not place.id:
            raise Pending(f"Waiting for the {place} to exist.")
        for rival in rivals:
            # It may be undoing its work this instant, and would undo ours with it.
            meta = rival.metadata
            if meta.deletion_timestamp and self.effect.finalizer in meta.finalizers:
                raise Pending(f"Waiting for {label(rival)} to be deleted.")
        self.ledger.hold()
        self._record(self._apply(place))

    def _apply(self, place: Place) -> Record:
        try:
            return self.effect.apply(self.session, self.policy, place)
        except AwsError as error:
            if error.code == "ValidationException":
                raise Rejected("Invalid", str(error)) from None
            if error.code == NOT_FOUND and not place.route:
                network = {"id": place.id, "arn": place.arn, "name": place.name}
                self.session.inventory.drop(NETWORKS, network)
            raise

    def _withdraw(self) -> None:
        recorded = self._recorded_elsewhere(None)
        if recorded:
            self._release(recorded, is_recorded=True)
        # A run may have been killed between applying the policy and recording that it had.
        aimed = None
        with suppress(Refusal):
            aimed = places.locate(self.session, self.cluster, self.policy)
        if aimed and aimed.id and aimed != recorded:
            self._release(aimed, is_recorded=False)

    def _recorded_elsewhere(self, place: Place | None) -> Place | None:
        id_ = self.effect.recorded(self.session, self.policy)
        if id_ is None or (place and place.id == id_):
            return None
        return places.describe(self.session, id_)

    def _release(self, place: Place, *, is_recorded: bool) -> None:
        if place.route and self._is_leaving(place.route):
            return  # All goes with the service, and undoing would leave it open until then.
        heirs = in_order(self._rivals(place))
        if not heirs:
            with tolerating(NOT_FOUND):
                self.effect.undo(self.session, self.policy, place)
        elif is_recorded and self.effect.recorded(self.session, heirs[0]) != place.id:
            # Nothing is undone, so there is no gap. The record makes it the heir's to undo.
            if self._holds_another(heirs[0]):
                raise Pending(f"Waiting for {label(heirs[0])} to leave its earlier target.")
            self.ledger.hand_over(heirs[0], self.effect.record_of(self.policy))

    def _holds_another(self, heir: P) -> bool:
        id_ = self.effect.recorded(self.session, heir)
        return id_ is not None and places.describe(self.session, id_) is not None

    def _is_leaving(self, route: names.Owner) -> bool:
        found = self.cluster.get(route.api_version, route.kind, route.namespace, route.name)
        return found is None or "deletionTimestamp" in found["metadata"]

    def _rivals(self, place: Place) -> list[P]:
        if not self.effect.exclusive:
            return []
        found = places.claimants(self.session, self.cluster, self.effect.model, place)
        return others(self.policy, found)

    def _record(self, record: Record) -> None:
        self.ledger.record({key: record.get(key) for key in self.effect.annotations})
