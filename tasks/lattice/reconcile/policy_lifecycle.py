"""Work out what applying, moving or removing a policy takes. Nothing here writes.

A policy is undone only when it is deleted, or once it has applied somewhere else. One whose target
vanishes, or whose edit is refused, leaves what it applied.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Generic

from app.api import Pending
from tasks.lattice.act.account import Account
from tasks.lattice.act.policy_handler import PolicyHandler
from tasks.lattice.act.policy_resources import network_named, resource_by_id, service_of
from tasks.lattice.aws.errors import DENIED, NOT_FOUND, AwsError, tolerating
from tasks.lattice.aws.listing import NETWORKS
from tasks.lattice.decide.targeting import GATEWAY, in_order, label, others, require_first
from tasks.lattice.model import names
from tasks.lattice.model.desired import Refusal
from tasks.lattice.model.policies import AttachedPolicy, P, TargetResource
from tasks.lattice.model.writes import Write
from tasks.lattice.read.cluster import ClusterReader
from tasks.lattice.read.policies import (
    policies_for,
    reason_to_keep_auth,
    require_target,
    targets_our_gateway,
)

INHERITED = "reconfleet.io/inherited"
"""Annotation: the ids of the resources, beside its target, on which a policy must be undone."""
MOVED_AT = "reconfleet.io/moved-at"
"""Annotation: when a policy applied to its new target, while it still guards its earlier one."""
UNDO_DELAY_SECONDS = 60
"""Auth outlasts its policy by this, so that a target that is deleted next is never open."""


@dataclass
class Diff:
    """What is left to do for a policy or a network. `record` holds once no write is left."""

    writes: list[Write] = field(default_factory=list)
    heirs: dict[str, AttachedPolicy] = field(default_factory=dict)
    """The policy that takes over each resource that this one leaves, by the resource's id."""
    record: dict[str, str | None] = field(default_factory=dict)
    failure: AwsError | None = None
    delayed: list[TargetResource] = field(default_factory=list)
    """The resources whose undo waits for UNDO_DELAY_SECONDS to pass."""
    kept: list[str] = field(default_factory=list)
    """Says what is left in place for good, and why."""

    @property
    def wait(self) -> str:
        """Say what is delayed, if anything."""
        return " ".join(
            f"The {resource} keeps its auth for {UNDO_DELAY_SECONDS} s, in case its deletion or "
            "another policy follows."
            for resource in self.delayed
        )


def inherited(annotations: Mapping[str, str]) -> set[str]:
    return set(filter(names.is_id, annotations.get(INHERITED, "").split(",")))


