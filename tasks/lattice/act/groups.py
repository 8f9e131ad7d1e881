"""Find, adopt or create an owner's target groups, and keep their settings and targets right."""

import time
from collections.abc import Sequence

from app.api import Pending
from tasks.lattice.act.session import SyncSession
from tasks.lattice.act.targets import registered, sync_targets
from tasks.lattice.aws.errors import CONFLICT, NOT_FOUND, AwsError, tolerating
from tasks.lattice.aws.inventory import USUAL_AGE_SECONDS
from tasks.lattice.aws.listing import GROUPS, group_entry, named, owned
from tasks.lattice.decide.adoption import assign
from tasks.lattice.decide.groups import health_check
from tasks.lattice.model import names
from tasks.lattice.model.desired import Group, Json


def ensure_groups(
    session: SyncSession, wanted: Sequence[Group], user_tags: dict[str, str]
) -> dict[Group, Json]:
    """Return each group once all are active and hold their targets."""
    groups = _locate(session, wanted)
    for group, found in groups.items():
        _sync(session, group, found)
    # Only now, so that a group which cannot be created holds up no endpoint change.
    for group in wanted:
        if group not in groups:
            groups[group] = session.cache.put(
                _key(session, group), _create(session, group, user_tags)
            )
            _sync(session, group, groups[group])
    for found in groups.values():
        if found["status"] != "ACTIVE":
            raise Pending(f"Target group {found['name']} is {found['status']}.")
    return groups


def own_groups(session: SyncSession, max_age_seconds: float = USUAL_AGE_SECONDS) -> list[Json]:
    """The inventory's entries for the owner's groups in this cluster."""
    cluster, vpc = session.home
    return [
        entry
        for entry in session.inventory.find(GROUPS, owned(cluster, session.owner), max_age_seconds)
        if entry["vpcIdentifier"] == vpc and _may_adopt(session, entry)
    ]


def read_group(session: SyncSession, entry: Json) -> Json | None:
    """The group as it is now, or None once it has gone."""
    with tolerating(NOT_FOUND):
        answer = session.aws.call("GetTargetGroup", targetGroupIdentifier=entry["arn"])
        return _described(answer)
    if "tags" in entry:
        session.inventory.drop(GROUPS, entry)
    return None


def delete_group(session: SyncSession, entry: Json) -> bool:
    """Delete a group. Return False if AWS refuses because its targets are still draining."""
    with tolerating(CONFLICT):
        with tolerating(NOT_FOUND):
            what = f"target group {entry['name']}"
            session.write("DeleteTargetGroup", what, targetGroupIdentifier=entry["id"])
        session.inventory.drop(GROUPS, entry)
        return True
    return False


def _described(answer: Json) -> Json:
    extra = {
        "healthCheck": answer.get("config", {}).get("healthCheck", {}),
        "failure": answer.get("failureMessage", ""),
    }
    return group_entry(answer) | extra


def _key(session: SyncSession, group: Group) -> str:
    return f"group:{group.name(*session.home)}"


def _may_adopt(session: SyncSession, entry: Json) -> bool:
    return entry["tags"].get(names.MANAGED_BY) in (None, session.aws.managed_by)


def _locate(session: SyncSession, wanted: Sequence[Group]) -> dict[Group, Json]:
    groups: dict[Group, Json] = {}
    cached = (session.cache.entries.get(_key(session, group)) for group in wanted)
    session.hold(*filter(None, cached))
    for group in wanted:
        found = session.cache.entries.get(key := _key(session, group))
        if found and found["status"] != "ACTIVE":
            found = read_group(session, found)
        if found:
            groups[group] = session.cache.put(key, found)
    for max_age_seconds in (
        [USUAL_AGE_SECONDS, 0] if session.needs_fresh_listing else [USUAL_AGE_SECONDS]
    ):
        if missing := [group for group in wanted if group not in groups]:
            taken = {found["arn"] for found in groups.values()}
            free = [e for e in own_groups(session, max_age_seconds) if e["arn"] not in taken]
            groups |= _adopt(session, missing, free)
    return groups


