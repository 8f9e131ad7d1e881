"""Auth policies and access log subscriptions, which attach to a service or a network."""

import json

from app.sandbox.simulator.account import Account, pick
from app.sandbox.simulator.errors import invalid, not_found
from app.sandbox.simulator.resources import Guardable, Json, Network, Subscription, timestamp

_DESTINATION_TYPES = ("s3", "logs", "firehose")


def put_auth_policy(account: Account, params: Json) -> Json:
    resource = _resource(account, params)
    resource.require_active()
    text = params["policy"]
    account.check_quota(type(resource), "auth_policy_bytes", len(text.encode(errors="replace")))
    try:
        document = json.loads(text)
    except ValueError as error:
        raise invalid(f"The policy is not JSON: {error}") from None
    if not isinstance(document, dict):
        raise invalid("The policy must be a JSON object")
    now = timestamp()
    earlier = resource.policy or {"createdAt": now}
    resource.policy = earlier | {"policy": text, "lastUpdatedAt": now}
    return get_auth_policy(account, params)


def get_auth_policy(account: Account, params: Json) -> Json:
    resource = _resource(account, params)
    if resource.policy is None:
        raise not_found("AUTH_POLICY", resource.id)
    return resource.policy | {"state": "Active" if resource.requires_auth else "Inactive"}


def delete_auth_policy(account: Account, params: Json) -> Json:
    resource = _resource(account, params)
    if resource.policy is None:
        raise not_found("AUTH_POLICY", resource.id)
    resource.policy = None
    return {}


def create_access_log_subscription(account: Account, params: Json) -> Json:
    source = _resource(account, params)
    source.require_active()
    fields = {"resourceId": source.id, "resourceArn": source.arn} | pick(params, "destinationArn")
    if isinstance(source, Network):
        fields["serviceNetworkLogType"] = params.get("serviceNetworkLogType", "SERVICE")
    slot = _slot(fields)
    for other in source.subscriptions:
        if _slot(other.fields) == slot:
            raise other.conflict(f"already sends the logs of {source.id} to {slot[0]}")
    subscription = Subscription(fields, source)
    account.add(subscription, params)
    source.subscriptions.add(subscription)
    return subscription.fields


def get_access_log_subscription(account: Account, params: Json) -> Json:
    return _subscription(account, params).fields


def list_access_log_subscriptions(account: Account, params: Json) -> Json:
    return account.listing(params, _resource(account, params).subscriptions)


def update_access_log_subscription(account: Account, params: Json) -> Json:
    subscription = _subscription(account, params)
    changes = pick(params, "destinationArn")
    if _slot(subscription.fields | changes) != _slot(subscription.fields):
        raise subscription.conflict("cannot change its type of destination")
    subscription.update(changes)
    return subscription.fields


def delete_access_log_subscription(account: Account, params: Json) -> Json:
    subscription = _subscription(account, params)
    subscription.source.subscriptions.discard(subscription)
    account.remove(subscription)
    return {}


def _resource(account: Account, params: Json) -> Guardable:
    return account.find(Guardable, params["resourceIdentifier"])


def _subscription(account: Account, params: Json) -> Subscription:
    return account.find(Subscription, params["accessLogSubscriptionIdentifier"])


def _slot(fields: Json) -> tuple[str, str | None]:
    """What no two subscriptions of one resource may share."""
    destination_type = fields["destinationArn"].split(":")[2]
    if destination_type not in _DESTINATION_TYPES:
        raise invalid("destinationArn must name an S3 bucket, a log group or a Firehose stream")
    return destination_type, fields.get("serviceNetworkLogType")
