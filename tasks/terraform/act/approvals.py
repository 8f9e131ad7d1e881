"""Ask for a plan's approval through the engine, and learn whether it has been given."""

import base64
import secrets
from contextlib import suppress

from app.api import ApprovalRequest, Change, Conflict, Context, Pending
from tasks.terraform.act.run import WorkspaceRun
from tasks.terraform.decide.approval import NEVER, mode_of
from tasks.terraform.model import kinds
from tasks.terraform.model.keys import SECRET


class Approvals:
    def __init__(self, run: WorkspaceRun, engine: Context) -> None:
        self.mode = mode_of(run.workspace, run.settings.workspace_approval)
        self._run, self._engine = run, engine

    @property
    def enabled(self) -> bool:
        """Whether its owner has asked for approvals. A few plans wait even if not."""
        return self.mode != NEVER

    def ask(self, change: Change) -> str | None:
        """Return the id that would approve this change, or None if it has been approved."""
        given = self._run.workspace.annotations.get(kinds.APPROVE, "").strip().lower()
        for request in self._engine.approval_requests() if given else ():
            # The summary holds the plan's fingerprint.
            if (request.summary, ApprovalRequest.id_of([request])) == (change.summary, given):
                return None
        [request] = self._engine.ask_approval([change])
        return None if request.approved else ApprovalRequest.id_of([request])

    def withdraw(self) -> None:
        """A run that asked did not end in sync, so a usual poll has nothing to look for."""
        if self.enabled or self._run.workspace.condition("Synced").get("status", "True") != "True":
            self._engine.ask_approval([])

    def fingerprint_key(self) -> bytes:
        """Return the key that all replicas share. If it is lost, what waits is asked again."""
        cluster = self._run.cluster
        name = SECRET.key(self._run.worker.state_namespace, "reconfleet-plan-key")
        if (found := cluster.get(name)) is None:
            with suppress(Conflict):
                data = {"key": base64.b64encode(secrets.token_bytes(32)).decode()}
                cluster.create(name, {}, data=data, immutable=True)
            if (found := cluster.get(name)) is None:
                raise Pending(f"{name.label} was deleted just now")
        return base64.b64decode(found["data"]["key"])
