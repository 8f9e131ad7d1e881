"""Target groups and their health check settings."""

from collections.abc import Iterator

from app.sandbox.simulator.account import Account, pick
from app.sandbox.simulator.errors import invalid
from app.sandbox.simulator.resources import Json, TargetGroup

_HEALTH_DEFAULTS = {
    "protocol": "HTTP",
    "protocolVersion": "HTTP1",
    "path": "/",
    "healthCheckIntervalSeconds": 30,
    "healthCheckTimeoutSeconds": 5,
    "healthyThresholdCount": 5,
    "unhealthyThresholdCount": 2,
    "matcher": {"httpCode": "200"},
}
# The model lets these go down to 0, which means the default; its prose gives the real floors.
_HEALTH_FLOORS = {
    "healthCheckIntervalSeconds": 5,
    "healthyThresholdCount": 2,
    "unhealthyThresholdCount": 2,
}


def find_group(account: Account, params: Json) -> TargetGroup:
    return account.find(TargetGroup, params["targetGroupIdentifier"])


def create_target_group(account: Account, params: Json) -> Json:
    config = _checked_config(params["type"], params.get("config", {}))
    group = TargetGroup(pick(params, "name", "type") | {"config": config, "serviceArns": []})
    account.add_named(group, params, "target_groups")
    account.begin_creation(group)
    return group.fields


def get_target_group(account: Account, params: Json) -> Json:
    return find_group(account, params).fields


def list_target_groups(account: Account, params: Json) -> Json:
    vpc, kind = params.get("vpcIdentifier"), params.get("targetGroupType")

    def after(serial: int) -> Iterator[TargetGroup]:
        for group in account.all(TargetGroup).after(serial):
            in_vpc = vpc in (None, group.fields["config"].get("vpcIdentifier"))
            if in_vpc and kind in (None, group.fields["type"]):
                yield group

    return account.page(params, after, lambda group: group.fields | group.fields["config"])


def update_target_group(account: Account, params: Json) -> Json:
    group = find_group(account, params)
    group.require_active()
    config = group.fields["config"]
    if "healthCheck" not in config:
        raise invalid(f"A target group of type {group.fields['type']} has no health check")
    check = _checked_health(config["healthCheck"] | params["healthCheck"])
    group.update({"config": config | {"healthCheck": check}})
    return group.fields


def delete_target_group(account: Account, params: Json) -> Json:
    group = find_group(account, params)
    group.refuse_while("CREATE_IN_PROGRESS")
    if group.service is not None:
        raise group.conflict(f"is in use by {group.service.id}")
    if group.targets:
        raise group.conflict("has targets that are registered or still draining")
    return account.begin_deletion(group)


def _checked_config(kind: str, config: Json) -> Json:
    if kind == "LAMBDA":
        if extra := config.keys() - {"lambdaEventStructureVersion"}:
            raise invalid(f"config.{min(extra)} is not supported for type LAMBDA")
        return {"lambdaEventStructureVersion": "V1"} | config
    for required in ("protocol", "vpcIdentifier"):
        if required not in config:
            raise invalid(f"config.{required} is required for type {kind}")
    stored: Json = {"port": 80 if config["protocol"] == "HTTP" else 443} | config
    if config["protocol"] != "TCP":
        stored.setdefault("protocolVersion", "HTTP1")
    elif "protocolVersion" in config:
        raise invalid("config.protocolVersion is not supported for protocol TCP")
    if kind == "IP":
        stored.setdefault("ipAddressType", "IPV4")
    elif "ipAddressType" in config:
        raise invalid(f"config.ipAddressType is not supported for type {kind}")
    if kind != "ALB":
        enabled = {"enabled": stored.get("protocolVersion") == "HTTP1"}
        stored["healthCheck"] = _checked_health(enabled | config.get("healthCheck", {}))
    elif "healthCheck" in config:
        raise invalid("config.healthCheck is not supported for type ALB")
    return stored


def _checked_health(check: Json) -> Json:
    chosen = {
        name: value for name, value in check.items() if value not in (0, "", {"httpCode": ""})
    }
    stored: Json = _HEALTH_DEFAULTS | chosen | {"enabled": check["enabled"]}
    if stored["protocol"] == "TCP":
        for only_for_http in ("path", "matcher", "protocolVersion"):
            stored.pop(only_for_http, None)
    for name, floor in _HEALTH_FLOORS.items():
        if stored[name] < floor:
            raise invalid(f"healthCheck.{name} must be at least {floor}, or 0 for the default")
    return stored
