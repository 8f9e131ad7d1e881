"""Listener rules."""

from collections import Counter

from app.sandbox.simulator.account import Account, pick
from app.sandbox.simulator.actions import check_group_quota, checked_action, relink
from app.sandbox.simulator.errors import ApiError, invalid, not_found
from app.sandbox.simulator.operations.listeners import find_listener
from app.sandbox.simulator.resources import Json, StoredListener, StoredRule


def create_rule(account: Account, params: Json) -> Json:
    listener = find_listener(account, params)
    if listener.fields["protocol"] == "TLS_PASSTHROUGH":
        raise invalid("A TLS_PASSTHROUGH listener has only its default rule")
    fields = {"name": params["name"], "isDefault": False}
    rule = StoredRule(fields | _checked_changes(account, listener, params), listener)
    for unique in ("name", "priority"):
        _check_unique(rule, unique, params[unique])
    # The default rule, which is free, stands in for the new one in this count.
    account.check_quota(StoredRule, "rules_per_listener", len(listener.rules))
    check_group_quota(account, listener.service, {rule: rule.fields["action"]})
    account.add(rule, params)
    listener.rules.add(rule)
    relink(account, listener.service)
    return rule.fields


def get_rule(account: Account, params: Json) -> Json:
    return _rule(account, find_listener(account, params), params).fields


def list_rules(account: Account, params: Json) -> Json:
    return account.listing(params, find_listener(account, params).rules)


def update_rule(account: Account, params: Json) -> Json:
    listener = find_listener(account, params)
    rule, changes = _plan_update(account, listener, params, {})
    _check_unique(rule, "priority", changes.get("priority"))
    rule.update(changes)
    relink(account, listener.service)
    return rule.fields


def batch_update_rule(account: Account, params: Json) -> Json:
    """Apply the sound updates together, so that rules can swap priorities."""
    listener = find_listener(account, params)
    planned: dict[StoredRule, Json] = {}
    failures = []
    for update in params["rules"]:
        try:
            rule, changes = _plan_update(account, listener, update, planned)
        except ApiError as error:
            failures.append(_failure(update["ruleIdentifier"], error))
        else:
            planned[rule] = changes
    # A refused rule keeps its old priority, which may in turn block another.
    while clashing := _clashing(listener, planned):
        for rule in clashing:
            problem = f"cannot take the priority {planned.pop(rule)['priority']}, which is in use"
            failures.append(_failure(rule.id, rule.conflict(problem)))
    for rule, changes in planned.items():
        rule.update(changes)
    relink(account, listener.service)
    return {"successful": [rule.fields for rule in planned], "unsuccessful": failures}


def delete_rule(account: Account, params: Json) -> Json:
    listener = find_listener(account, params)
    rule = _rule(account, listener, params)
    if rule.fields["isDefault"]:
        raise invalid("The default rule cannot be deleted")
    account.remove(rule)
    listener.rules.discard(rule)
    relink(account, listener.service)
    return {}


def _rule(account: Account, listener: StoredListener, params: Json) -> StoredRule:
    rule = account.find(StoredRule, params["ruleIdentifier"])
    if rule.listener is not listener:
        raise not_found(StoredRule.kind, rule.id)
    return rule


def _plan_update(
    account: Account, listener: StoredListener, params: Json, planned: dict[StoredRule, Json]
) -> tuple[StoredRule, Json]:
    rule = _rule(account, listener, params)
    if rule.fields["isDefault"]:
        raise invalid("The default rule changes only through UpdateListener")
    if rule in planned:
        raise invalid(f"The batch names {rule.id} twice")
    changes = _checked_changes(account, listener, params)
    if "action" in changes:
        together = planned | {rule: changes}
        actions = {each: new["action"] for each, new in together.items() if "action" in new}
        check_group_quota(account, listener.service, actions)
    return rule, changes


def _checked_changes(account: Account, listener: StoredListener, params: Json) -> Json:
    listener.service.require_active()
    changes = pick(params, "priority")
    if "match" in params:
        changes["match"] = {"httpMatch": _with_defaults(params["match"]["httpMatch"])}
    if "action" in params:
        changes["action"] = checked_action(account, listener, params["action"])
    return changes


def _with_defaults(match: Json) -> Json:
    # Lattice answers with an empty headerMatches, though it refuses one as input.
    headers = [{"caseSensitive": False} | header for header in match.get("headerMatches", [])]
    stored = match | {"headerMatches": headers}
    if "pathMatch" in match:
        stored["pathMatch"] = {"caseSensitive": True} | match["pathMatch"]
    return stored


def _check_unique(rule: StoredRule, field: str, value: object) -> None:
    for other in rule.listener.rules:
        if other is not rule and other.fields[field] == value:
            raise other.conflict(f"already has the {field} {value}")


def _clashing(listener: StoredListener, planned: dict[StoredRule, Json]) -> list[StoredRule]:
    """The rules that would move to a priority which another would hold too."""
    final = {rule: (rule.fields | planned.get(rule, {}))["priority"] for rule in listener.rules}
    holders = Counter(final.values())
    moving = [rule for rule in planned if final[rule] != rule.fields["priority"]]
    return [rule for rule in moving if holders[final[rule]] > 1]


def _failure(identifier: str, error: ApiError) -> Json:
    return {
        "ruleIdentifier": identifier,
        "failureCode": error.code,
        "failureMessage": error.message,
    }
