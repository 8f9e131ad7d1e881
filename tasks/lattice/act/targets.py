"""Keep a target group's targets equal to a Service's endpoints."""

from collections.abc import Collection, Mapping

from tasks.lattice.act.session import SyncSession
from tasks.lattice.aws.errors import AwsError
from tasks.lattice.aws.listing import list_targets
from tasks.lattice.model.desired import Json, Target

_BATCH = 100
_NAMED = 5
_NOT_THE_TARGETS_FAULT = ("Internal", "Throttl")


def registered(session: SyncSession, group: Json) -> set[Target]:
    """The group's targets, less those that are draining."""

    def read() -> list[Target]:
        items = list_targets(session.aws, group)
        return [(item["id"], item["port"]) for item in items if item["status"] != "DRAINING"]

    session.hold(group)
    cached = session.cache.get_or_read(f"targets:{group['id']}", read)
    return {(address, port) for address, port in cached}


def sync_targets(session: SyncSession, group: Json, wanted: Collection[Target]) -> None:
    """Register and deregister targets until the group holds those that are wanted.

    Those that AWS refuses, or has no room for, are noted in the session. The rest apply.
    """
    session.synced.add(group["id"])
    current, quota = registered(session, group), session.settings.lattice_targets_per_group
    kept = current.intersection(wanted)
    missing = sorted(set(wanted) - current)
    fitting = set(missing[: max(0, quota - len(kept))])
    session.cache.drop(f"targets:{group['id']}")  # If a call fails, its outcome is unknown.
    # Removal goes first: a pod that is shutting down must not wait on a refused registration.
    send_targets(session, "DeregisterTargets", group, current - kept)
    refused = send_targets(session, "RegisterTargets", group, fitting)
    session.cache.put(f"targets:{group['id']}", sorted(kept | (fitting - refused.keys())))
    problems = [_refusals(group, refused)] if refused else []
    if left_out := len(missing) - len(fitting):
        problems.append(
            f"Target group {group['name']} leaves out {left_out} of {len(wanted)} endpoints, "
            f"because its quota is {quota}. Have AWS raise that, and set LATTICE_TARGETS_PER_GROUP."
        )
    if problems:
        session.target_problems[group["id"]] = " ".join(problems)


def send_targets(
    session: SyncSession, operation: str, group: Json, targets: set[Target]
) -> dict[Target, str]:
    """Register or deregister in batches. Return the targets that AWS refused, with its reasons."""
    ordered: list[Json] = [{"id": address, "port": port} for address, port in sorted(targets)]
    refused: dict[Target, str] = {}
    for start in range(0, len(ordered), _BATCH):
        batch = ordered[start : start + _BATCH]
        what = f"{len(batch)} target{'s' * (len(batch) > 1)} in {group['name']}"
        answer = session.write(operation, what, targetGroupIdentifier=group["id"], targets=batch)
        for failure in answer.get("unsuccessful", []):
            code = failure.get("failureCode", "")
            reason = failure.get("failureMessage") or code or "no reason given"
            if code.startswith(_NOT_THE_TARGETS_FAULT):
                raise AwsError(operation, code, f"{what}: {reason}")
            # Both fields are optional, and a failure that names no target may be that of any.
            meant = (t for t in batch if all(failure.get(k, t[k]) == t[k] for k in t))
            refused |= {(t["id"], t["port"]): reason for t in meant}
    return refused


def _refusals(group: Json, refused: Mapping[Target, str]) -> str:
    named = [f"{address}:{port}" for address, port in sorted(refused)[:_NAMED]]
    more = f" and {len(refused) - _NAMED} more" if len(refused) > _NAMED else ""
    return (
        f"AWS refused to add {', '.join(named)}{more} to target group {group['name']}: "
        f"{refused[min(refused)].rstrip('.')}. Correct the Service's endpoints."
    )
