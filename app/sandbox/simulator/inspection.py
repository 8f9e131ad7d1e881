"""Show a test what the account holds, and where a request would go."""

from collections.abc import Iterable
from dataclasses import dataclass

from app.sandbox.simulator.account import Account, pick
from app.sandbox.simulator.control import Resolution, ResolvedGroup
from app.sandbox.simulator.operations import networks, targets
from app.sandbox.simulator.resources import (
    Guardable,
    Json,
    Network,
    ServiceAssociation,
    StoredListener,
    StoredResource,
    StoredRule,
    StoredService,
    StoredVpcAssociation,
    Subscription,
    TargetGroup,
)


def state(account: Account) -> Json:
    return {
        "serviceNetworks": [_guardable(n) | networks.describe(n) for n in account.all(Network)],
        "services": [
            _guardable(service) | {"listeners": [_listener(each) for each in service.listeners]}
            for service in account.all(StoredService)
        ],
        "serviceAssociations": _each(account.all(ServiceAssociation)),
        "vpcAssociations": _each(account.all(StoredVpcAssociation)),
        "targetGroups": [
            _tagged(group) | {"targets": _targets(account, group)}
            for group in account.all(TargetGroup)
        ],
        "accessLogSubscriptions": _each(account.all(Subscription)),
        "certificates": [certificate.fields for certificate in account.certificates],
    }


def _tagged(resource: StoredResource) -> Json:
    return resource.fields | {"tags": resource.tags}


def _each(resources: Iterable[StoredResource]) -> list[Json]:
    return [_tagged(resource) for resource in resources]


def _guardable(resource: Guardable) -> Json:
    return _tagged(resource) | {"authPolicy": _policy(resource)}


def _policy(resource: Guardable) -> str | None:
    return resource.policy["policy"] if resource.policy else None


def _listener(listener: StoredListener) -> Json:
    return _tagged(listener) | {"rules": _each(listener.by_priority()[:-1])}


def _targets(account: Account, group: TargetGroup) -> list[Json]:
    return [targets.describe(account, group, target) for target in group.targets]


@dataclass(frozen=True)
class Probe:
    """A request that is described and never sent. Header names are in lower case."""

    service: str
    port: int | None
    method: str
    path: str
    headers: dict[str, str]


def resolve(account: Account, probe: Probe) -> Resolution:
    service = _service(account, probe.service)
    associations = service.associations if service else ()
    joined = [each.network for each in associations if each.status == "ACTIVE"]
    own_auth = service is not None and service.requires_auth
    listener = _listener_on(service, probe.port) if service else None
    rule = next(r for r in listener.by_priority() if _matches(r, probe)) if listener else None
    action = rule.fields["action"] if rule else {}
    return Resolution(
        service=service.name if service else None,
        listener=listener.name if listener else None,
        protocol=listener.fields["protocol"] if listener else None,
        rule=pick(rule.fields, "id", "name", "priority", "isDefault") if rule else None,
        status=action.get("fixedResponse", {}).get("statusCode"),
        targetGroups=[
            _group(account, g) for g in action.get("forward", {}).get("targetGroups", [])
        ],
        reachable=bool(joined and listener),
        networks=[network.name for network in joined],
        guarded=own_auth or (bool(joined) and all(n.requires_auth for n in joined)),
        authPolicy=_policy(service) if service and own_auth else None,
    )


def _service(account: Account, name: str) -> StoredService | None:
    found = account.by_name.get((StoredService, name)) or account.by_id.get(name.rpartition("/")[2])
    if isinstance(found, StoredService):
        return found
    host = name.lower()
    holders = account.by_domain.get(host) or account.by_domain.get(f"*.{host.partition('.')[2]}")
    return holders[0] if holders else None


def _listener_on(service: StoredService, port: int | None) -> StoredListener | None:
    by_port = {listener.fields["port"]: listener for listener in service.listeners}
    return by_port.get(min(by_port, default=None) if port is None else port)


def _matches(rule: StoredRule, probe: Probe) -> bool:
    match = rule.fields.get("match", {}).get("httpMatch", {})
    if match.get("method") not in (None, "", probe.method):
        return False
    if "pathMatch" in match and not _text_matches(match["pathMatch"], probe.path.partition("?")[0]):
        return False
    return all(
        _text_matches(header, probe.headers.get(header["name"].lower()))
        for header in match.get("headerMatches", [])
    )


def _text_matches(condition: Json, text: str | None) -> bool:
    if text is None:
        return False
    ((how, wanted),) = condition["match"].items()
    if not condition["caseSensitive"]:
        text, wanted = text.lower(), wanted.lower()
    outcomes = {
        "exact": text == wanted,
        "prefix": text.startswith(wanted),
        "contains": wanted in text,
    }
    return bool(outcomes[how])


def _group(account: Account, weighted: Json) -> ResolvedGroup:
    group = account.find(TargetGroup, weighted["targetGroupIdentifier"])
    return ResolvedGroup(
        id=group.id,
        name=group.name,
        weight=weighted["weight"],
        tags=group.tags,
        targets=_targets(account, group),
    )
