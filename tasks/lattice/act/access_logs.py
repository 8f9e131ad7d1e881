"""AccessLogPolicy: keep one subscription. A resource can have one per type of destination."""

import re

from tasks.lattice.act.account import Account
from tasks.lattice.act.policy_handler import Applying, PolicyHandler
from tasks.lattice.aws.errors import NOT_FOUND, tolerating
from tasks.lattice.decide.bounds import check_tags, check_text
from tasks.lattice.model import names
from tasks.lattice.model.annotations import checked_tags
from tasks.lattice.model.desired import Json, Refusal
from tasks.lattice.model.policies import AccessLogPolicy, TargetResource
from tasks.lattice.model.writes import Write, retagging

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
        tags = checked_tags(policy.metadata.annotations, "Invalid")
        check_tags(tags, len([names.MANAGED_BY, POLICY_TAG]), "a subscription", "Invalid")

    def recorded(self, account: Account, policy: AccessLogPolicy) -> str | None:
        if id_ := _ID.search(policy.metadata.annotations.get(SUBSCRIPTION, "")):
            with tolerating(NOT_FOUND):
                found = account.get(
                    "GetAccessLogSubscription", accessLogSubscriptionIdentifier=id_[0]
                )
                return str(found["resourceId"])
        return None

    def applying(
        self, account: Account, policy: AccessLogPolicy, resource: TargetResource
    ) -> Applying:
        destination, what = policy.spec.destination_arn, _label(policy.spec.destination_arn)
        marks = account.managed_by_tag | {POLICY_TAG: _tag(policy)}
        tags = names.user_tags(policy.metadata.annotations) | marks
        subscriptions = _subscriptions(account, resource)
        ours = [each for each in subscriptions if _is_ours(account, policy, resource, each)]
        found = next((each for each in subscriptions if _same_type(each, destination)), None)
        # These go last, so that no log is lost when the type of destination changes.
        stale = [_deleting(other) for other in ours if other is not found]
        if found is None:
            params = {
                "resourceIdentifier": resource.id,
                "destinationArn": destination,
                "tags": tags,
            }
            return Applying([Write("CreateAccessLogSubscription", what, params), *stale])
        if found not in ours:
            holder = account.tags(found["arn"]).get(POLICY_TAG)
            raise Refusal(
                "Conflicted",
                f"The {resource} already logs to {found['destinationArn']}"
                f"{f' for AccessLogPolicy {holder}' if holder else ''}, and Lattice allows one "
                "destination of each type. Remove that one, or choose another type.",
            )
        writes = _updating(found, destination)
        writes += retagging(found["arn"], what, account.tags(found["arn"]), tags)
        return Applying(writes + stale, {SUBSCRIPTION: found["arn"], RESOURCE_NAME: resource.name})

    def undoing(
        self, account: Account, policy: AccessLogPolicy, resource: TargetResource
    ) -> list[Write]:
        found = _subscriptions(account, resource)
        return [_deleting(each) for each in found if _is_ours(account, policy, resource, each)]


def _tag(policy: AccessLogPolicy) -> str:
    return f"{policy.metadata.namespace}/{policy.metadata.name}"


def _label(destination: str) -> str:
    return f"access logs to {destination}"


def _subscriptions(account: Account, resource: TargetResource) -> list[Json]:
    found = account.items("ListAccessLogSubscriptions", resourceIdentifier=resource.id)
    return [item for item in found if item.get("serviceNetworkLogType") != "RESOURCE"]


def _same_type(subscription: Json, destination: str) -> bool:
    return bool(subscription["destinationArn"].split(":")[2] == destination.split(":")[2])


def _is_ours(
    account: Account, policy: AccessLogPolicy, resource: TargetResource, subscription: Json
) -> bool:
    """Whether this policy made the subscription.

    Clusters share a network, so there the ManagedBy tag must match too. On our own service, a
    subscription that its previous cluster left is ours.
    """
    tags = account.tags(subscription["arn"])
    is_local = tags.get(names.MANAGED_BY) in (None, account.aws.managed_by)
    return tags.get(POLICY_TAG) == _tag(policy) and (is_local or resource.route is not None)


def _updating(subscription: Json, destination: str) -> list[Write]:
    # A log group's ARN is written with or without this ending.
    if subscription["destinationArn"].removesuffix(":*") == destination.removesuffix(":*"):
        return []
    params = {"accessLogSubscriptionIdentifier": subscription["id"], "destinationArn": destination}
    return [Write("UpdateAccessLogSubscription", _label(destination), params)]


def _deleting(subscription: Json) -> Write:
    params = {"accessLogSubscriptionIdentifier": subscription["id"]}
    return Write("DeleteAccessLogSubscription", _label(subscription["destinationArn"]), params)
