"""Invariants 13 and 15 to 17: what users would suffer, whatever mechanism failed. No I/O."""

from collections import defaultdict

from tests.chaos.history import BY_HAND, HEALTHY, PROBING, REPLACED_AT_ONCE, describe, ids, inside

_REFUSALS = ("listener typo", "label removed")
_REVOCATIONS = ("DeleteServiceNetworkServiceAssociation", "DeleteListener")


def only_an_order_deletes_a_service(history):
    """Nothing is approved under churn, so each deletion needs that of its route."""
    lives, made = history.services, defaultdict(set)
    for call in history.writes:
        name = call["service"]
        if name not in lives or call["time"] >= lives[name].ordered_at:
            continue
        if call["operation"] == "DeleteService":
            yield f"{describe(call)} deleted {name}, which nobody had ordered."
        elif call["operation"] == "CreateService":
            made[name].update(ids(call, "svc-"))
    for name in (name for name, found in made.items() if len(found) > 1):
        yield f"{name} was made again, so its domain changed."


def only_an_order_destroys_a_resource(history):
    for apply in (apply for apply in history.applies if apply.verb == "destroyed"):
        life = history.lives[apply.key]
        if apply.start < min(life.ordered_at, life.outdated_at.get(apply.value, life.ordered_at)):
            yield f"{apply.value} of {apply.key} was destroyed at {apply.start:.3f}, unasked."


def no_resource_is_made_twice(history):
    last = {}
    for apply in history.applies:
        if apply.verb == "made" and last.get((apply.key, apply.value), BY_HAND) != BY_HAND:
            yield f"{apply.value} of {apply.key} was made again at {apply.start:.3f}."
        last[apply.key, apply.value] = apply.verb


def a_served_request_keeps_a_healthy_target(history):
    calls, last = {call["seq"]: call for call in history.writes}, {}
    for answer in history.answers:
        before = last.get(answer.service)
        last[answer.service] = answer
        if not before or before.state != HEALTHY or answer.state == HEALTHY:
            continue
        call = calls.get(answer.cause)
        is_ordered = answer.at >= history.services[answer.service].ordered_at
        if not is_ordered and not (call and _was_unavoidable(history, call, answer)):
            cause = describe(call) if call else f"{answer.at:.3f}"
            yield f"A request to {answer.service} was {answer.state} after {cause}."


def _was_unavoidable(history, call, answer):
    lease = history.leases.get(call["run"])
    if lease and history.was_frozen(lease) and not inside(call, lease):
        return True  # Nothing is fenced. Invariant 5 allows one such write, and needs a rerun.
    if call["operation"] == "DeregisterTargets":
        owners = (history.groups.get(group) or ("", "") for group in ids(call, "tg-"))
        return answer.state == PROBING and all(b == REPLACED_AT_ONCE for _, b in owners)
    return call["operation"] in _REVOCATIONS and any(
        fault.name in _REFUSALS and lease and fault.start <= answer.at and lease.start <= fault.end
        for fault in history.faults
    )


def a_refused_client_never_gets_in(history):
    for answer in history.answers:
        if answer.is_open and history.services[answer.service].guarded:
            yield f"{answer.service} served without auth at {answer.at:.3f}."


def tenants_are_confined(history):
    for key in {apply.key for apply in history.applies if apply.read_the_marker}:
        yield f"A run of {key} read a file outside its folder."
