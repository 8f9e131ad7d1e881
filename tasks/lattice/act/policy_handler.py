"""What differs by kind of policy. `reconcile/policy_lifecycle.py` puts it in order."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic

from tasks.lattice.act.account import Account
from tasks.lattice.aws.errors import AwsError
from tasks.lattice.model.names import USER_TAGS
from tasks.lattice.model.policies import P, TargetResource
from tasks.lattice.model.writes import Write


@dataclass(frozen=True)
class Applying:
    """The writes that would apply a policy. Once none is left, `record` says where it applies.

    `failure` is an error to report after the writes, which then only clear its remains away.
    """

    writes: Sequence[Write] = ()
    record: Mapping[str, str] = field(default_factory=dict)
    failure: AwsError | None = None


class PolicyHandler(ABC, Generic[P]):
    """Works out the writes of one kind of policy. May raise Pending or Refusal."""

    model: type[P]
    finalizer: str
    annotations: tuple[str, ...]
    """Those in which a policy records what it has applied."""
    reads: tuple[str, ...] = (USER_TAGS,)
    """The annotations that users may give it."""
    exclusive = True
    """Whether only one policy can apply to a resource."""
    guards = False
    """Whether an undo lets clients in."""

    @property
    def kind(self) -> str:
        return self.model.__name__

    @abstractmethod
    def check(self, policy: P) -> None:
        """Raise Refusal if Lattice would refuse the policy wherever it applied. No I/O."""

    @abstractmethod
    def recorded(self, account: Account, policy: P) -> str | None:
        """Return the id of the service or network that its annotations say it is applied to."""

    def must_leave_first(self, account: Account, policy: P, resource: TargetResource) -> bool:
        """Whether the policy must be undone on its earlier resource before it can apply here."""
        return False

    def is_tagged_for(self, account: Account, policy: P, resource: TargetResource) -> bool:
        """Whether the resource's tags name this policy, so that no other namespace can take it."""
        return False

    @abstractmethod
    def applying(self, account: Account, policy: P, resource: TargetResource) -> Applying: ...

    @abstractmethod
    def undoing(self, account: Account, policy: P, resource: TargetResource) -> list[Write]:
        """Remove what tags say that the policy put there. It may never have applied."""

    def handing_over(
        self, account: Account, policy: P, resource: TargetResource, successor: P
    ) -> list[Write]:
        """Make what the policy put there its successor's."""
        return []
