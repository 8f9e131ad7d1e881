"""Keep approval requests in Kubernetes, where they outlast every process and Redis.

A request for the administrator is a ConfigMap in the fleet's namespace. A team's is an Approval in
the team's namespace, a kind of its own so that RBAC can tell approving from editing. Both have the
same annotations and immutable data. Approving sets an annotation to the request's own uid, so it
takes the right to patch, and a copy is never approved.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from app.core.approvals import (
    ApprovalRequest,
    Change,
    has_second_person,
    key_label,
    request_name,
)
from app.core.errors import FleetError
from app.core.keys import Key
from app.kube.client import Kube
from app.kube.errors import Forbidden, KindNotServed, KubeError, NotFound
from app.kube.transport import Json

CONFIG_MAP, APPROVAL = ("v1", "ConfigMap"), ("reconfleet.io/v1", "Approval")
APPROVALS = ("reconfleet.io", "approvals")
CRD = Path(__file__).with_name("approvals.reconfleet.io.yaml")
WORKER_VERBS = ("create", "delete", "get", "list")
"""With neither patch nor update, a worker's identity cannot run `reconfleet approve`."""

LABEL = "reconfleet.io/approval-for"
_KEY, _SUMMARY, _BATCH, _ASKED_AT, _APPROVED = (
    f"reconfleet.io/{name}" for name in ("key", "summary", "batch", "asked-at", "approved")
)
_SECOND_PERSON, _AUTHOR = "reconfleet.io/second-person", "reconfleet.io/author"
_APPROVED_AS = "reconfleet.io/approved-as"
_APPROVERS = ("reconfleet.io/approved-by", "reconfleet.io/seconded-by")
"""The chart's admission policy lets each be written once, and only with the writer's own name."""

NO_POLICY = (
    "The admission policy that vouches for who approves is not in force. Install it with the "
    "chart or install.yaml, on Kubernetes 1.30 or later. With watchNamespaces, an administrator "
    "must apply the chart's templates/policy.yaml."
)


class Place(NamedTuple):
    api_version: str
    kind: str
    namespace: str


