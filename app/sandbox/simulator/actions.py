"""Check what a rule does, and track which service each target group serves."""

from collections.abc import Iterable, Mapping
from functools import partial

from app.sandbox.simulator.account import Account
from app.sandbox.simulator.errors import invalid
from app.sandbox.simulator.resources import (
    Json,
    StoredListener,
    StoredRule,
    StoredService,
    TargetGroup,
)

_DEFAULT_WEIGHT = 100


def checked_action(account: Account, listener: StoredListener, action: Json) -> Json:
    """Return the action as Lattice stores it: groups by id, each with a weight."""
    if "fixedResponse" in action:
        if listener.fields["protocol"] == "TLS_PASSTHROUGH":
            raise invalid("A TLS_PASSTHROUGH listener must forward")
        if action["fixedResponse"]["statusCode"] not in (404, 500):
            raise invalid("A fixed response must have status code 404 or 500")
        return action
    weighted: dict[str, Json] = {}
    for entry in action["forward"]["targetGroups"]:
        group = account.find(TargetGroup, entry["targetGroupIdentifier"])
        if group.id in weighted:
            raise invalid(f"The action names {group.id} twice")
        _check_group(listener, group)
        weight = entry.get("weight", _DEFAULT_WEIGHT)
        weighted[group.id] = {"targetGroupIdentifier": group.id, "weight": weight}
    return {"forward": {"targetGroups": list(weighted.values())}}


def _check_group(listener: StoredListener, group: TargetGroup) -> None:
    group.require_active()
    if group.service not in (None, listener.service):
        raise group.conflict("is in use by another service")
    protocol, config = listener.fields["protocol"], group.fields["config"]
    if (protocol == "TLS_PASSTHROUGH") != (config.get("protocol") == "TCP"):
        raise invalid(
            f"A {protocol} listener cannot forward to {group.id}: "
            "TCP target groups and TLS_PASSTHROUGH listeners only go with each other"
        )
    if (version := config.get("protocolVersion")) in ("HTTP2", "GRPC") and protocol != "HTTPS":
        raise invalid(f"The {version} target group {group.id} needs an HTTPS listener")


def check_group_quota(
    account: Account, service: StoredService, changes: Mapping[StoredRule, Json]
) -> None:
    """Refuse to give rules, old or new, actions that take the service over its quota."""
    wanted = _group_ids({**_actions(service), **changes}.values())
    account.check_quota(TargetGroup, "target_groups_per_service", len(wanted))


def relink(account: Account, service: StoredService, release_seconds: float = 0) -> None:
    """Mark the groups that the service's rules now use, and free those that they do not."""
    before = service.groups
    ids = _group_ids(_actions(service).values())
    service.groups = {account.find(TargetGroup, identifier) for identifier in ids}
    for group in service.groups - before:
        group.service = service
        group.fields["serviceArns"] = [service.arn]
        group.checked_at = account.now + account.config.healthy_seconds
    for group in before - service.groups:
        account.after(release_seconds, partial(_release, service, group))


def _release(service: StoredService, group: TargetGroup) -> None:
    # A new listener may have taken the group up again during the wait.
    if group.service is service and group not in service.groups:
        group.service = None
        group.fields["serviceArns"] = []


def _actions(service: StoredService) -> dict[StoredRule, Json]:
    return {
        rule: rule.fields["action"] for listener in service.listeners for rule in listener.rules
    }


def _group_ids(actions: Iterable[Json]) -> set[str]:
    return {
        entry["targetGroupIdentifier"]
        for action in actions
        if "forward" in action
        for entry in action["forward"]["targetGroups"]
    }