@dataclass
class Lifecycle(Generic[P]):
    handler: PolicyHandler[P]
    policy: P
    account: Account
    cluster: ClusterReader

    def diff(self) -> Diff:
        """Raises Refusal if the policy is not accepted, and Pending if it must wait."""
        if (meta := self.policy.metadata).deletion_timestamp:
            return self._withdrawing() if self.handler.finalizer in meta.finalizers else Diff()
        resource = self._locate()
        self.handler.check(self.policy)
        try:
            self._require_precedence(resource)
            return self._applying(resource)
        except AwsError as error:
            if error.code == NOT_FOUND and not resource.route:
                network = {"id": resource.id, "arn": resource.arn, "name": resource.name}
                self.account.inventory.drop(NETWORKS, network)
            raise

    def _require_precedence(self, resource: TargetResource) -> None:
        rivals, home = self._rivals(resource), self.policy.metadata.namespace
        local = [rival for rival in rivals if rival.metadata.namespace == home]
        # Between namespaces, the policy that is in force wins, whichever is older.
        is_contested = bool(resource.id) and local != rivals
        foreign = in_order(rival for rival in rivals if rival not in local)
        contenders = [self.policy, *foreign] if is_contested else []
        tagged = (p for p in contenders if self.handler.is_tagged_for(self.account, p, resource))
        holder = next(tagged, None)
        if holder and holder is not self.policy:
            problem = f"{label(holder)} is in force on the {resource}."
            raise Refusal("Conflicted", f"{problem} Merge the two, or delete one.")
        require_first(self.policy, local if holder else rivals)
        if not resource.id:
            raise Pending(f"Waiting for the {resource} to exist.")
        for rival in rivals:
            # It may be undoing its work this instant, and would undo ours with it.
            meta = rival.metadata
            if meta.deletion_timestamp and self.handler.finalizer in meta.finalizers:
                raise Pending(f"Waiting for {label(rival)} to be deleted.")

    def _applying(self, resource: TargetResource) -> Diff:
        diff, annotations = Diff(), self.policy.metadata.annotations
        earlier = self._held(self.policy) - {resource.id}
        is_new_move = self.handler.recorded(self.account, self.policy) != resource.id
        moved_at = None if is_new_move else annotations.get(MOVED_AT)
        self._leave(earlier, moved_at, diff)
        if diff.writes and self.handler.must_leave_first(self.account, self.policy, resource):
            return diff
        applying = self.handler.applying(self.account, self.policy, resource)
        diff.writes[:0], diff.failure = applying.writes, applying.failure
        diff.record = {key: applying.record.get(key) for key in self.handler.annotations}
        since = _time(moved_at) or datetime.now(UTC)
        diff.record[MOVED_AT] = since.isoformat(timespec="seconds") if diff.delayed else None
        return diff

    def _withdrawing(self) -> Diff:
        diff, held = Diff(), self._held(self.policy)
        deleted_at = self.policy.metadata.deletion_timestamp
        self._leave(held, deleted_at, diff)
        # A run may have been killed between applying the policy and recording that it had.
        targeted = None
        with suppress(Refusal):
            targeted = self._locate()
        if targeted and targeted.id and targeted.id not in held:
            self._release(targeted, deleted_at, diff)
        return diff

    def _held(self, policy: P) -> set[str]:
        """Return the ids of the resources on which a policy says that it has something to undo."""
        recorded = self.handler.recorded(self.account, policy)
        return inherited(policy.metadata.annotations) | ({recorded} if recorded else set())

    def _leave(self, ids: Collection[str], since: str | None, diff: Diff) -> None:
        for id_ in sorted(ids):
            if resource := resource_by_id(self.account, id_, self.policy.metadata.namespace):
                self._release(resource, since, diff)

    def _release(self, resource: TargetResource, since: str | None, diff: Diff) -> None:
        if resource.route and self.cluster.is_leaving(resource.route):
            return  # All goes with the service, and undoing would leave it open until then.
        # What another account will not even let us read, we cannot have written.
        with tolerating(NOT_FOUND, *[DENIED] * self.account.is_shared(resource.arn)):
            if successors := in_order(self._rivals(resource)):
                self._hand_over(resource, successors[0], diff)
            elif writes := self.handler.undoing(self.account, self.policy, resource):
                self._undo(resource, writes, since, diff)

    def _hand_over(self, resource: TargetResource, successor: P, diff: Diff) -> None:
        """Nothing is undone, so there is no gap."""
        home = self.policy.metadata.namespace
        if successor.metadata.namespace != home and self._keeps_auth(resource, diff):
            return  # A teardown gives no other namespace the right to replace the document.
        diff.writes += self.handler.handing_over(self.account, self.policy, resource, successor)
        if resource.id not in self._held(successor):
            diff.heirs[resource.id] = successor

    def _undo(
        self, resource: TargetResource, writes: list[Write], since: str | None, diff: Diff
    ) -> None:
        if self._keeps_auth(resource, diff):
            return
        now = datetime.now(UTC)
        waited = (now - (_time(since) or now)).total_seconds()
        if self.handler.guards and waited < UNDO_DELAY_SECONDS:
            diff.delayed.append(resource)
        else:
            diff.writes += writes

    def _keeps_auth(self, resource: TargetResource, diff: Diff) -> bool:
        query = self.account.settings, self.cluster, self.policy, resource
        if reason := self.handler.guards and reason_to_keep_auth(*query):
            diff.kept.append(f"The {resource} keeps its auth, because {reason}.")
        return bool(reason)

    def _rivals(self, resource: TargetResource) -> list[P]:
        if not self.handler.exclusive:
            return []
        found = policies_for(self.account.settings, self.cluster, self.handler.model, resource)
        return others(self.policy, found)

    def _locate(self) -> TargetResource:
        """Find the resource that the policy acts on. Raises Refusal if it has no target of ours."""
        target = require_target(self.policy, self.cluster)
        ref, namespace = self.policy.spec.target_ref, self.policy.metadata.namespace
        if ref.kind != GATEWAY:
            route = names.owner_key(ref.kind, namespace, ref.name)
            name = names.asked_name(route, target["metadata"].get("annotations") or {})
            return service_of(self.account, route, name)
        if not targets_our_gateway(self.policy, self.cluster):
            raise Refusal(
                "TargetNotFound",
                f"Gateway {namespace}/{ref.name} is not of a GatewayClass whose controller is "
                f"{names.CONTROLLER_NAME}. Correct its class, or targetRef.",
            )
        return network_named(self.account.inventory, self.account.settings.network_of(ref.name))


def _time(stamp: str | None) -> datetime | None:
    with suppress(ValueError):
        return datetime.fromisoformat(stamp or "").astimezone(UTC)
    return None
