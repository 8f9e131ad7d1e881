"""AccessLogPolicy: keep one subscription. A resource can have one per type of destination."""

import re

from app.api import Pending
from tasks.lattice.act.policy_handler import AppliedAnnotations, PolicyHandler
from tasks.lattice.act.session import SyncSession
from tasks.lattice.aws.errors import CONFLICT, NOT_FOUND, tolerating
from tasks.lattice.decide.bounds import check_tags, check_text
from tasks.lattice.model import names
from tasks.lattice.model.desired import Json, Refusal
from tasks.lattice.model.policies import AccessLogPolicy, TargetResource

SUBSCRIPTION = names.PREFIX + "accessLogSubscription"
RESOURCE_NAME = names.PREFIX + "accessLogSubscriptionResourceName"
POLICY_TAG = names.PREFIX + "AccessLogPolicy"

_ID = re.compile(r"als-[0-9a-z]{17}\Z")


class AccessLogHandler(PolicyHandler[AccessLogPolicy]):
    model = AccessLogPolicy
    finalizer = names.finalizer("AccessLogPolicy")
    annotations = (SUBSCRIPTION, RESOURCE_NAME)
    exclusive = False

    def check(self, policy: AccessLogPolicy) -> None:
        destination = policy.spec.destination_arn
        check_text("AccessLogDestinationArn", destination, "spec.destinationArn", "Invalid")
        check_text("TagValue", _tag(policy), "The policy's name, as it goes in a tag,", "Invalid")
        ours = len([names.MANAGED_BY, POLICY_TAG])
        check_tags(names.user_tags(policy.metadata.annotations), ours, "a subscription", "Invalid")

    def recorded(self, session: SyncSession, policy: AccessLogPolicy) -> str | None:
        if id_ := _ID.search(policy.metadata.annotations.get(SUBSCRIPTION, "")):
            with tolerating(NOT_FOUND):
                found = session.aws.call(
                    "GetAccessLogSubscription", accessLogSubscriptionIdentifier=id_[0]
                )
                return str(found["resourceId"])
        return None

    def apply(
        self, session: SyncSession, policy: AccessLogPolicy, resource: TargetResource
    ) -> AppliedAnnotations:
        destination = policy.spec.destination_arn
        subscriptions = _subscriptions(session, resource)
        tags = names.user_tags(policy.metadata.annotations)
        marks = session.tags_for({}) | {POLICY_TAG: _tag(policy)}
        found = next((s for s in subscriptions if _same_type(s, destination)), None)
        if found is None:
            found = _create(session, resource, destination, tags | marks)
        elif not _is_ours(session, policy, resource, found):
            holder = session.tags_of(found["arn"]).get(POLICY_TAG)
            raise Refusal(
                "Conflicted",
                f"The {resource} already logs to {found['destinationArn']}"
                f"{f' for AccessLogPolicy {holder}' if holder else ''}, and Lattice allows one "
                "destination of each type. Remove that one, or choose another type.",
            )
        else:
            _update(session, found, destination)
            session.add_tags(found["arn"], _label(found), marks)
            session.set_user_tags(found["arn"], _label(found), tags)
        # Only now, so that no log is lost when the type of destination changes.
        for other in subscriptions:
            if other is not found and _is_ours(session, policy, resource, other):
                _delete(session, other)
        return {SUBSCRIPTION: found["arn"], RESOURCE_NAME: resource.name}

    def undo(self, session: SyncSession, policy: AccessLogPolicy, resource: TargetResource) -> None:
        for found in _subscriptions(session, resource):
            if _is_ours(session, policy, resource, found):
                _delete(session, found)


def _tag(policy: AccessLogPolicy) -> str:
    return f"{policy.metadata.namespace}/{policy.metadata.name}"


def _label(subscription: Json) -> str:
    return f"access logs to {subscription['destinationArn']}"


def _subscriptions(session: SyncSession, resource: TargetResource) -> list[Json]:
    found = session.aws.items("ListAccessLogSubscriptions", resourceIdentifier=resource.id)
    return [item for item in found if item.get("serviceNetworkLogType") != "RESOURCE"]


def _same_type(subscription: Json, destination: str) -> bool:
    return bool(subscription["destinationArn"].split(":")[2] == destination.split(":")[2])


def _is_ours(
    session: SyncSession, policy: AccessLogPolicy, resource: TargetResource, subscription: Json
) -> bool:
    """Whether this policy made the subscription.

    Clusters share a network, so there the ManagedBy tag must match too. On our own service, a
    subscription that its previous cluster left is ours.
    """
    tags = session.tags_of(subscription["arn"])
    is_local = tags.get(names.MANAGED_BY) in (None, session.aws.managed_by)
    return tags.get(POLICY_TAG) == _tag(policy) and (is_local or resource.route is not None)


def _create(
    session: SyncSession, resource: TargetResource, destination: str, tags: dict[str, str]
) -> Json:
    with tolerating(CONFLICT):
        return session.write(
            "CreateAccessLogSubscription",
            _label({"destinationArn": destination}),
            resourceIdentifier=resource.id,
            destinationArn=destination,
            tags=tags,
        )
    raise Pending(f"Someone else is changing the {resource}.")


def _update(session: SyncSession, subscription: Json, destination: str) -> None:
    # A log group's ARN is written with or without this ending.
    if subscription["destinationArn"].removesuffix(":*") != destination.removesuffix(":*"):
        session.write(
            "UpdateAccessLogSubscription",
            _label({"destinationArn": destination}),
            accessLogSubscriptionIdentifier=subscription["id"],
            destinationArn=destination,
        )


def _delete(session: SyncSession, subscription: Json) -> None:
    with tolerating(NOT_FOUND):
        session.write(
            "DeleteAccessLogSubscription",
            _label(subscription),
            accessLogSubscriptionIdentifier=subscription["id"],
        )
