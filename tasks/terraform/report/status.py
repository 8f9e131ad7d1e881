"""Write the status of Workspaces and ProviderConfigs."""

import logging
import traceback
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

from app.api import Condition, Context, FleetError, Object, with_conditions
from tasks.terraform.decide import interruptions
from tasks.terraform.decide.health import with_health
from tasks.terraform.decide.redaction import Redactor
from tasks.terraform.model import conditions, limits
from tasks.terraform.model.errors import Halted, WorkspaceError
from tasks.terraform.model.keys import Json
from tasks.terraform.report import metrics
from tasks.terraform.report.writer import WorkspaceWriter

log = logging.getLogger(__name__)


class StatusReporter:
    """Reports on one run of a Workspace."""

    def __init__(self, writer: WorkspaceWriter) -> None:
        self.step: Literal["connect", "observe", "create", "update", "delete"] = "connect"
        """The step in progress, in Crossplane's words. A failure is reported under it."""
        self.redactor = Redactor()
        self._last_plan: list[Condition] = []
        self.writer = writer

    def update(self, *updates: Condition, at_provider: Json | None = None) -> None:
        """Set these conditions and keep the others. Nothing is written if nothing changes."""
        generation = self.writer.initial.metadata["generation"]
        fields: Json = {"observedGeneration": generation}
        if at_provider is not None:
            fields["atProvider"] = at_provider
        interrupted = self._interrupted()

        def change(old: Json) -> Json:
            kept = old.get("conditions") or []
            if not interrupted:
                kept = [found for found in kept if found.get("type") != interruptions.CONDITION]
            merged = with_conditions(kept, [*self._last_plan, *updates, *interrupted], generation)
            return fields | {"conditions": with_health(merged, generation)}

        self.writer.edit_status(change)

    def found_changes(self, reason: str, summary: str) -> None:
        """Sum up a plan. Like the next four, this is written with the next `update`."""
        self._last_plan = [conditions.out_of_date(reason, _shorten(self.redactor(summary)))]

    def found_no_changes(self) -> None:
        """What the last apply did stays on show, so that an unchanged poll writes nothing."""
        workspace = self.writer.initial
        old = workspace.condition(conditions.UP_TO_DATE)
        is_current = old.get("observedGeneration") == workspace.metadata["generation"]
        self._last_plan = (
            [] if is_current and old["status"] == "True" else [conditions.up_to_date()]
        )

    def applied(self, totals: str) -> None:
        self._last_plan = [conditions.up_to_date(totals or "Apply complete!", "Applied")]

    def found_drift(self, summary: str) -> None:
        """Report changes that the policies leave alone. A poll that finds the same is silent."""
        self.found_changes(conditions.DRIFTED, summary)
        message = self._last_plan[0].message
        old = self.writer.initial.condition(conditions.UP_TO_DATE)
        if (old.get("reason"), old.get("message")) != (conditions.DRIFTED, message):
            self.writer.warn("DriftDetected", message)

    def reverted_drift(self, addresses: list[str]) -> None:
        message = _shorten(self.redactor(f"Undid outside changes to {', '.join(addresses)}."))
        self._last_plan = [conditions.up_to_date(message, "DriftReverted")]
        self.writer.warn("DriftReverted", message)
        metrics.reverted_drift(self.writer.initial)

    def _interrupted(self) -> list[Condition]:
        with suppress(WorkspaceError):  # The run itself reports an annotation that is malformed.
            annotations = self.writer.latest.annotations
            if found := interruptions.condition(annotations, datetime.now(UTC)):
                return [found]
        return []

    def redacted(self, error: Exception) -> WorkspaceError:
        """Return `error` as users may see it: with its step, without secrets, and shortened."""
        cause = str(error)
        if not isinstance(error, FleetError | OSError):
            log.error("%s", self.redactor("".join(traceback.format_exception(error))))
            cause = f"{type(error).__name__}: {error}"
        event = error.event_message if isinstance(error, WorkspaceError) else cause
        kind = Halted if isinstance(error, Halted) else WorkspaceError
        return kind(self._message(cause), event_message=self._message(event))

    def failure(self, error: WorkspaceError, ctx: Context) -> None:
        """Put an error from `redacted` in the Synced condition and an Event, and mark a halt."""
        if isinstance(error, Halted):
            ctx.stall(str(error))
        self.update(conditions.failed(str(error)))
        reason = f"Cannot{self.step.capitalize()}ExternalResource"
        if self.step == "connect":
            reason = "CannotConnectToProvider"
        # Through the context, so that the engine adds no Event of its own.
        ctx.event(reason, error.event_message, warning=True)

    def _message(self, cause: str) -> str:
        return f"{self.step} failed: {_shorten(self.redactor(cause))}"


def config_status(config: Object, users: int, old: Json) -> Json:
    """Return the fields of a ProviderConfig's status that we write, given its `old` status."""
    if "deletionTimestamp" not in config.metadata:
        return {"users": users}
    generation = config.metadata["generation"]
    merged = with_conditions(old.get("conditions"), [conditions.IN_USE], generation)
    return {"users": users, "conditions": merged}


def _shorten(text: str) -> str:
    """Cut out the middle: the CLI names the failure first, and a provisioner explains it last."""
    if len(text) <= limits.MESSAGE_CHARACTERS:
        return text
    half = limits.MESSAGE_CHARACTERS // 2
    return f"{text[:half]}\n[...]\n{text[-half:]}"
