"""Apply, move and remove a policy of any kind.

A policy is undone only when it is deleted, or once it has applied somewhere else. One whose target
vanishes, or whose edit is refused, leaves what it applied. Kubernetes is written only through a
`PolicyWriter`, so a plan runs this very code.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Generic, Protocol

from app.api import Key, Pending
from tasks.lattice.act.policy_handler import AppliedAnnotations, PolicyHandler
from tasks.lattice.act.policy_resources import network_of, resource_by_id, service_of
from tasks.lattice.act.session import SyncSession
from tasks.lattice.aws.errors import DENIED, NOT_FOUND, AwsError, tolerating
from tasks.lattice.aws.listing import NETWORKS
from tasks.lattice.decide.targeting import GATEWAY, in_order, label, others, require_first
from tasks.lattice.model import names
from tasks.lattice.model.desired import Refusal
from tasks.lattice.model.policies import AttachedPolicy, P, TargetResource
from tasks.lattice.read.cluster import ClusterReader
from tasks.lattice.read.policies import policies_for, require_target

INHERITED = "reconfleet.io/inherited"
"""Annotation: the ids of resources that another policy handed to this one, which must undo them."""


class Rejected(Refusal):
    """AWS found the policy invalid. It may relent, once a role or a bucket exists."""


class PolicyWriter(Protocol):
    def add_finalizer(self) -> None:
        """Add the finalizer."""

    def record(self, annotations: Mapping[str, str | None], settled: Collection[str]) -> None:
        """Set these annotations, where None removes one, and remove these inherited ids."""

    def hand_over(self, successor: AttachedPolicy, id_: str) -> None:
        """Give another policy the finalizer and an inherited id, unless it has changed."""


def inherited(annotations: Mapping[str, str]) -> set[str]:
    return set(filter(names.is_id, annotations.get(INHERITED, "").split(",")))


@dataclass
class Lifecycle(Generic[P]):
    handler: PolicyHandler[P]
    policy: P
    session: SyncSession
    cluster: ClusterReader
    writer: PolicyWriter

    def converge(self) -> None:
        """Apply the policy, or undo it if it is being deleted.

        Raises Refusal if the policy is not accepted, and Pending until it is done.
        """
        if self.policy.metadata.deletion_timestamp:
            if self.handler.finalizer in self.policy.metadata.finalizers:
                self._withdraw()
            return
        resource = _locate(self.session, self.cluster, self.policy)
        self._require_precedence(resource)
        self.handler.check(self.policy)
        self.writer.add_finalizer()
        held = self._held(self.policy)
        earlier = held - {resource.id}
        if earlier and self.handler.must_leave_first(self.session, self.policy, resource):
            self._leave(earlier)
            earlier = set()
        record = self._apply(resource)
        self._leave(earlier)
        self.writer.record({key: record.get(key) for key in self.handler.annotations}, held)

    def _require_precedence(self, resource: TargetResource) -> None:
        rivals = self._rivals(resource)
        require_first(self.policy, rivals)
        if not resource.id:
            raise Pending(f"Waiting for the {resource} to exist.")
        for rival in rivals:
            # It may be undoing its work this instant, and would undo ours with it.
            meta = rival.metadata
            if meta.deletion_timestamp and self.handler.finalizer in meta.finalizers:
                raise Pending(f"Waiting for {label(rival)} to be deleted.")

    def _apply(self, resource: TargetResource) -> AppliedAnnotations:
        try:
            return self.handler.apply(self.session, self.policy, resource)
        except AwsError as error:
            if error.code == "ValidationException":
                raise Rejected("Invalid", str(error)) from None
            if error.code == NOT_FOUND and not resource.route:
                network = {"id": resource.id, "arn": resource.arn, "name": resource.name}
                self.session.inventory.drop(NETWORKS, network)
            raise

    def _withdraw(self) -> None:
        held = self._held(self.policy)
        self._leave(held)
        # A run may have been killed between applying the policy and recording that it had.
        targeted = None
        with suppress(Refusal):
            targeted = _locate(self.session, self.cluster, self.policy)
        if targeted and targeted.id and targeted.id not in held:
            # What another account will not even let us read, we cannot have written.
            is_foreign = targeted.arn.split(":")[4] != self.session.aws.account
            with tolerating(NOT_FOUND, DENIED) if is_foreign else tolerating(NOT_FOUND):
                if self.handler.may_be_applied(self.session, self.policy, targeted):
                    self._release(targeted)

    def _held(self, policy: P) -> set[str]:
        """Return the ids of the resources on which a policy is known to have something to undo."""
        recorded = self.handler.recorded(self.session, policy)
        return inherited(policy.metadata.annotations) | ({recorded} if recorded else set())

    def _leave(self, ids: Collection[str]) -> None:
        for id_ in sorted(ids):
            if resource := resource_by_id(self.session, id_):
                self._release(resource)

    def _release(self, resource: TargetResource) -> None:
        if resource.route and self._is_leaving(resource.route):
            return  # All goes with the service, and undoing would leave it open until then.
        successors = in_order(self._rivals(resource))
        if not successors:
            with tolerating(NOT_FOUND):
                self.handler.undo(self.session, self.policy, resource)
        elif resource.id not in self._held(successors[0]):
            self.writer.hand_over(
                successors[0], resource.id
            )  # Nothing is undone, so there is no gap.

    def _is_leaving(self, route: Key) -> bool:
        found = self.cluster.get(names.GATEWAY_API, route.kind, route.namespace, route.name)
        return found is None or "deletionTimestamp" in found["metadata"]

    def _rivals(self, resource: TargetResource) -> list[P]:
        if not self.handler.exclusive:
            return []
        found = policies_for(self.session.settings, self.cluster, self.handler.model, resource)
        return others(self.policy, found)


def _locate(session: SyncSession, cluster: ClusterReader, policy: AttachedPolicy) -> TargetResource:
    """Find the resource that a policy acts on. Raises Refusal if it has no target of ours."""
    target = require_target(policy, cluster)
    ref, namespace = policy.spec.target_ref, policy.metadata.namespace
    if ref.kind != GATEWAY:
        route = names.owner_key(ref.kind, namespace, ref.name)
        override = (target["metadata"].get("annotations") or {}).get(names.NAME_OVERRIDE)
        return service_of(replace(session, owner=route), override or names.service_name(route))
    if cluster.our_gateway(namespace, ref.name) is None:
        raise Refusal(
            "TargetNotFound",
            f"Gateway {namespace}/{ref.name} is not of a GatewayClass whose controller is "
            f"{names.CONTROLLER_NAME}. Correct its class, or targetRef.",
        )
    return network_of(session, ref.name)
