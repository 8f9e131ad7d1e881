"""Targets and their health. No address is ever contacted: the configuration decides."""

from collections.abc import Iterator
from functools import partial
from ipaddress import ip_address, ip_network

from app.sandbox.simulator.account import Account
from app.sandbox.simulator.operations.target_groups import find_group
from app.sandbox.simulator.resources import Json, StoredTarget, TargetGroup

Address = tuple[str, int | None]

# Every simulated VPC has these ranges.
_VPC_RANGES = [ip_network(block) for block in ("10.0.0.0/8", "fd00::/8", "2001:db8::/32")]
_REASONS = {
    "DRAINING": "DeregistrationInProgress",
    "UNUSED": "ServiceNotInUse",
    "UNAVAILABLE": "HealthCheckDisabled",
    "INITIAL": "InitialHealthChecking",
    "UNHEALTHY": "ConnectionTimeout",
    "HEALTHY": None,
}


def describe(account: Account, group: TargetGroup, target: StoredTarget) -> Json:
    return {"id": target.id, "port": target.port, "status": _health(account, group, target)}


def _health(account: Account, group: TargetGroup, target: StoredTarget) -> str:
    if target.draining:
        return "DRAINING"
    if group.service is None:
        return "UNUSED"
    if not group.fields["config"].get("healthCheck", {}).get("enabled"):
        return "UNAVAILABLE"
    if account.now < max(target.checked_at, group.checked_at):
        return "INITIAL"
    return "UNHEALTHY" if target.id in account.config.unhealthy_targets else "HEALTHY"


def register_targets(account: Account, params: Json) -> Json:
    group = find_group(account, params)
    group.require_active()
    addresses, reply = _sort_out(group, params["targets"])
    known = group.by_address
    new = [address for address in addresses if address not in known or known[address].draining]
    if new:
        serving = sum(not target.draining for target in known.values())
        account.check_quota(TargetGroup, "targets_per_target_group", serving + len(new))
    for address in new:
        if address in known:
            _forget(group, known[address])
        known[address] = StoredTarget(*address, account.now + account.config.healthy_seconds)
        group.targets.add(known[address])
    return reply


def deregister_targets(account: Account, params: Json) -> Json:
    group = find_group(account, params)
    group.require_active()
    addresses, reply = _sort_out(group, params["targets"])
    for address in addresses:
        target = group.by_address.get(address)
        if target and not target.draining:
            target.draining = True
            account.after(account.config.drain_seconds, partial(_forget, group, target))
    return reply


def list_targets(account: Account, params: Json) -> Json:
    group = find_group(account, params)
    wanted = {_address(group, target) for target in params.get("targets", [])}

    def after(serial: int) -> Iterator[StoredTarget]:
        return (t for t in group.targets.after(serial) if not wanted or (t.id, t.port) in wanted)

    def summary(target: StoredTarget) -> Json:
        fields = describe(account, group, target)
        return fields | {"reasonCode": _REASONS[fields["status"]]}

    return account.page(params, after, summary)


def _forget(group: TargetGroup, target: StoredTarget) -> None:
    # The address may have been registered again while this target drained.
    if group.by_address.get((target.id, target.port)) is target:
        del group.by_address[target.id, target.port]
        group.targets.discard(target)


def _address(group: TargetGroup, target: Json) -> Address:
    return target["id"], target.get("port", group.fields["config"].get("port"))


def _sort_out(group: TargetGroup, targets: list[Json]) -> tuple[list[Address], Json]:
    """Return the addresses that suit the group, and the reply that reports on all of them."""
    addresses = []
    reply: Json = {"successful": [], "unsuccessful": []}
    family = group.fields["config"].get("ipAddressType")
    for address in dict.fromkeys(_address(group, target) for target in targets):
        item = {"id": address[0], "port": address[1]}
        if family and (problem := _address_problem(address[0], family)):
            failure = {"failureCode": "InvalidTarget", "failureMessage": problem}
            reply["unsuccessful"].append(item | failure)
        else:
            addresses.append(address)
            reply["successful"].append(item)
    return addresses, reply


def _address_problem(address: str, family: str) -> str | None:
    if _family(address) != family:
        return f"{address} is not an {family} address"
    if not any(ip_address(address) in block for block in _VPC_RANGES):
        return f"{address} is outside the VPC's ranges"
    return None


def _family(address: str) -> str:
    try:
        return f"IPV{ip_address(address).version}"
    except ValueError:
        return ""
