"""The result of syncing one route or export, from which its status is written."""

from dataclasses import dataclass, field

from app.api import Condition, Key
from tasks.lattice.model.conditions import PROGRAMMED
from tasks.lattice.model.desired import Json
from tasks.lattice.model.gateway import ParentRef


@dataclass
class SyncResult:
    """What a run achieved. It is filled in as the run goes, so an error loses none of it."""

    refusal: Condition | None = None
    unresolved: list[Condition] = field(default_factory=list)
    warnings: list[Condition] = field(default_factory=list)
    programmed: Condition = field(default_factory=lambda: Condition(PROGRAMMED, True, "Programmed"))
    target_problems: list[str] = field(default_factory=list)
    service: Json | None = None
    joined: set[ParentRef] = field(default_factory=set)
    """The lost parents whose network the service is in."""
    is_complete: bool = False
    """Whether the run carried out everything that the route asks for."""
    is_legacy: bool = False
    """Whether the route was judged by the rules that its service was built by."""
    has_agreed: bool = False
    """Whether the service has no Revision tag, and those rules and today's agree about it."""
    has_hostname: bool = True
    """Whether a listener admits the service's custom domain."""
    renamed_from: Key | None = None
    contested_name: str | None = None
    retry_seconds: float | None = None

    def retry_within(self, seconds: float) -> None:
        self.retry_seconds = min(seconds, self.retry_seconds or seconds)

    @property
    def progress(self) -> Condition:
        """`programmed`, with whatever keeps a group from following its pods."""
        if not self.target_problems:
            return self.programmed
        reason = "TargetsMissing" if self.programmed.status else self.programmed.reason
        message = " ".join([self.programmed.message, *self.target_problems]).strip()
        return Condition(PROGRAMMED, False, reason, message)
