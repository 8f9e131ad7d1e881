"""Give each state one owner.

Workspaces of one name in two namespaces get the same CLI workspace, and each apply would destroy
what the other had made. A claim is a Lease named after the state's address, so creating it is
atomic. It never expires: it lapses when the Workspace that it names is gone.
"""

from dataclasses import dataclass

from app.api import Conflict, Key, Pending
from tasks.terraform.engine.client import ClusterClient
from tasks.terraform.model import kinds
from tasks.terraform.model.errors import Halted
from tasks.terraform.model.keys import LEASE, workspace_key
from tasks.terraform.model.workspace import Workspace


class StateTaken(Halted):
    """Another Workspace owns the state."""


@dataclass(frozen=True)
class StateClaims:
    cluster: ClusterClient
    namespace: str

    def take(self, address: str, workspace: Workspace) -> None:
        key, spec = self._key(address), {"holderIdentity": workspace.identity}
        claim = self.cluster.get(key)
        try:
            if claim is None:
                self.cluster.create(key, {}, spec=spec)
            elif (holder := claim["spec"].get("holderIdentity", "")) != workspace.identity:
                self._check_lapsed(holder, workspace)
                precondition = {"resourceVersion": claim["metadata"]["resourceVersion"]}
                self.cluster.patch(key, {"metadata": precondition, "spec": spec})
        except Conflict:
            raise Pending("another Workspace is claiming its state") from None

    def release(self, address: str, workspace: Workspace) -> None:
        key = self._key(address)
        claim = self.cluster.get(key)
        if claim and claim["spec"].get("holderIdentity") == workspace.identity:
            self.cluster.delete(key, claim)

    def _check_lapsed(self, holder: str, workspace: Workspace) -> None:
        namespace, _, name = holder.partition("/")
        owner = workspace_key(namespace, name)
        if name and self.cluster.get(owner) is not None:
            raise StateTaken(
                f"the state of CLI workspace {workspace.external_name!r} on this backend belongs "
                f"to {owner.label}. Give this Workspace another {kinds.EXTERNAL_NAME}, or another "
                "backend."
            )

    def _key(self, address: str) -> Key:
        return LEASE.key(self.namespace, f"reconfleet-state-{address}")
