"""What one kind of policy must say for itself. The rest of its life is in `lifecycle`."""

from abc import ABC, abstractmethod
from typing import Generic

from tasks.lattice.act.policy_resources import P, TargetResource
from tasks.lattice.act.session import SyncSession

AppliedAnnotations = dict[str, str]
"""The annotations in which a policy notes what it has applied."""


class PolicyHandler(ABC, Generic[P]):
    """Methods read AWS afresh, are safe to repeat, and may raise Pending or Refusal."""

    model: type[P]
    finalizer: str
    annotations: tuple[str, ...]
    exclusive = True
    """Whether only one policy can apply to a place."""

    @property
    def kind(self) -> str:
        return self.model.__name__

    @abstractmethod
    def check(self, policy: P) -> None:
        """Raise Refusal if Lattice would refuse the policy wherever it applied. No I/O."""

    def must_leave_first(self, session: SyncSession, policy: P, resource: TargetResource) -> bool:
        """Whether it can apply at this place only after leaving its earlier one."""
        return False

    def may_be_applied(self, session: SyncSession, policy: P, resource: TargetResource) -> bool:
        """Whether to undo it where it has no record. Where tags say whose a thing is, always."""
        return True

    @abstractmethod
    def recorded(self, session: SyncSession, policy: P) -> str | None:
        """The id of the service or network where its record says that the policy applies."""

    @abstractmethod
    def apply(
        self, session: SyncSession, policy: P, resource: TargetResource
    ) -> AppliedAnnotations: ...

    @abstractmethod
    def undo(self, session: SyncSession, policy: P, resource: TargetResource) -> None:
        """Remove what the policy put there, if anything: it may never have applied."""
