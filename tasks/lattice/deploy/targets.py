"""Keep a target group's targets equal to a Service's endpoints."""

from collections.abc import Collection

from tasks.lattice.deploy.session import Session
from tasks.lattice.desired.shapes import Json, Target

_BATCH = 100


def registered(session: Session, group: Json) -> set[Target]:
    """The group's targets, less those that are draining."""

    def read() -> list[Target]:
        items = session.aws.items("ListTargets", targetGroupIdentifier=group["id"])
        return [(item["id"], item["port"]) for item in items if item["status"] != "DRAINING"]

    remembered = session.memory.recall(f"targets:{group['id']}", read)
    return {(address, port) for address, port in remembered}


def sync_targets(session: Session, group: Json, wanted: Collection[Target]) -> None:
    session.synced.add(group["id"])
    current = registered(session, group)
    # Removal goes first: a pod that is shutting down must not wait on a refused registration.
    send_targets(session, "DeregisterTargets", group, current.difference(wanted))
    send_targets(session, "RegisterTargets", group, set(wanted) - current)
    session.memory.note(f"targets:{group['id']}", list(wanted))


def send_targets(session: Session, operation: str, group: Json, targets: set[Target]) -> None:
    ordered = [{"id": address, "port": port} for address, port in sorted(targets)]
    for start in range(0, len(ordered), _BATCH):
        batch = ordered[start : start + _BATCH]
        what = f"{len(batch)} target{'s' * (len(batch) > 1)} in {group['name']}"
        session.write(operation, what, targetGroupIdentifier=group["id"], targets=batch)
