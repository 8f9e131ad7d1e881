"""Give each state one owner.

Namesakes in two namespaces get the same CLI workspace, and each apply would destroy what the
other had made. A claim is a Lease named after the state's address, so creating it is atomic. It
never expires: it lapses when the Workspace that it names is gone.
"""

from dataclasses import dataclass

from app.kube.errors import Conflict
from app.kube.lease import LEASE
from tasks.terraform.engine.client import Cluster, Name
from tasks.terraform.model import kinds
from tasks.terraform.model.errors import Postponed, WorkspaceError
from tasks.terraform.model.workspace import Workspace


class StateTaken(WorkspaceError):
    """Another Workspace owns the state."""


@dataclass(frozen=True)
class Claims:
    cluster: Cluster
    namespace: str

    def take(self, address: str, workspace: Workspace) -> None:
        name, spec = self._name(address), {"holderIdentity": workspace.identity}
        claim = self.cluster.get(name)
        try:
            if claim is None:
                self.cluster.create(name, {}, spec=spec)
            elif (holder := claim["spec"].get("holderIdentity", "")) != workspace.identity:
                self._check_lapsed(holder, workspace)
                precondition = {"resourceVersion": claim["metadata"]["resourceVersion"]}
                self.cluster.patch(name, {"metadata": precondition, "spec": spec})
        except Conflict:
            raise Postponed("another Workspace is claiming its state") from None

    def release(self, address: str, workspace: Workspace) -> None:
        name = self._name(address)
        claim = self.cluster.get(name)
        if claim and claim["spec"].get("holderIdentity") == workspace.identity:
            self.cluster.delete(name, claim)

    def _check_lapsed(self, holder: str, workspace: Workspace) -> None:
        namespace, _, name = holder.partition("/")
        owner = Name.of_workspace(namespace, name)
        if name and self.cluster.get(owner) is not None:
            raise StateTaken(
                f"the state of CLI workspace {workspace.external_name!r} on this backend belongs "
                f"to {owner}. Give this Workspace another {kinds.EXTERNAL_NAME}, or another "
                "backend."
            )

    def _name(self, address: str) -> Name:
        return Name(*LEASE, self.namespace, f"reconfleet-state-{address}")
