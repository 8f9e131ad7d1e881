"""Record Events. A repeat raises the count of the first, on whichever replica it happens."""

import hashlib
import logging

from app.kube.client import Kube
from app.kube.conditions import timestamp
from app.kube.errors import Conflict, KubeError
from app.kube.transport import Json

log = logging.getLogger(__name__)

_MESSAGE_CHARACTERS = 1024


def record_event(
    kube: Kube, about: Json, reason: str, message: str, *, warning: bool, replica: str
) -> None:
    """Record an Event, or raise the count of an identical one. A failure is only logged."""
    metadata = about["metadata"]
    digest = hashlib.sha256(f"{metadata['uid']}/{reason}/{message}".encode()).hexdigest()
    name = f"{metadata['name'][:200].rstrip('.-')}.{digest[:16]}"
    namespace, now = metadata.get("namespace") or "default", timestamp()
    event = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": name, "namespace": namespace},
        "involvedObject": {
            "apiVersion": about["apiVersion"],
            "kind": about["kind"],
            **{field: metadata.get(field) for field in ("namespace", "name", "uid")},
        },
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message[:_MESSAGE_CHARACTERS],
        "source": {"component": "reconfleet", "host": replica},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        try:
            kube.create(event)
        except Conflict:
            count = (kube.get("v1", "Event", namespace, name) or {}).get("count", 1) + 1
            kube.patch("v1", "Event", namespace, name, {"count": count, "lastTimestamp": now})
    except KubeError as error:
        log.warning("The Event %s was not recorded: %s", reason, error)