def _adopt(session: SyncSession, wanted: Sequence[Group], entries: list[Json]) -> dict[Group, Json]:
    by_arn = {entry["arn"]: entry for entry in entries}
    pairs = assign(wanted, entries, session.home, lambda arn: registered(session, by_arn[arn]))
    session.hold(*pairs.values())
    groups = {}
    for group, entry in pairs.items():
        found = read_group(session, entry)
        if found is None or found["status"] == "DELETE_IN_PROGRESS":
            return _adopt(session, wanted, [other for other in entries if other is not entry])
        if names.MANAGED_BY not in entry["tags"]:
            _retag(session, entry, session.tags_for({}))
        groups[group] = found
    return {g: session.cache.put(_key(session, g), found) for g, found in groups.items()}


def _retag(session: SyncSession, entry: Json, tags: dict[str, str]) -> None:
    session.add_tags(entry["arn"], f"target group {entry['name']}", tags)
    session.inventory.record(GROUPS, entry | {"tags": entry["tags"] | tags})


def _create(session: SyncSession, group: Group, user_tags: dict[str, str]) -> Json:
    cluster, vpc = session.home
    name = group.name(cluster, vpc)
    tags = session.tags_for(user_tags) | group.tags(cluster)
    if group.owner.kind != names.EXPORT:
        tags[names.SERVICE_PORT] = group.port_tag
    config = {
        "port": group.port,
        "protocol": group.protocol,
        "ipAddressType": group.ip_type,
        "vpcIdentifier": vpc,
        "healthCheck": _as_sent(group.health_check, {}),
    } | ({"protocolVersion": group.protocol_version} if group.protocol_version else {})
    with tolerating(CONFLICT):
        answer = session.write(
            "CreateTargetGroup",
            f"target group {name}",
            name=name,
            type="IP",
            config=config,
            tags=tags,
        )
        answer = {"createdAt": time.time()} | answer
        session.inventory.record(GROUPS, group_entry(answer) | {"tags": tags})
        session.hold(answer)
        session.cache.put(f"targets:{answer['id']}", [])
        return _described(answer)
    return _recover(session, name, tags)


def _recover(session: SyncSession, name: str, tags: dict[str, str]) -> Json:
    """The name is taken: by an earlier attempt whose answer was lost, most likely."""
    for entry in session.inventory.find(GROUPS, named(name), max_age_seconds=0):
        session.hold(entry)
        found = read_group(session, entry)
        if found is None or found["status"] == "DELETE_IN_PROGRESS":
            continue
        if not _may_adopt(session, entry | {"tags": session.tags_of(entry["arn"])}):
            problem = (
                f"Target group {name} belongs to someone else. Delete it, or rename the route."
            )
            raise AwsError("CreateTargetGroup", CONFLICT, problem)
        _retag(session, entry, tags)
        return found
    raise Pending(f"The name of target group {name} is not free yet.")


def _sync(session: SyncSession, group: Group, found: Json) -> None:
    what = f"target group {found['name']}"
    if found["status"].endswith("_FAILED"):
        session.write("DeleteTargetGroup", what, targetGroupIdentifier=found["id"])
        raise AwsError("CreateTargetGroup", found["status"], f"{what}: {found['failure']}")
    if found["status"] != "ACTIVE":
        session.synced.add(found["id"])  # It can hold no targets yet.
        return
    sync_targets(session, found, group.targets)
    if not same_health_check(found["healthCheck"], group):
        session.write(
            "UpdateTargetGroup",
            f"health check of {what}",
            targetGroupIdentifier=found["id"],
            healthCheck=_as_sent(group.health_check, found["healthCheck"]),
        )
        found["healthCheck"] = group.health_check


def same_health_check(actual: Json, group: Group) -> bool:
    complete = health_check(group.protocol_version, None) | actual
    if not (complete["enabled"] or group.health_check["enabled"]):
        return True
    return all(complete[key] == value for key, value in group.health_check.items())


def _as_sent(check: Json, current: Json) -> Json:
    if not check["enabled"]:
        return {"enabled": False}
    # Port 0 is sent only to undo an earlier port.
    return {k: v for k, v in check.items() if k != "port" or v or current.get("port")}
