"""Ask for a plan's approval through the engine, and learn whether it has been given."""

import base64
import secrets
from contextlib import suppress
from dataclasses import dataclass

from app.api import ApprovalRequest, Change, Conflict, Context, Pending
from tasks.terraform.act.annotations import AnnotationWriter
from tasks.terraform.decide.approval import NEVER
from tasks.terraform.engine.client import ClusterClient
from tasks.terraform.model import kinds
from tasks.terraform.model.keys import SECRET
from tasks.terraform.model.records import APPROVAL_GUARD

_GUARD_TEXT = '"Keeps a release of reconfleet that has no approvals from running this Workspace."'


@dataclass(frozen=True)
class Approvals:
    mode: str
    engine: Context
    annotations: AnnotationWriter
    cluster: ClusterClient
    state_namespace: str

    @property
    def enabled(self) -> bool:
        return self.mode != NEVER

    def guard(self) -> None:
        """Keep older replicas away while approvals are on, and tidy up once they are off."""
        if self.enabled:
            self.annotations.write({APPROVAL_GUARD: _GUARD_TEXT})
        elif APPROVAL_GUARD in self.annotations.tracked.latest.annotations:
            self.engine.ask_approval([])
            self.annotations.write({APPROVAL_GUARD: None})

    def ask(self, change: Change) -> str | None:
        """Return the id that would approve this change, or None if it has been approved."""
        given = self.annotations.tracked.initial.annotations.get(kinds.APPROVE, "").strip().lower()
        for request in self.engine.approval_requests() if given else ():
            # The summary holds the plan's fingerprint.
            if (request.summary, ApprovalRequest.id_of([request])) == (change.summary, given):
                return None
        [request] = self.engine.ask_approval([change])
        return None if request.approved else ApprovalRequest.id_of([request])

    def withdraw(self) -> None:
        if self.enabled:
            self.engine.ask_approval([])

    def fingerprint_key(self) -> bytes:
        """Return the key that all replicas share. If it is lost, what waits is asked again."""
        name = SECRET.key(self.state_namespace, "reconfleet-plan-key")
        if (found := self.cluster.get(name)) is None:
            with suppress(Conflict):
                data = {"key": base64.b64encode(secrets.token_bytes(32)).decode()}
                self.cluster.create(name, {}, data=data, immutable=True)
            if (found := self.cluster.get(name)) is None:
                raise Pending(f"{name.label} was deleted just now")
        return base64.b64decode(found["data"]["key"])
