"""Name changes that wait for approval, so that an id stands for those changes and no others."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import datetime

from app.core.keys import Key


@dataclass(frozen=True)
class Change:
    """Something that a run will do only once a person has approved it.

    `summary` is one line, and `details` is what `reconfleet show` prints under it. Together they
    must describe the change exactly, because a change that reads differently needs a new approval.
    Changes with the same `batch`, a short title, can be approved together.

    The administrator approves it, unless `team` says that it affects only the object's namespace.
    With `second_person`, someone other than its `author` must approve it, or two people if no
    author is known. Give only an author for whom the API server has vouched.
    """

    summary: str
    details: str = ""
    batch: str = ""
    _: KW_ONLY
    team: bool = False
    second_person: bool = False
    author: str = ""


@dataclass(frozen=True)
class ApprovalRequest:
    """One change, as it is recorded in Kubernetes."""

    name: str
    uid: str
    key: Key
    """The key whose run asked."""
    summary: str
    batch: str
    asked_at: datetime
    approved: bool = False
    approvers: tuple[str, ...] = ()
    """Who has approved it so far."""
    approved_as: str = ""
    """The id that they gave, which may be that of a whole batch."""
    verified: bool = True
    """False if `ask_approval` has found that the API server does not vouch for those names."""
    team: bool = False
    second_person: bool = False
    author: str = ""

    @property
    def approved_by(self) -> str:
        """Who approved it, in words."""
        if not self.approvers:
            return "someone who left no name"
        return " and ".join(self.approvers) + ("" if self.verified else " (unverified)")

    @staticmethod
    def id_of(requests: "Iterable[ApprovalRequest]") -> str:
        """Return the id that approves these requests of one key, all of which are waiting."""
        # A uid is never used twice, so nor is an id, even when the same change is asked again.
        return _digest(sorted(request.uid for request in requests))[:10]


@dataclass(frozen=True)
class Approval:
    """Waiting requests that one `reconfleet approve` allows."""

    requests: Sequence[ApprovalRequest]

    @property
    def id(self) -> str:
        return ApprovalRequest.id_of(self.requests)

    @property
    def summary(self) -> str:
        first, count = self.requests[0], len(self.requests)
        return first.summary if count == 1 else f"{first.batch or first.key.label}: {count} changes"

    @property
    def keys(self) -> list[Key]:
        return sorted({request.key for request in self.requests})

    @property
    def arguments(self) -> str:
        """What `show` and `approve` take to find it."""
        first = self.requests[0]
        return f"{self.id} -n {first.key.namespace}" if first.team else self.id


def has_second_person(author: str, approvers: Iterable[str]) -> bool:
    return len({author, *approvers} - {""}) >= 2


def who_must_approve(request: ApprovalRequest) -> str:
    """Say who may still approve a request that needs a second person. Empty for any other."""
    if not request.second_person:
        return ""
    if request.author:
        return f"{request.author} made the edit, so someone else must approve it."
    if request.approvers:
        return f"{request.approvers[0]} has approved it, and a second person must too."
    return "No one person is known to have made this change, so two people must approve it."


def key_label(key: Key) -> str:
    """Return a label value for a key, which may itself be too long for one."""
    return _digest(str(key))[:32]


def request_name(key: Key, subject_uid: str, change: Change) -> str:
    rule = [change.author] if change.second_person else []
    digest = _digest([str(key), subject_uid, change.summary, change.details, *rule])
    return f"reconfleet-approval-{digest[:24]}"


def waiting(requests: Iterable[ApprovalRequest]) -> list[Approval]:
    """Group waiting requests, oldest first: by batch, or else by key."""
    batches = defaultdict(list)
    for request in sorted(requests, key=lambda request: (request.asked_at, request.name)):
        if not request.approved:
            team = request.key.namespace if request.team else None
            batches[team, request.batch or request.key].append(request)
    return [Approval(batch) for batch in batches.values()]


def find(id_: str, requests: Iterable[ApprovalRequest]) -> Approval | None:
    """Return the changes that an id stands for, if they all still wait."""
    found = (part for whole in waiting(requests) for part in _parts(whole) if part.id == id_)
    return next(found, None)


def _parts(whole: Approval) -> Iterator[Approval]:
    """Yield each change alone, each key's changes, and the batch before later ones joined."""
    by_key = defaultdict(list)
    for request in whole.requests:
        by_key[request.key].append(request)
        yield Approval([request])
    yield from map(Approval, by_key.values())
    yield from (Approval(whole.requests[:count]) for count in range(len(whole.requests), 1, -1))


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
