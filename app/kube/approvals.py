"""Keep approval requests in Kubernetes, where they outlast every process and Redis.

Each request is an immutable ConfigMap in the fleet's namespace. Approving it sets an annotation to
the ConfigMap's own uid, so it takes the right to patch there, and a copy is never approved.
"""

from collections.abc import Sequence
from datetime import UTC, datetime

from app.core.approvals import ApprovalRequest, Change, key_label, request_name
from app.core.keys import Key
from app.kube.client import Kube
from app.kube.errors import NotFound
from app.kube.transport import Json

CONFIG_MAP = ("v1", "ConfigMap")
WORKER_VERBS = ("create", "delete", "get", "list")
"""With neither patch nor update, a worker's identity cannot run `reconfleet approve`."""

LABEL = "reconfleet.io/approval-for"
_KEY, _SUMMARY, _BATCH, _ASKED_AT, _APPROVED = (
    f"reconfleet.io/{name}" for name in ("key", "summary", "batch", "asked-at", "approved")
)


class ApprovalStore:
    def __init__(self, kube: Kube, namespace: str) -> None:
        self._kube, self._namespace = kube, namespace

    def requests(self, key: Key | None = None) -> list[ApprovalRequest]:
        """Return the requests of one key, or of all keys. Approved ones are included."""
        selector = f"{LABEL}={key_label(key)}" if key else LABEL
        pages = self._kube.pages(*CONFIG_MAP, self._namespace, selector, metadata_only=True)
        found = (read_request(item["metadata"]) for page in pages for item in page["items"])
        return [request for request in found if request]

    def ask(
        self, key: Key, subject_uid: str, changes: Sequence[Change]
    ) -> tuple[list[ApprovalRequest], list[ApprovalRequest]]:
        """Make these the key's only requests. Return one for each change, and the new ones."""
        old = {request.name: request for request in self.requests(key)}
        names = [request_name(key, subject_uid, change) for change in changes]
        for name in old.keys() - set(names):
            self.withdraw(old[name])
        wanted = dict(zip(names, changes, strict=True))
        new = {name: self._create(name, key, c) for name, c in wanted.items() if name not in old}
        return [old.get(name) or new[name] for name in names], list(new.values())

    def withdraw(self, request: ApprovalRequest) -> None:
        self._kube.delete(*CONFIG_MAP, self._namespace, request.name)

    def change(self, request: ApprovalRequest) -> Change:
        """Read the change from the part of the ConfigMap that cannot be edited."""
        found = self._kube.get(*CONFIG_MAP, self._namespace, request.name)
        if found is None or found["metadata"]["uid"] != request.uid:
            raise NotFound(f"The request of {request.key.label} has just been withdrawn.", 404)
        return Change(found["data"]["summary"], found["data"]["details"], request.batch)

    def approve(self, request: ApprovalRequest) -> None:
        patch = {"metadata": {"uid": request.uid, "annotations": {_APPROVED: request.uid}}}
        self._kube.patch(*CONFIG_MAP, self._namespace, request.name, patch)

    def as_object(self, request: ApprovalRequest) -> Json:
        """Return enough of the request's ConfigMap for an Event to be about it."""
        metadata = {"namespace": self._namespace, "name": request.name, "uid": request.uid}
        return {"apiVersion": CONFIG_MAP[0], "kind": CONFIG_MAP[1], "metadata": metadata}

    def _create(self, name: str, key: Key, change: Change) -> ApprovalRequest:
        now = datetime.now(UTC)
        notes = {_KEY: str(key), _SUMMARY: change.summary, _BATCH: change.batch}
        notes[_ASKED_AT] = now.isoformat()
        metadata = {"namespace": self._namespace, "name": name, "annotations": notes}
        made = self._kube.create(
            {
                "apiVersion": CONFIG_MAP[0],
                "kind": CONFIG_MAP[1],
                "metadata": metadata | {"labels": {LABEL: key_label(key)}},
                "immutable": True,
                "data": {"summary": change.summary, "details": change.details},
            }
        )
        uid = made["metadata"]["uid"]
        return ApprovalRequest(name, uid, key, change.summary, change.batch, now)


def read_request(metadata: Json) -> ApprovalRequest | None:
    """Read a request from its ConfigMap. Return None if it has our label but is no request."""
    notes, uid = metadata.get("annotations") or {}, metadata["uid"]
    try:
        text = Key.parse(notes[_KEY]), notes[_SUMMARY], notes[_BATCH]
        asked_at = datetime.fromisoformat(notes[_ASKED_AT]).astimezone(UTC)
    except (KeyError, ValueError):
        return None
    return ApprovalRequest(metadata["name"], uid, *text, asked_at, notes.get(_APPROVED) == uid)
