"""Ask for a plan's approval through the engine, and learn whether it has been given."""

import base64
import secrets
from contextlib import suppress
from dataclasses import replace

from app.api import ApprovalRequest, Change, Conflict, Context, Pending
from tasks.terraform.act.recorder import Recorder
from tasks.terraform.act.run import WorkspaceRun
from tasks.terraform.cluster import Cluster
from tasks.terraform.decide.approval import NEVER, mode_of
from tasks.terraform.decide.namespace_rule import NamespaceRule, rule_of
from tasks.terraform.model import kinds
from tasks.terraform.model.keys import NAMESPACE, SECRET


def read_rule(cluster: Cluster, namespace: str) -> NamespaceRule:
    found = cluster.get(NAMESPACE.key("", namespace)) if namespace else None
    return rule_of(namespace, (found or {}).get("metadata", {}).get("labels") or {})


class Approvals:
    def __init__(self, run: WorkspaceRun, engine: Context, recorder: Recorder) -> None:
        self._rule = read_rule(run.cluster, run.workspace.key.namespace)
        self.mode = self._rule.tighten(mode_of(run.workspace, run.settings.workspace_approval))
        self._run, self._engine, self._recorder = run, engine, recorder

    @property
    def enabled(self) -> bool:
        """Whether its owner or its namespace asks for approvals. A few plans wait even if not."""
        return self.mode != NEVER

    def ask(self, change: Change) -> str | None:
        """Return how to approve this change, or None if it has been approved."""
        # Unless the namespace requires approval, whoever may annotate could also turn it off.
        editors_may_approve = self._rule.least_mode == NEVER
        if editors_may_approve and self._is_approved_by_annotation(change):
            self._recorder.note_approval(f"the annotation {kinds.APPROVE}")
            return None
        if self._rule.second_person:
            change = replace(change, second_person=True, author=self._recorder.author)
        [request] = self._engine.ask_approval([replace(change, team=True)])
        if request.approved:
            self._recorder.note_approval(request.approved_by, change.author)
            return None
        id_, namespace = ApprovalRequest.id_of([request]), self._run.workspace.key.namespace
        words = f"{id_} -n {namespace}" if namespace else id_
        how = f"Read it with `reconfleet show {words}`. Then run `reconfleet approve {words}`"
        if editors_may_approve:
            return f"{how}, or set the annotation {kinds.APPROVE}={id_}."
        return f"{how}." + " It takes a second person." * change.second_person

    def _is_approved_by_annotation(self, change: Change) -> bool:
        given = self._run.workspace.annotations.get(kinds.APPROVE, "").strip().lower()
        asked = self._engine.approval_requests() if given else ()
        # The summary holds the plan's fingerprint.
        return (change.summary, given) in [(r.summary, ApprovalRequest.id_of([r])) for r in asked]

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
