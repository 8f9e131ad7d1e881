"""Order the steps that give a target group its settings and its targets."""

from collections.abc import Collection, Iterator

from tasks.lattice.decide.groups import health_check
from tasks.lattice.model import names
from tasks.lattice.model.actual import Actual, Goal, Tags, TargetGroup
from tasks.lattice.model.desired import Group, Json, Target
from tasks.lattice.model.steps import (
    CLAIM,
    CreateGroup,
    Deregister,
    Register,
    Step,
    TargetStep,
    UpdateProbe,
)

_BATCH = 100


def create_group(name: str, spec: Group, vpc: str, tags: Tags) -> Step:
    config = {
        "port": spec.port,
        "protocol": spec.protocol,
        "ipAddressType": spec.ip_type,
        "vpcIdentifier": vpc,
        "healthCheck": _as_sent(spec.health_check, {}),
    } | ({"protocolVersion": spec.protocol_version} if spec.protocol_version else {})
    port = {} if spec.owner.kind == names.EXPORT else {names.SERVICE_PORT: spec.port_tag}
    params = {"name": name, "type": "IP", "config": config, "tags": {**tags, **port}}
    # A route whose service turns out to be another's must leave no group behind.
    needs = frozenset({CLAIM})
    return CreateGroup(what=f"target group {name}", subject=name, params=params, needs=needs)


def target_steps(
    key: str, group: TargetGroup, wanted: Collection[Target], quota: int
) -> Iterator[Step]:
    """Register before deregistering, so that the group is never empty, as far as the quota lets."""
    stale = sorted(group.targets.difference(wanted))
    room = max(0, quota - len(group.targets) + len(stale))
    new = sorted(set(wanted) - group.targets)[:room]
    first = max(0, len(group.targets) + len(new) - quota) if new else 0
    # If registering fails, old targets still go, unless they are all that the group has.
    closes = not new or len(stale) < len(group.targets)
    phases: list[tuple[type[TargetStep], list[Target]]]
    phases = [(Deregister, stale[:first]), (Register, new), (Deregister, stale[first:])]
    for step, targets in phases:
        for start in range(0, len(targets), _BATCH):
            batch = tuple(targets[start : start + _BATCH])
            what = f"{len(batch)} target{'s' * (len(batch) > 1)} in {group.entry['name']}"
            yield step(what=what, subject=key, targets=batch, closes=closes and step is Deregister)


def probe_steps(key: str, group: TargetGroup, spec: Group) -> Iterator[Step]:
    current, wanted = group.entry["healthCheck"], spec.health_check
    complete = health_check(spec.protocol_version, None) | current
    is_used = complete["enabled"] or wanted["enabled"]
    if is_used and any(complete[name] != value for name, value in wanted.items()):
        sent = _as_sent(wanted, current)
        yield UpdateProbe(what=f"health check of {group}", subject=key, health_check=sent)


def _as_sent(check: Json, current: Json) -> Json:
    if not check["enabled"]:
        return {"enabled": False}
    # Port 0 is sent only to undo an earlier port.
    return {k: v for k, v in check.items() if k != "port" or v or current.get("port")}


def overfull(actual: Actual, goal: Goal, quota: int) -> Iterator[str]:
    """Say which groups cannot hold all of their endpoints."""
    for key, wanted in goal.groups.items():
        if (count := len(wanted.targets)) > quota and key in actual.groups:
            yield (
                f"Target group {actual.groups[key].entry['name']} leaves out {count - quota} of "
                f"{count} endpoints, because its quota is {quota}. Have AWS raise that, and set "
                "LATTICE_TARGETS_PER_GROUP."
            )
