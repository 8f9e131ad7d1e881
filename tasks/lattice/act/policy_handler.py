"""What one kind of policy must say for itself. The rest of its life is in `lifecycle`."""

from abc import ABC, abstractmethod
from typing import Generic

from tasks.lattice.act.policy_resources import P, Place
from tasks.lattice.act.session import Session

Record = dict[str, str]
"""The annotations in which a policy notes what it has applied."""


class Effect(ABC, Generic[P]):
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

    def needs_room(self, session: Session, policy: P, place: Place) -> bool:
        """Whether it can apply at this place only after leaving its earlier one."""
        return False

    def may_be_at(self, session: Session, policy: P, place: Place) -> bool:
        """Whether to undo it where it has no record. Where tags say whose a thing is, always."""
        return True

    @abstractmethod
    def recorded(self, session: Session, policy: P) -> str | None:
        """The id of the service or network where its record says that the policy applies."""

    @abstractmethod
    def apply(self, session: Session, policy: P, place: Place) -> Record: ...

    @abstractmethod
    def undo(self, session: Session, policy: P, place: Place) -> None:
        """Remove what the policy put there, if anything: it may never have applied."""
