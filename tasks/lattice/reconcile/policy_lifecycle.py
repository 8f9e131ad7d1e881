"""Apply, move and remove a policy of any kind.

A policy is undone only when it is deleted, or once it has applied somewhere else. One whose target
vanishes, or whose edit is refused, leaves what it applied. Kubernetes is written only through a
`Ledger`, so a plan runs this very code.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, Protocol

from tasks.lattice.act import policy_resources as places
from tasks.lattice.act.policy_handler import Effect, Record
from tasks.lattice.act.policy_resources import P, Place
from tasks.lattice.act.session import Pending, Session
from tasks.lattice.aws.errors import DENIED, NOT_FOUND, AwsError, tolerating
from tasks.lattice.aws.listing import NETWORKS
from tasks.lattice.decide.targeting import in_order, label, others, require_first
from tasks.lattice.model import names
from tasks.lattice.model.desired import Refusal
from tasks.lattice.model.policies import Policy
from tasks.lattice.read.cluster import Cluster

INHERITED = "reconfleet.io/inherited"
"""The ids of places that another policy left as they were for this one, which must undo them."""


class Rejected(Refusal):
    """AWS found the policy invalid. It may relent, once a role or a bucket exists."""


class Ledger(Protocol):
    def hold(self) -> None:
        """Add the finalizer."""

    def record(self, annotations: Mapping[str, str | None], settled: Collection[str]) -> None:
        """Set these annotations, where None removes one, and strike these inherited ids."""

    def hand_over(self, heir: Policy, id_: str) -> None:
        """Give another policy the finalizer and an inherited id, unless it has changed."""


def inherited(annotations: Mapping[str, str]) -> set[str]:
    return set(filter(places.is_id, annotations.get(INHERITED, "").split(",")))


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
        self._await_turn(place)
        self.effect.check(self.policy)
        self.ledger.hold()
        held = self._held(self.policy)
        earlier = held - {place.id}
        if earlier and self.effect.needs_room(self.session, self.policy, place):
            self._leave(earlier)
            earlier = set()
        record = self._apply(place)
        self._leave(earlier)
        self.ledger.record({key: record.get(key) for key in self.effect.annotations}, held)

    def _await_turn(self, place: Place) -> None:
        rivals = self._rivals(place)
        require_first(self.policy, rivals)
        if not place.id:
            raise Pending(f"Waiting for the {place} to exist.")
        for rival in rivals:
            # It may be undoing its work this instant, and would undo ours with it.
            meta = rival.metadata
            if meta.deletion_timestamp and self.effect.finalizer in meta.finalizers:
                raise Pending(f"Waiting for {label(rival)} to be deleted.")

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
        held = self._held(self.policy)
        self._leave(held)
        # A run may have been killed between applying the policy and recording that it had.
        aimed = None
        with suppress(Refusal):
            aimed = places.locate(self.session, self.cluster, self.policy)
        if aimed and aimed.id and aimed.id not in held:
            # What another account will not even let us read, we cannot have written.
            is_foreign = aimed.arn.split(":")[4] != self.session.aws.account
            with tolerating(NOT_FOUND, DENIED) if is_foreign else tolerating(NOT_FOUND):
                if self.effect.may_be_at(self.session, self.policy, aimed):
                    self._release(aimed)

    def _held(self, policy: P) -> set[str]:
        """The ids of the places where a policy is known to have something to undo."""
        recorded = self.effect.recorded(self.session, policy)
        return inherited(policy.metadata.annotations) | ({recorded} if recorded else set())

    def _leave(self, ids: Collection[str]) -> None:
        for id_ in sorted(ids):
            if place := places.describe(self.session, id_):
                self._release(place)

    def _release(self, place: Place) -> None:
        if place.route and self._is_leaving(place.route):
            return  # All goes with the service, and undoing would leave it open until then.
        heirs = in_order(self._rivals(place))
        if not heirs:
            with tolerating(NOT_FOUND):
                self.effect.undo(self.session, self.policy, place)
        elif place.id not in self._held(heirs[0]):
            self.ledger.hand_over(heirs[0], place.id)  # Nothing is undone, so there is no gap.

    def _is_leaving(self, route: names.Owner) -> bool:
        found = self.cluster.get(route.api_version, route.kind, route.namespace, route.name)
        return found is None or "deletionTimestamp" in found["metadata"]

    def _rivals(self, place: Place) -> list[P]:
        if not self.effect.exclusive:
            return []
        found = places.claimants(self.session, self.cluster, self.effect.model, place)
        return others(self.policy, found)
