"""Give each state one owner.

Two Workspaces on one state would each destroy what the other had made. A claim is a Lease, so
creating it is atomic. It never expires: it lapses when the Workspace that it names is gone.

A Workspace claims the state's address, which it knows before the state exists, and its lineage,
which is the same however the backend's settings are spelled.
"""

import hashlib
from contextlib import suppress
from dataclasses import dataclass

from app.api import Conflict, Key, Pending
from tasks.terraform.act.state.backend import Backend
from tasks.terraform.engine.client import ClusterClient
from tasks.terraform.model import kinds, records
from tasks.terraform.model.errors import Halted, WorkspaceError
from tasks.terraform.model.keys import LEASE, Json, key_of, workspace_named
from tasks.terraform.model.state import TerraformState
from tasks.terraform.model.workspace import Workspace

_OWNER_LABEL = "reconfleet.io/claimed-by"
_EXACT_ADDRESS = "reconfleet.io/exact-address"


class StateTaken(Halted):
    """Another Workspace owns the state."""


@dataclass(frozen=True)
class StateClaims:
    cluster: ClusterClient
    namespace: str

    def take(self, backend: Backend, found: TerraformState, workspace: Workspace) -> None:
        """Claim a state, and give up any other. Nothing is written if one claim is refused."""
        exact = backend.exact_address
        claims = {}
        for address in dict.fromkeys([backend.address, exact]):
            claim = self.cluster.get(self._key(address))
            owner = self._other_owner(claim, workspace)
            if owner is None:
                claims[self._key(address)] = claim
            elif address == backend.address and claim and _exact_address(claim) not in ("", exact):
                continue  # The address is shared, but the owner's state is in another place.
            else:
                raise _taken(workspace, owner)
        if found.lineage:
            key = self._lineage_key(found.lineage)
            claims[key] = claim = self.cluster.get(key)
            if owner := self._other_owner(claim, workspace):
                raise _taken(workspace, owner, found.lineage)
            if found.populated and _holder(claim) != workspace.identity:
                self._check_no_rival(found.lineage, workspace)
        stale = {
            key: claim
            for key, claim in claims.items()
            if not claim or _holder(claim) != workspace.identity or _exact_address(claim) != exact
        }
        for key, claim in stale.items():
            self._write(key, claim, workspace, exact)
        if stale:
            self._release_all_but(set(claims), workspace)

    def is_owned(self, address: str, lineage: str, workspace: Workspace) -> bool:
        """Whether a Workspace other than this one has claimed either."""
        keys = (self._key(address), self._lineage_key(lineage))
        return any(self._other_owner(self.cluster.get(key), workspace) for key in keys)

    def release_address(self, address: str, workspace: Workspace) -> None:
        claim = self.cluster.get(self._key(address))
        if claim and _holder(claim) == workspace.identity:
            self.cluster.delete(self._key(address), claim)

    def release(self, workspace: Workspace) -> None:
        if record := workspace.history.record:
            self.release_address(record.address, workspace)  # It may be older than the label.
        self._release_all_but(set(), workspace)

    def _release_all_but(self, kept: set[Key], workspace: Workspace) -> None:
        selector = f"{_OWNER_LABEL}={_digest(workspace.identity)}"
        for claim in self.cluster.list(LEASE, self.namespace, selector):
            if key_of(claim) not in kept and _holder(claim) == workspace.identity:
                self.cluster.delete(key_of(claim), claim)

    def _write(self, key: Key, claim: Json | None, workspace: Workspace, exact: str) -> None:
        spec = {"holderIdentity": workspace.identity}
        metadata: Json = {
            "labels": {_OWNER_LABEL: _digest(workspace.identity)},
            "annotations": {_EXACT_ADDRESS: f"{exact} {workspace.identity}"},
        }
        try:
            if claim is None:
                self.cluster.create(key, metadata, spec=spec)
            else:
                metadata["resourceVersion"] = claim["metadata"]["resourceVersion"]
                self.cluster.patch(key, {"metadata": metadata, "spec": spec})
        except Conflict:
            raise Pending("another Workspace is claiming its state") from None

    def _other_owner(self, claim: Json | None, workspace: Workspace) -> Key | None:
        holder = _holder(claim)
        if holder == workspace.identity or (owner := workspace_named(holder)) is None:
            return None
        return owner if self.cluster.get(owner) else None

    def _check_no_rival(self, lineage: str, workspace: Workspace) -> None:
        """Before adopting resources, look for an owner that has not claimed their lineage yet.

        That is one last run by an earlier release, or one whose first apply has just made them.
        """
        history = workspace.history
        if history.interrupted or (history.record and history.record.lineage == lineage):
            return
        for other in self.cluster.workspaces():
            record, applying = None, False
            with suppress(WorkspaceError):
                record = records.read_state_record(other.annotations)
                applying = other.history.interrupted
            if record is None or other.uid == workspace.uid:
                continue
            if record.lineage == lineage:
                raise _taken(workspace, other.key, lineage)
            may_share = other.external_name in (workspace.external_name, "default")
            if applying and may_share and not record.lineage:
                raise WorkspaceError(
                    f"its state holds resources, which the first apply of {other.key.label} may "
                    "have made. It waits until that apply's result is known."
                )

    def _key(self, address: str) -> Key:
        return LEASE.key(self.namespace, f"reconfleet-state-{address}")

    def _lineage_key(self, lineage: str) -> Key:
        return LEASE.key(self.namespace, f"reconfleet-lineage-{_digest(lineage)}")


def _holder(claim: Json | None) -> str:
    return str(claim["spec"].get("holderIdentity", "")) if claim else ""


def _exact_address(claim: Json) -> str:
    """Empty if the holder has not said. An earlier release changes the holder and nothing else."""
    note = str((claim["metadata"].get("annotations") or {}).get(_EXACT_ADDRESS, ""))
    address, _, holder = note.partition(" ")
    return address if holder == _holder(claim) else ""


def _taken(workspace: Workspace, owner: Key, lineage: str = "") -> StateTaken:
    copied = f" If it is a copy of that state, give it a lineage other than {lineage}."
    return StateTaken(
        f"the state of CLI workspace {workspace.external_name!r} on this backend belongs to "
        f"{owner.label}. Give this Workspace another {kinds.EXTERNAL_NAME}, or another backend."
        f"{copied if lineage else ''}"
    )


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
