"""Put a desired service in the terms of what Lattice holds, so that the two can be compared."""

from collections.abc import Mapping

from tasks.lattice.decide.bounds import TAGS_PER_RESOURCE
from tasks.lattice.decide.rules import MAX_WEIGHT
from tasks.lattice.model import names
from tasks.lattice.model.actual import NO_MATCH, Action, Listener, Rule, ServiceGoal, Tags, forward
from tasks.lattice.model.desired import Backend, DesiredService, Json, Shares

_DEFAULT_TIMEOUTS = {"idleTimeoutSeconds": 60, "maxRequestDurationSeconds": 900}


def service_goal(wanted: DesiredService, keys: Mapping[Backend, str], tags: Tags) -> ServiceGoal:
    """`keys` gives each backend's group, and `tags` are those that the service has now."""

    def action(shares: Shares) -> Action:
        weights: dict[str, int] = {}
        for backend, weight in shares:
            weights[keys[backend]] = min(weights.get(keys[backend], 0) + weight, MAX_WEIGHT)
        return forward(weights)

    default = action(wanted.passthrough) if wanted.passthrough else NO_MATCH
    rules = tuple(Rule(rule.priority, rule.match, action(rule.backends)) for rule in wanted.rules)
    ours, stale = names.route_tags(wanted.owner), [names.KEPT]
    # A tag lists the timeouts that we have set, so that removing one restores Lattice's default.
    seconds = wanted.idle_seconds, wanted.max_request_seconds
    timeouts = {key: value for key, value in zip(_DEFAULT_TIMEOUTS, seconds, strict=True) if value}
    touched = sorted({*tags.get(names.TIMEOUTS, "").split(), *timeouts} & _DEFAULT_TIMEOUTS.keys())
    if not timeouts:
        stale.append(names.TIMEOUTS)
    elif has_room(wanted.tags, tags, names.TIMEOUTS):
        ours[names.TIMEOUTS] = " ".join(touched)
    attributes: Json = {key: _DEFAULT_TIMEOUTS[key] for key in touched} | timeouts
    if wanted.certificate_arn:
        attributes["certificateArn"] = wanted.certificate_arn
    listeners = tuple(Listener(port, default, rules) for port in wanted.ports)
    domain = wanted.custom_domain
    return ServiceGoal(wanted.name, listeners, wanted.networks, domain, attributes, ours, stale)


def has_room(user_tags: Tags, tags: Tags, key: str) -> bool:
    """Whether a service that has `tags` can have this one of ours, beside those that it needs."""
    needed = {names.MANAGED_BY, names.ROUTE_NAME, names.ROUTE_NAMESPACE, names.ROUTE_TYPE}
    return len({*user_tags, *tags, *needed, key}) <= TAGS_PER_RESOURCE
