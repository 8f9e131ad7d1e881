"""Decide what a policy targets, and which of several wins. The same for every kind."""

from collections.abc import Iterable, Sequence
from typing import Protocol, TypeVar

from tasks.lattice.model import names
from tasks.lattice.model.aws import TargetRef
from tasks.lattice.model.base import Metadata
from tasks.lattice.model.desired import Refusal

GATEWAY = "Gateway"

_GATEWAY_OR_ROUTE = dict.fromkeys((GATEWAY, "HTTPRoute", "GRPCRoute"), names.GATEWAY_API)
TARGETS = {
    "IAMAuthPolicy": _GATEWAY_OR_ROUTE,
    "AccessLogPolicy": _GATEWAY_OR_ROUTE,
    "VpcAssociationPolicy": {GATEWAY: names.GATEWAY_API},
    "TargetGroupPolicy": {"Service": "v1", names.EXPORT: names.AWS_API},
}
"""For each kind of policy, the kinds that it may target, with their API versions."""


class _Spec(Protocol):
    @property
    def target_ref(self) -> TargetRef: ...


class TargetingPolicy(Protocol):
    """A policy of any kind. Its model's class is named after the kind."""

    @property
    def metadata(self) -> Metadata: ...

    @property
    def spec(self) -> _Spec: ...


_P = TypeVar("_P", bound=TargetingPolicy)


def kind_of(policy: TargetingPolicy) -> str:
    return type(policy).__name__


def label(policy: TargetingPolicy) -> str:
    return f"{kind_of(policy)} {policy.metadata.namespace}/{policy.metadata.name}"


def target_ref_problem(policy: TargetingPolicy) -> str | None:
    """Why the targetRef can never apply, whatever exists."""
    ref, allowed = policy.spec.target_ref, TARGETS[kind_of(policy)]
    if ref.kind not in allowed:
        return f"targetRef.kind is {ref.kind!r}. Use one of {', '.join(allowed)}."
    if ref.group != (group := allowed[ref.kind].rpartition("/")[0]):
        return f"targetRef.group is {ref.group!r}. For a {ref.kind}, use {group!r}."
    if ref.namespace not in (None, policy.metadata.namespace):
        return f"The target is in another namespace. Move the policy to {ref.namespace}."
    return None


def has_target(policy: TargetingPolicy, kind: str, name: str) -> bool:
    return (policy.spec.target_ref.kind, policy.spec.target_ref.name) == (kind, name)


def in_order(policies: Iterable[_P]) -> list[_P]:
    """The policies that can apply, the winner first: the oldest, and then by name."""
    able = (p for p in policies if not p.metadata.deletion_timestamp and not target_ref_problem(p))
    return sorted(
        able, key=lambda p: (p.metadata.creation_timestamp, p.metadata.namespace, p.metadata.name)
    )


def ranked(policies: Iterable[_P], kind: str, name: str) -> list[_P]:
    """Of one namespace's policies, those for one target, the winner first."""
    return in_order(policy for policy in policies if has_target(policy, kind, name))


def others(policy: TargetingPolicy, policies: Iterable[_P]) -> list[_P]:
    return [other for other in policies if other.metadata.uid != policy.metadata.uid]


def require_first(policy: TargetingPolicy, rivals: Sequence[TargetingPolicy]) -> None:
    """Raises Refusal unless the policy wins. An older copy of it among `rivals` is ignored."""
    winner = in_order([policy, *others(policy, rivals)])[0]
    if winner is not policy:
        raise Refusal(
            "Conflicted",
            f"{label(winner)} has the same target and came first. Merge the two, or delete one.",
        )
