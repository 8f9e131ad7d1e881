"""Listeners. A listener's default action is also its last rule."""

from app.sandbox.simulator.account import Account, pick
from app.sandbox.simulator.actions import check_group_quota, checked_action, relink
from app.sandbox.simulator.errors import invalid, not_found
from app.sandbox.simulator.resources import Json, StoredListener, StoredRule, StoredService

_DEFAULT_RULE = {"name": "default", "isDefault": True, "priority": 99999}


def find_listener(account: Account, params: Json) -> StoredListener:
    service = account.find(StoredService, params["serviceIdentifier"])
    listener = account.find(StoredListener, params["listenerIdentifier"])
    if listener.service is not service:
        raise not_found(StoredListener.kind, listener.id)
    return listener


def remove_listener(account: Account, listener: StoredListener) -> None:
    for rule in listener.rules:
        account.remove(rule)
    account.remove(listener)
    listener.service.listeners.discard(listener)
    relink(account, listener.service, account.config.release_seconds)


def create_listener(account: Account, params: Json) -> Json:
    service = account.find(StoredService, params["serviceIdentifier"])
    service.require_active()
    fields = {"port": 80 if params["protocol"] == "HTTP" else 443}
    references = {"serviceId": service.id, "serviceArn": service.arn}
    listener = StoredListener(
        fields | references | pick(params, "name", "protocol", "port"), service
    )
    _check_place(account, listener)
    action = checked_action(account, listener, params["defaultAction"])
    listener.fields["defaultAction"] = action
    default = StoredRule(_DEFAULT_RULE | {"action": action}, listener)
    check_group_quota(account, service, {default: action})
    account.add(listener, params)
    account.add(default, {})
    listener.rules.add(default)
    service.listeners.add(listener)
    relink(account, service)
    return listener.fields


def _check_place(account: Account, listener: StoredListener) -> None:
    service = listener.service
    passthrough = listener.fields["protocol"] == "TLS_PASSTHROUGH"
    if passthrough and "customDomainName" not in service.fields:
        raise invalid("A TLS_PASSTHROUGH listener needs a service with a custom domain name")
    for other in service.listeners:
        for unique in ("name", "port"):
            if other.fields[unique] == listener.fields[unique]:
                raise other.conflict(f"already has the {unique} {other.fields[unique]}")
    account.check_quota(StoredListener, "listeners_per_service", len(service.listeners) + 1)


def get_listener(account: Account, params: Json) -> Json:
    return find_listener(account, params).fields


def list_listeners(account: Account, params: Json) -> Json:
    return account.listing(
        params, account.find(StoredService, params["serviceIdentifier"]).listeners
    )


def update_listener(account: Account, params: Json) -> Json:
    listener = find_listener(account, params)
    listener.service.require_active()
    action = checked_action(account, listener, params["defaultAction"])
    default = listener.by_priority()[-1]
    check_group_quota(account, listener.service, {default: action})
    default.update({"action": action})
    listener.update({"defaultAction": action})
    relink(account, listener.service)
    return listener.fields


def delete_listener(account: Account, params: Json) -> Json:
    remove_listener(account, find_listener(account, params))
    return {}
