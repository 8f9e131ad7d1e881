"""The steps that differ by kind of policy. `reconcile/policy_lifecycle.py` puts them in order."""

from abc import ABC, abstractmethod
from typing import Generic

from tasks.lattice.act.session import SyncSession
from tasks.lattice.model.policies import P, TargetResource

AppliedAnnotations = dict[str, str]
"""The annotations in which a policy notes what it has applied."""


class PolicyHandler(ABC, Generic[P]):
    """Applies and undoes one kind of policy.

    Methods read AWS afresh, are safe to repeat, and may raise Pending or Refusal.
    """

    model: type[P]
    finalizer: str
    annotations: tuple[str, ...]
    exclusive = True
    """Whether only one policy can apply to a resource."""

    @property
    def kind(self) -> str:
        return self.model.__name__

    @abstractmethod
    def check(self, policy: P) -> None:
        """Raise Refusal if Lattice would refuse the policy wherever it applied. No I/O."""

    def must_leave_first(self, session: SyncSession, policy: P, resource: TargetResource) -> bool:
        """Whether the policy must be undone on its earlier resource before it can apply here."""
        return False

    def may_be_applied(self, session: SyncSession, policy: P, resource: TargetResource) -> bool:
        """Whether the policy may be in force on a resource that its annotations do not name.

        A kind whose `undo` checks tags can always say yes.
        """
        return True

    @abstractmethod
    def recorded(self, session: SyncSession, policy: P) -> str | None:
        """Return the id of the service or network that its annotations say it is applied to."""

    @abstractmethod
    def apply(
        self, session: SyncSession, policy: P, resource: TargetResource
    ) -> AppliedAnnotations: ...

    @abstractmethod
    def undo(self, session: SyncSession, policy: P, resource: TargetResource) -> None:
        """Remove what the policy put there, if anything: it may never have applied."""