class ApprovalStore:
    def __init__(self, kube: Kube, namespace: str, teams: Sequence[str] = ()) -> None:
        """`namespace` is the fleet's. `teams` are those to look in for Approvals, if not all."""
        self._kube, self._teams = kube, teams
        self._administrator = Place(*CONFIG_MAP, namespace)

    def with_client(self, kube: Kube) -> "ApprovalStore":
        return ApprovalStore(kube, self._administrator.namespace, self._teams)

    def places(self, key: Key | None = None) -> list[Place]:
        """Return where the requests of one key can be, or those of all keys."""
        teams = filter(None, [key.namespace]) if key else self._teams or [""]
        return [self._administrator, *(Place(*APPROVAL, team) for team in teams)]

    def requests(self, key: Key | None = None) -> list[ApprovalRequest]:
        """Return the requests of one key, or of all keys. Approved ones are included.

        Those that this identity may not read are left out. If it may read none, that raises.
        """
        selector = f"{LABEL}={key_label(key)}" if key else LABEL
        places, refusals = self.places(key), []
        found: dict[str, Json] = {}
        for place in places:
            try:
                listed = self._kube.list_metadata(*place, selector)
                found |= {each["metadata"]["uid"]: each for each in listed}
            except (Forbidden, KindNotServed) as refusal:
                refusals.append(refusal)
        if len(refusals) == len(places):
            raise refusals[-1] if isinstance(refusals[-1], Forbidden) else refusals[0]
        return list(filter(None, map(read_request, found.values())))

    def ask(
        self, key: Key, subject_uid: str, changes: Sequence[Change]
    ) -> tuple[list[ApprovalRequest], list[ApprovalRequest]]:
        """Make these the key's only requests. Return one for each change, and the new ones."""
        names, old = [request_name(key, subject_uid, change) for change in changes], {}
        wanted = dict(zip(names, changes, strict=True))
        for request in self.requests(key):
            if request.name in wanted and _is_as_strict(request, wanted[request.name]):
                old[request.name] = request
            else:
                self.withdraw(request)
        new = {name: self._create(name, key, c) for name, c in wanted.items() if name not in old}
        return list(self._verify([old.get(n) or new[n] for n in names], changes)), [*new.values()]

    def withdraw(self, request: ApprovalRequest) -> None:
        self._kube.delete(*self._place(request), request.name)

    def change(self, request: ApprovalRequest) -> Change:
        """Read the change from the part of the request that cannot be edited."""
        found = self._kube.get(*self._place(request), request.name)
        if found is None or found["metadata"]["uid"] != request.uid:
            raise NotFound(f"The request of {request.key.label} has just been withdrawn.", 404)
        return Change(found["data"]["summary"], found["data"]["details"], request.batch)

    def approve(self, request: ApprovalRequest, id_: str = "") -> ApprovalRequest:
        """Add this identity's approval, and return the request. It may still need another's."""
        notes = {_APPROVED: request.uid, _APPROVERS[bool(request.approvers)]: self.username}
        notes[_APPROVED_AS] = request.approved_as or id_ or request.id_of([request])
        patch = {"metadata": {"uid": request.uid, "annotations": notes}}
        return read_request(self._kube.patch(*self._place(request), request.name, patch)) or request

    @cached_property
    def username(self) -> str:
        """The name by which the API server knows this identity."""
        kind = self._kube.resource("authentication.k8s.io/v1", "SelfSubjectReview")
        review = {"apiVersion": kind.api_version, "kind": kind.kind}
        answer = self._kube.transport.send("POST", kind.path(), body=review)
        return str(answer["status"]["userInfo"]["username"])

    def is_vouched_for(self, place: Place | None = None) -> bool:
        """Whether the API server refuses an approval in another's name, which a dry run shows."""
        place = place or self._administrator
        body = _body(place, "reconfleet-approval-probe", "probe", Change("A dry run"))
        body["metadata"]["annotations"] = {_APPROVERS[0]: "system:nobody"}
        path = self._kube.resource(place.api_version, place.kind).path(place.namespace)
        try:
            self._kube.transport.send("POST", path, query={"dryRun": "All"}, body=body)
        except KubeError as error:
            if error.status not in (403, 422):
                raise
            return _APPROVERS[0] in str(error)
        return False

    def as_object(self, request: ApprovalRequest) -> Json:
        """Return enough of the request's object for an Event to be about it."""
        api_version, kind, namespace = self._place(request)
        metadata = {"namespace": namespace, "name": request.name, "uid": request.uid}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata}

    def _place(self, request: ApprovalRequest) -> Place:
        return Place(*APPROVAL, request.key.namespace) if request.team else self._administrator

    def _verify(
        self, requests: Sequence[ApprovalRequest], changes: Sequence[Change]
    ) -> Iterator[ApprovalRequest]:
        """Without the policy a name proves nothing, so one person could pass for two."""
        is_vouched_for = cache(self.is_vouched_for)
        for request, change in zip(requests, changes, strict=True):
            has_names = change.second_person or bool(request.approvers)
            verified = not has_names or is_vouched_for(self._place(request))
            if change.second_person and not verified:
                self.withdraw(request)
                raise FleetError(f"A second person must approve, and none can. {NO_POLICY}")
            yield replace(request, verified=verified)

    def _create(self, name: str, key: Key, change: Change) -> ApprovalRequest:
        notes = {_KEY: str(key), _SUMMARY: change.summary, _BATCH: change.batch}
        notes[_ASKED_AT] = datetime.now(UTC).isoformat()
        if change.second_person:
            notes |= {_SECOND_PERSON: "true", _AUTHOR: change.author}

        def create(place: Place) -> ApprovalRequest:
            body = _body(place, name, key_label(key), change)
            body["metadata"]["annotations"] = notes
            request = read_request(self._kube.create(body))
            assert request
            return request

        if change.team and key.namespace:
            # With no CRD, or in a namespace that is being deleted, the administrator is asked.
            with suppress(Forbidden, KindNotServed):
                return create(Place(*APPROVAL, key.namespace))
        return create(self._administrator)


def _is_as_strict(request: ApprovalRequest, change: Change) -> bool:
    """Whoever may create Approvals in a namespace can give one any name and any annotations."""
    if request.team and not change.team:
        return False
    return not change.second_person or (request.second_person and request.author == change.author)


def _body(place: Place, name: str, label: str, change: Change) -> Json:
    return {
        "apiVersion": place.api_version,
        "kind": place.kind,
        "metadata": {"namespace": place.namespace, "name": name, "labels": {LABEL: label}},
        "data": {"summary": change.summary, "details": change.details},
    } | ({"immutable": True} if place.kind == CONFIG_MAP[1] else {})


def read_request(found: Json) -> ApprovalRequest | None:
    """Read a request from its object's metadata. None if it has our label but is no request."""
    metadata, is_teams = found["metadata"], found["kind"] == APPROVAL[1]
    notes, uid = metadata.get("annotations") or {}, metadata["uid"]
    try:
        key, summary, batch = Key.parse(notes[_KEY]), notes[_SUMMARY], notes[_BATCH]
        asked_at = datetime.fromisoformat(notes[_ASKED_AT]).astimezone(UTC)
    except (KeyError, ValueError):
        return None
    if is_teams and key.namespace != metadata["namespace"]:
        return None
    approvers = tuple(notes[name] for name in _APPROVERS if name in notes)
    needs_second, author = _SECOND_PERSON in notes, notes.get(_AUTHOR, "")
    is_enough = not needs_second or has_second_person(author, approvers)
    return ApprovalRequest(
        *(metadata["name"], uid, key, summary, batch, asked_at),
        approved=notes.get(_APPROVED) == uid and is_enough,
        approvers=approvers,
        approved_as=notes.get(_APPROVED_AS, ""),
        team=is_teams,
        second_person=needs_second,
        author=author,
    )
