"""Find and read an owner's target groups. Nothing here writes to AWS."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any

from app.api import Key
from tasks.lattice.act.session import SyncSession
from tasks.lattice.act.threads import side_by_side
from tasks.lattice.aws.errors import DENIED, NOT_FOUND, AwsError, tolerating
from tasks.lattice.aws.inventory import USUAL_AGE_SECONDS
from tasks.lattice.aws.listing import GROUPS, group_entry, list_targets, owned, registered
from tasks.lattice.decide.adoption import assign, fits
from tasks.lattice.decide.readiness import SERVING
from tasks.lattice.model import names
from tasks.lattice.model.actual import ACTIVE, TargetGroup
from tasks.lattice.model.desired import Group, Json, Target


def own_groups(
    session: SyncSession, max_age_seconds: float = USUAL_AGE_SECONDS, owner: Key | None = None
) -> list[Json]:
    """The inventory's entries for the groups that the session's owner, or this one, has here."""
    cluster, vpc = session.home
    found = session.inventory.find(GROUPS, owned(cluster, owner or session.owner), max_age_seconds)
    return [
        entry
        for entry in found
        if entry["vpcIdentifier"] == vpc
        and entry["tags"].get(names.MANAGED_BY) in (None, session.aws.managed_by)
    ]


def inherited_groups(session: SyncSession, predecessor: Key, used: Collection[str]) -> list[Json]:
    """The groups that a renamed route's service uses, as they will be once they are retagged."""
    found = [entry for entry in own_groups(session, owner=predecessor) if entry["id"] in used]
    for entry in found:
        session.tags_of(entry["arn"])
    return [
        entry | {"tags": entry["tags"] | {names.ROUTE_NAME: session.owner.name}} for entry in found
    ]


def read_group(session: SyncSession, entry: Json) -> Json | None:
    """The group as it is now, or None once it has gone."""
    with tolerating(NOT_FOUND):
        return described(session.aws.call("GetTargetGroup", targetGroupIdentifier=entry["arn"]))
    if "tags" in entry:
        session.inventory.drop(GROUPS, entry)
    return None


def described(answer: Json) -> Json:
    extra = {
        "healthCheck": answer.get("config", {}).get("healthCheck", {}),
        "failure": answer.get("failureMessage", ""),
    }
    return group_entry(answer) | extra


def is_in_use(session: SyncSession, entry: Json) -> bool:
    """The inventory does not learn when a rule takes a group up, so this asks AWS."""
    return bool((found := read_group(session, entry)) and found["serviceArns"])


def load_group(session: SyncSession, entry: Json) -> TargetGroup | None:
    """Hold a group and return it with its targets, from the cache if it is there. None if going."""
    session.hold(entry)
    cached = session.cache.groups.get(entry["id"])
    if cached and cached.entry["status"] == ACTIVE:
        return cached
    reads: list[Callable[[], Any]] = [partial(read_group, session, entry)]
    if not cached:  # One that is cached and was not yet active has been given no targets.
        reads.append(partial(_read_targets, session, entry))
    found, *targets = side_by_side(reads)
    if found is None or found["status"] == "DELETE_IN_PROGRESS":
        return None
    group = TargetGroup(found | {"tags": entry["tags"]}, frozenset(*targets))
    session.cache.groups[entry["id"]] = group
    return group


def _read_targets(session: SyncSession, entry: Json) -> frozenset[Target]:
    with tolerating(NOT_FOUND):
        return registered(list_targets(session.aws, entry))
    return frozenset()


def find_groups(
    session: SyncSession, wanted: Sequence[Group], inherited: Sequence[Json] = ()
) -> dict[Group, TargetGroup]:
    """Pair as many wanted groups as exist with the owner's."""

    def sources() -> Iterator[Sequence[Json]]:
        session.hold(*(cached := [group.entry for group in session.cache.groups.values()]))
        yield cached
        yield [*inherited, *own_groups(session)]
        if session.needs_fresh_listing:
            yield own_groups(session, 0)

    groups: dict[Group, TargetGroup] = {}
    for entries in sources() if wanted else ():
        taken = {found.entry["arn"] for found in groups.values()}
        free = [entry for entry in entries if entry["arn"] not in taken]
        groups |= _paired(session, [group for group in wanted if group not in groups], free)
        if groups.keys() >= set(wanted):
            break
    return groups


def _paired(
    session: SyncSession, wanted: Sequence[Group], entries: Sequence[Json]
) -> dict[Group, TargetGroup]:
    def targets_of(arn: str) -> Collection[Target]:
        found = load_group(session, next(entry for entry in entries if entry["arn"] == arn))
        return found.targets if found else ()

    pairs = assign(wanted, entries, session.home, targets_of)
    session.hold(*pairs.values())
    groups = {}
    for group, entry in pairs.items():
        if (found := load_group(session, entry)) is None:
            return _paired(session, wanted, [other for other in entries if other is not entry])
        if names.MANAGED_BY not in entry["tags"]:
            session.tags_of(entry["arn"])
        groups[group] = found
    return groups


def in_serving_family(session: SyncSession, group: Group) -> Group:
    """Return a dual-stack Service's group, or its alternative if only that one serves."""

    def serves(one: Group) -> bool:
        entries = (entry for entry in own_groups(session) if fits(entry, one, *session.home))
        return any(is_in_use(session, entry) for entry in entries)

    other = group.alternative
    return other if other and serves(other) and not serves(group) else group


def target_statuses(session: SyncSession, id_: str) -> dict[Target, str]:
    """The status of each target that is not draining."""
    try:
        listed = list_targets(session.aws, {"id": id_, "port": None})
    except AwsError as error:
        if error.code not in (NOT_FOUND, DENIED):
            raise
        # Another account may hide a group's health, and waiting for it would never end.
        return {("unknown", 0): "UNAVAILABLE"} if error.code == DENIED else {}
    return {(t["id"], t["port"]): t["status"] for t in listed if t["status"] != "DRAINING"}


def healthy_targets(session: SyncSession, id_: str) -> frozenset[Target]:
    """The targets that Lattice would send to."""
    statuses = target_statuses(session, id_)
    return frozenset(target for target, status in statuses.items() if status in SERVING)
