"""Give each state one owner.

Two Workspaces on one state would each destroy what the other had made. A claim is a Lease, so
creating it is atomic. It never expires. Once its Workspace has gone, another of the same namespace
may take it. One of any other namespace needs an administrator, if the state holds anything.

A Workspace claims the state's address, which it knows before the state exists, and its lineage,
which is the same however the backend's settings are spelled.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from app.api import Change, Conflict, Key, Pending
from tasks.terraform.act.state.backend import Backend, StateSecret
from tasks.terraform.cluster import Cluster
from tasks.terraform.decide.continuity import contested, crossing
from tasks.terraform.model import kinds, records
from tasks.terraform.model.errors import Halted, WorkspaceError
from tasks.terraform.model.keys import LEASE, Json, key_of, workspace_named
from tasks.terraform.model.leases import holder_of
from tasks.terraform.model.state import TerraformState
from tasks.terraform.model.workspace import Workspace

_OWNER_LABEL = "reconfleet.io/claimed-by"
_EXACT_ADDRESS = "reconfleet.io/exact-address"
_LEFT_BY = "reconfleet.io/left-by"


class StateTaken(Halted):
    """Another Workspace owns the state."""


@dataclass(frozen=True)
class StateClaims:
    cluster: Cluster
    namespace: str
    await_administrator: Callable[[Change], None]
    believes: Callable[[Key, Key], bool]

    def take(self, backend: Backend, found: TerraformState, workspace: Workspace) -> None:
        """Claim a state, and give up any other. Nothing is written if one claim is refused."""
        exact = backend.exact_address
        claims, rivals = {}, list[Key]()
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
            if found.populated and holder_of(claim) != workspace.identity:
                rivals = self._doubtful_rivals(backend, found.lineage, workspace)
        if found.populated:
            self._check_crossing(claims, rivals, found.lineage, workspace)
        stale = {
            key: claim
            for key, claim in claims.items()
            if not claim or holder_of(claim) != workspace.identity or _exact_address(claim) != exact
        }
        for key, claim in stale.items():
            self._write(key, claim, workspace, exact)
        if stale:
            self._release_all_but(set(claims), workspace)

    def is_owned(self, place: StateSecret, lineage: str, workspace: Workspace) -> bool:
        """Whether another Workspace has claimed the place, or the lineage if given."""
        keys = [self._key(place.address()), *([self._lineage_key(lineage)] if lineage else [])]
        return any(self._other_owner(self.cluster.get(key), workspace) for key in keys)

    def former_owner(self, lineage: str, workspace: Workspace) -> str:
        """Return the identity of the other Workspace that last claimed it, or ""."""
        identity = _last_owner(self.cluster.get(self._lineage_key(lineage)))
        return "" if identity == workspace.identity else identity

    def leave(self, workspace: Workspace) -> None:
        """Give up a state whose resources stay, and keep on record whose they were."""
        for claim in self._held_by(workspace):
            metadata = {
                "resourceVersion": claim["metadata"]["resourceVersion"],
                "labels": {_OWNER_LABEL: None},
                "annotations": {_LEFT_BY: workspace.identity},
            }
            patch = {"metadata": metadata, "spec": {"holderIdentity": None}}
            self.cluster.patch(key_of(claim), patch)

    def release_address(self, address: str, workspace: Workspace) -> None:
        claim = self.cluster.get(self._key(address))
        if claim and holder_of(claim) == workspace.identity:
            self.cluster.delete(self._key(address), claim)

    def release(self, workspace: Workspace) -> None:
        if record := workspace.history.record:
            self.release_address(record.address, workspace)  # It may be older than the label.
        self._release_all_but(set(), workspace)

    def _release_all_but(self, kept: set[Key], workspace: Workspace) -> None:
        for claim in self._held_by(workspace):
            if key_of(claim) not in kept:
                self.cluster.delete(key_of(claim), claim)

    def _held_by(self, workspace: Workspace) -> list[Json]:
        selector = f"{_OWNER_LABEL}={_digest(workspace.identity)}"
        claims = self.cluster.list(LEASE, self.namespace, selector)
        return [claim for claim in claims if holder_of(claim) == workspace.identity]

    def _check_crossing(
        self, claims: dict[Key, Json | None], rivals: list[Key], lineage: str, workspace: Workspace
    ) -> None:
        """Raise if another namespace has left the state or says that it has it, until approved."""
        owners = filter(None, (workspace_named(_last_owner(claim)) for claim in claims.values()))
        other = next((key for key in owners if key.namespace != workspace.key.namespace), None)
        if other and workspace.deleting:
            raise _taken(workspace, other)
        if rivals:  # One request for both doubts, since each request withdraws the one before.
            self.await_administrator(contested(workspace, rivals, other, lineage))
        elif other:
            self.await_administrator(crossing(workspace, other, lineage))

    def _write(self, key: Key, claim: Json | None, workspace: Workspace, exact: str) -> None:
        spec = {"holderIdentity": workspace.identity}
        metadata: Json = {
            "labels": {_OWNER_LABEL: _digest(workspace.identity)},
            "annotations": {_EXACT_ADDRESS: exact},
        }
        try:
            if claim is None:
                self.cluster.create(key, metadata, spec=spec)
            else:
                metadata["annotations"][_LEFT_BY] = None
                metadata["resourceVersion"] = claim["metadata"]["resourceVersion"]
                self.cluster.patch(key, {"metadata": metadata, "spec": spec})
        except Conflict:
            raise Pending("another Workspace is claiming its state") from None

    def _other_owner(self, claim: Json | None, workspace: Workspace) -> Key | None:
        holder = holder_of(claim)
        if holder == workspace.identity or (owner := workspace_named(holder)) is None:
            return None
        return owner if self.cluster.get(owner) else None

    def _doubtful_rivals(self, backend: Backend, lineage: str, workspace: Workspace) -> list[Key]:
        """Before adopting resources, look for an owner that has not claimed their lineage yet.

        That is one from format 1 or from a backup, or one whose first apply has just made them.
        Raise for a rival that is believed, and return the others, for an administrator to judge.
        """
        history, doubtful = workspace.history, list[Key]()
        if history.interrupted or (history.record and history.record.lineage == lineage):
            return doubtful
        for other in self.cluster.workspaces():
            record, applying = None, False
            with suppress(WorkspaceError):
                record = records.read_state_record(other.annotations)
                applying = other.history.interrupted and not backend.is_supplied
            if record is None or other.uid == workspace.uid:
                continue
            may_share = other.external_name in (workspace.external_name, "default")
            if record.lineage != lineage and not (applying and may_share and not record.lineage):
                continue
            if not self.believes(other.key, workspace.key):
                doubtful.append(other.key)
            elif record.lineage:
                raise _taken(workspace, other.key, lineage)
            else:
                raise WorkspaceError(
                    f"its state holds resources, which the first apply of {other.key.label} may "
                    "have made. It waits until that apply's result is known."
                )
        return doubtful

    def _key(self, address: str) -> Key:
        return LEASE.key(self.namespace, f"reconfleet-state-{address}")

    def _lineage_key(self, lineage: str) -> Key:
        return LEASE.key(self.namespace, f"reconfleet-lineage-{_digest(lineage)}")


def _last_owner(claim: Json | None) -> str:
    left_by = (claim["metadata"].get("annotations") or {}).get(_LEFT_BY, "") if claim else ""
    return holder_of(claim) or left_by


def _exact_address(claim: Json) -> str:
    """Empty in format 1. Format 2 stored the holder's name after it."""
    return str((claim["metadata"].get("annotations") or {}).get(_EXACT_ADDRESS, "")).split(" ")[0]


def _taken(workspace: Workspace, owner: Key, lineage: str = "") -> StateTaken:
    copied = f" If it is a copy of that state, give it a lineage other than {lineage}."
    return StateTaken(
        f"the state of CLI workspace {workspace.external_name!r} on this backend belongs to "
        f"{owner.label}. Give this Workspace another {kinds.EXTERNAL_NAME}, or another backend."
        f"{copied if lineage else ''}"
    )


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
