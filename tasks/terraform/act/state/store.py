"""Keep a state in Secrets, where the CLI's `kubernetes` backend would, with its last versions.

Each version is gzipped, and split over as many Secrets as it needs. The backend's own Secret, the
head, has a copy of the current version's first part, and is written last. So a small state is
exactly what the CLI expects, and a large one makes it fail rather than find nothing.
"""

import base64
import gzip
import hashlib
import logging
import zlib
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from itertools import count

from app.api import Key, KubeError
from tasks.terraform.act.state.backend import StateSecret
from tasks.terraform.cluster import Cluster
from tasks.terraform.model import limits
from tasks.terraform.model.errors import Halted, WorkspaceError
from tasks.terraform.model.keys import SECRET, Json, key_of
from tasks.terraform.model.kinds import LOCK_INFO, STATE_FINALIZER
from tasks.terraform.model.records import VERSION, StateVersion, read_version
from tasks.terraform.model.state import GzipReader, parse_state

log = logging.getLogger(__name__)

_VERSION_OF = "reconfleet.io/version-of"
_NUMBER = "reconfleet.io/version-number"


class StateStore:
    """One state and its lock. The state is read once, and again after `refresh`."""

    def __init__(self, cluster: Cluster, place: StateSecret) -> None:
        self.place, self._cluster = place, cluster
        self._own_version = 0

    @cached_property
    def _head(self) -> Json | None:
        return self._cluster.get(self.place.key)

    @cached_property
    def document(self) -> bytes | None:
        """The state as the CLI wrote it, or None if there is none."""
        return self._assemble(self._head) if self._head and _content(self._head) else None

    def refresh(self) -> None:
        self._head = self._cluster.get(self.place.key)
        vars(self).pop("document", None)

    def save(self, document: bytes, by: str) -> StateVersion:
        """Replace the state, or raise if it has changed since it was read.

        A run's later save replaces its earlier one, so that a long apply pushes out no history.
        """
        seen, head = self._head, self._cluster.get(self.place.key)
        if _content(seen) != _content(head):
            raise WorkspaceError("someone else has written the state since this run read it.")
        self._head = head
        parts = self._parts()
        versions = _versions(parts)
        # A save that fails, say on a full etcd, must not leave more parts at each retry.
        self._keep_only([version.number for version in versions], parts)
        numbers = count(1 + max(map(_number, parts), default=0))
        with suppress(Halted):  # A state that cannot be read can still be replaced.
            if self.document and _digest(self.document) not in {v.digest for v in versions}:
                versions.append(self._add_version(self.document, next(numbers), "")[0])
        version, first = self._add_version(document, next(numbers), by)
        self._write_head(first, version)
        self.document = document
        others = [v.number for v in versions if v.number != self._own_version]
        self._own_version = version.number
        self._keep_only(others[1 - limits.STATE_VERSIONS :], parts)
        return version

    def versions(self) -> list[StateVersion]:
        """Return the versions that are kept, oldest first."""
        return _versions(self._parts())

    def is_current(self, version: StateVersion) -> bool:
        with suppress(Halted):
            return self.document is not None and _digest(self.document) == version.digest
        return False

    def read_version(self, number: int) -> bytes | None:
        first = self._cluster.get(self._part(number, 0))
        return self._assemble(first) if first else None

    def protect(self) -> None:
        """Give the finalizer to a state that was written, or restored, without it."""
        if self._head and "deletionTimestamp" not in self._head["metadata"]:
            self._head = self._cluster.kube.set_finalizer(self._head, STATE_FINALIZER, present=True)

    def unprotect(self) -> None:
        """Let the state be deleted, once it has been copied elsewhere."""
        for secret in filter(None, (self._head, *self._parts())):
            self._cluster.kube.set_finalizer(secret, STATE_FINALIZER, present=False)

    def discard(self) -> None:
        """Remove a state that tracks nothing, with its versions and its free lock."""
        for secret in filter(None, (*self._parts(), self._head, self.lease())):
            self._cluster.remove(secret, STATE_FINALIZER)
        self._head = self.document = None

    def lease(self) -> Json | None:
        return self._cluster.get(self.place.lock)

    def set_lock(self, seen: Json | None, holder: str, info: str) -> None:
        """Take the lock, or free it. Raises Conflict if its Lease has changed since `seen`."""
        metadata: Json = {"annotations": {LOCK_INFO: info or None}}
        spec = {"holderIdentity": holder or None}
        if seen is None:
            self._cluster.create(
                self.place.lock, metadata | {"labels": self.place.labels}, spec=spec
            )
        else:
            metadata["resourceVersion"] = seen["metadata"]["resourceVersion"]
            self._cluster.patch(self.place.lock, {"metadata": metadata, "spec": spec})

    def _part(self, number: int, index: int) -> Key:
        name = f"reconfleet-version-{self.place.suffix}-{number}-{index}"
        return SECRET.key(self.place.namespace, name)

    def _parts(self) -> list[Json]:
        """List the metadata of the Secrets of every version."""
        selector = f"{_VERSION_OF}={self.place.suffix}"
        return list(
            self._cluster.kube.list_metadata("v1", "Secret", self.place.namespace, selector)
        )

    def _keep_only(self, numbers: list[int], parts: list[Json]) -> None:
        for part in parts:
            if _number(part) not in numbers:
                with suppress(KubeError):  # The next save tries again.
                    self._cluster.remove(part, STATE_FINALIZER)

    def _assemble(self, first: Json) -> bytes:
        reader, later = GzipReader(), self._later_parts(first)
        key = key_of(first)
        found: Json | None = first
        with suppress(zlib.error):
            while found:
                if (document := reader.add(_content(found))) is not None:
                    return document
                found = self._cluster.get(key := next(later))
        raise Halted(
            f"halted: its state cannot be read, because {key.label} is missing or damaged. Restore "
            "that from a backup, or run `reconfleet state restore`."
        )

    def _later_parts(self, first: Json) -> Iterator[Key]:
        version = read_version(first["metadata"].get("annotations") or {})
        for index in count(1):
            if version and version.parts > 1:
                yield self._part(version.number, index)
            else:  # Terraform itself has split it.
                yield SECRET.key(self.place.namespace, f"{self.place.name}-part-{index}")

    def _add_version(self, document: bytes, number: int, by: str) -> tuple[StateVersion, bytes]:
        packed, size = gzip.compress(document, 6, mtime=0), limits.SECRET_BYTES
        parts = [packed[at : at + size] for at in range(0, len(packed), size)]
        state = parse_state(document)
        version = StateVersion(
            number=number,
            saved=datetime.now(UTC),
            by=by,
            digest=_digest(document),
            size=len(document),
            parts=len(parts),
            serial=state.serial if state else None,
            resources=len(state.ids) if state else None,
        )
        metadata: Json = {"labels": {_VERSION_OF: self.place.suffix, _NUMBER: str(number)}}
        if is_split := len(parts) > 1:
            metadata["finalizers"] = [STATE_FINALIZER]
        try:
            # Part 0 goes last, so that whoever finds it finds the rest.
            for index, part in reversed(list(enumerate(parts))):
                notes = {} if index else {"annotations": {VERSION: version.annotation()}}
                self._cluster.create(self._part(number, index), metadata | notes, data=_data(part))
        except KubeError as error:
            if is_split:
                raise
            # The head can hold it all. A full quota, say, is no reason to lose an apply's result.
            log.warning("Cannot keep a version of %s: %s", self.place.key.label, error)
        return version, parts[0]

    def _write_head(self, first: bytes, version: StateVersion) -> None:
        annotations = {"encoding": "gzip", VERSION: version.annotation()}
        metadata: Json = {"annotations": annotations, "labels": self.place.labels}
        # The resources of an encrypted state cannot be counted.
        ours = [] if version.resources == 0 else [STATE_FINALIZER]
        if (seen := self._head) is None:
            metadata["finalizers"] = ours
            self._head = self._cluster.create(self.place.key, metadata, data=_data(first))
            return
        others = [f for f in seen["metadata"].get("finalizers", []) if f != STATE_FINALIZER]
        metadata["finalizers"] = others + ours
        metadata["resourceVersion"] = seen["metadata"]["resourceVersion"]
        patch = {"metadata": metadata, "data": _data(first)}
        self._head = self._cluster.patch(self.place.key, patch)
        # Remove the parts into which Terraform itself had split the last state.
        old = read_version(seen["metadata"].get("annotations") or {})
        if len(_content(seen)) == limits.SECRET_BYTES and not (old and old.parts > 1):
            for key in self._later_parts(seen):
                if (part := self._cluster.get(key)) is None:
                    break
                self._cluster.remove(part, STATE_FINALIZER)


def _versions(parts: list[Json]) -> list[StateVersion]:
    found = (read_version(part["metadata"].get("annotations") or {}) for part in parts)
    return sorted(filter(None, found), key=lambda version: version.number)


def _number(part: Json) -> int:
    return int(part["metadata"]["labels"][_NUMBER])


def _content(secret: Json | None) -> bytes:
    return base64.b64decode(secret.get("data", {}).get("tfstate", "")) if secret else b""


def _data(content: bytes) -> Json:
    return {"tfstate": base64.b64encode(content).decode()}


def _digest(document: bytes) -> str:
    return hashlib.sha256(document).hexdigest()[:32]
