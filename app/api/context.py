"""What a run may do. Every call to Kubernetes first checks that the run still holds its lease."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from app.api.client import Json, KubeClient
from app.api.objects import Object
from app.api.run import ActiveRun
from app.api.runtime import Runtime
from app.api.store import Store
from app.core.approvals import Approval, ApprovalRequest, Change
from app.core.keys import Key, Kind
from app.core.priority import Priority
from app.fleet.given import note_given
from app.fleet.rwlock import Side
from app.fleet.survey import Survey
from app.kube.apply import apply_for, require_ownable
from app.kube.approvals import ApprovalStore
from app.kube.client import copy_of
from app.kube.conditions import READY, Condition, with_conditions
from app.kube.events import record_event


class Context:
    """Is given to each run. Reads are fresh, and a namespace defaults to the object's own."""

    def __init__(self, run: ActiveRun, subject: Object) -> None:
        self.log = logging.getLogger("controller")
        """Lines logged during a run carry its key, shard and replica."""
        self._run, self._fleet, self._lease = run, run.fleet, run.lease
        self._kube = run.fleet.kube.with_check(run.check, run.report_warning)
        self._run.subject = subject
        self._generation = subject.metadata.get("generation")

    # The run

    @property
    def key(self) -> Key:
        """The key that is running."""
        return self._lease.key

    @property
    def run_id(self) -> str:
        """A token that no other run has."""
        return self._lease.token

    @property
    def verify(self) -> bool:
        """Whether to trust no cache. True after a failure, a restart, a resync or a requeue."""
        return self._lease.verify

    @property
    def runtime(self) -> Runtime:
        """The worker that the run is on."""
        return self._run.runtime

    def check(self) -> None:
        """End the run if it has lost its lease or its lock, or passed its timeout.

        Call this before each side effect that does not go through the context.
        """
        self._run.check()

    def stall(self, message: str) -> None:
        """Say that the object cannot progress until a person acts, for `status` and the metrics.

        The run goes on. The mark lasts until a run of this key ends without an error and without
        calling this, or the object is gone. An empty message lifts it even if the run then fails.
        """
        self._run.stalled = message

    def debounce(self, seconds: float) -> None:
        """Put off, for so long, the runs of this object that changes to other objects cause.

        An edit to the object itself, or a run that must `verify`, is not put off. Use it where many
        objects wake one, whose run lists them all.
        """
        self._fleet.queue.debounce(self.key, seconds)

    # The object

    @property
    def latest(self) -> Object:
        """The object as of this run's last write to it. Empty for a job."""
        return Object(copy_of(self._run.subject))

    def edit(self, change: Callable[[Object], Json | None]) -> None:
        """Send the merge patch that `change` makes of the object, if it makes one.

        `change` may instead edit the object that it is given, and return that. If someone else
        wrote first, it is asked again with what they wrote.
        """

        def patch(found: Json) -> Json | None:
            made = change(given := Object(found))
            if made is given:  # The client knows an edited object by its identity.
                found.clear()
                found |= given
                return found
            return made

        self._run.subject = Object(self._kube.edit(self._run.subject, patch))

    def edit_status(self, change: Callable[[Json], Json]) -> None:
        """Replace the fields that `change` makes of the status, in the same way."""
        self._run.subject = Object(self._kube.edit_status(self._run.subject, change))

    def set_status(self, **fields: Any) -> None:
        """Replace these fields of the object's status. None removes one.

        Nothing is written if nothing changes, and a write causes no new run. What others have
        written to other fields is kept.
        """
        self.edit_status(lambda _: fields)

    def set_condition(self, type: str, status: bool | None, reason: str, message: str = "") -> None:
        """Set one entry of `status.conditions`. A status of None is written as Unknown."""
        if type == READY:
            self._run.said_unready = status is False
        wanted, subject = [Condition(type, status, reason, message)], self._run.subject
        # With no status subresource this very write raises the generation, so none would be right.
        has_status = self._kube.resource(subject["apiVersion"], subject["kind"]).has_status
        generation = self._generation if has_status else None
        self.edit_status(
            lambda old: {"conditions": with_conditions(old.get("conditions"), wanted, generation)}
        )

    def set_finalizer(self, name: str, *, present: bool) -> None:
        """Add or remove a finalizer. A controller with a `cleanup` has no need to."""
        self._run.subject = Object(
            self._kube.set_finalizer(self._run.subject, name, present=present)
        )

    def event(self, reason: str, message: str, *, warning: bool = False) -> None:
        """Record an Event about the object, as `kubectl describe` shows. A job only logs it."""
        if warning:
            self._run.warnings.append(message)
        if self._run.subject:
            self._record(self._run.subject, reason, message, warning=warning)
        else:
            self.log.log(logging.WARNING if warning else logging.INFO, "%s: %s", reason, message)

    # Other objects

    @property
    def kube(self) -> KubeClient:
        """The whole client, for what the methods below cannot do."""
        return self._kube

    def snapshot(self, api_version: str, kind: str) -> Sequence[Object] | None:
        """Return the objects of a kind that this one depends on, as the watcher saw them.

        None means that they must be read: the run has no snapshot (see `Controller.snapshot_if`),
        or the watcher does not keep the kind. An object that is not among them may still exist.
        """
        found = self._run.dependencies.get(str(Kind.of(api_version, kind)))
        return None if found is None else [Object(item) for item in found]

    def get(
        self, api_version: str, kind: str, name: str, *, namespace: str | None = None
    ) -> Object | None:
        """Return an object. None means that it does not exist, and any other failure raises."""
        found = self._kube.get(api_version, kind, self._namespace(namespace), name)
        return None if found is None else Object(found)

    def apply(
        self,
        api_version: str,
        kind: str,
        name: str,
        /,
        *,
        namespace: str | None = None,
        owned: bool = False,
        adopt: bool = False,
        **fields: Any,
    ) -> Object:
        """Create or update an object by server-side apply, with these top-level fields.

        A field that an earlier call for this key set, and this one omits, is removed. With `owned`,
        Kubernetes deletes the object along with the one being reconciled. So that is refused for
        one that someone else made, unless `adopt` is set.
        """
        namespace = self._namespace(namespace)
        metadata = {**fields.pop("metadata", {}), "name": name}
        if self._kube.resource(api_version, kind).namespaced:
            metadata["namespace"] = namespace
        body = {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}
        if owned:
            if not self._run.subject:
                raise ValueError(f"A job has no object that could own {kind} {name}.")
            if self._run.subject.namespace not in ("", metadata.get("namespace")):
                raise ValueError(f"{kind} {name} cannot be owned from another namespace.")
            if not adopt:
                require_ownable(self._kube, self.key, body)
            owner = {key: self._run.subject[key] for key in ("apiVersion", "kind")}
            owner |= {"name": self._run.subject.name, "uid": self._run.subject.metadata["uid"]}
            metadata["ownerReferences"] = [owner]
        return Object(apply_for(self._kube, self.key, body))

    def delete(
        self, api_version: str, kind: str, name: str, *, namespace: str | None = None
    ) -> None:
        """Delete an object. It is no error if it does not exist."""
        self._kube.delete(api_version, kind, self._namespace(namespace), name)

    # The fleet

    @property
    def store(self) -> Store:
        """Records that the plug-in's runs share, on every replica."""
        return Store(self._fleet.store, self._run.scope, self._lease.hold.epoch)

    def enqueue(self, key: Key, *, verify: bool = False) -> None:
        """Ask for a run of another key, or of this one again."""
        priority = Priority.ROUTINE if self._lease.priority is Priority.ROUTINE else Priority.BULK
        self._fleet.queue.add(key, priority, verify=verify)

    def backlog(self, *kinds: str) -> int:
        """Count the fleet's keys of these kinds that are running or waiting for a slot."""
        survey = Survey(self._fleet.store)
        running = sum(record.key.kind in kinds for record in survey.running())
        return running + sum(survey.depth(kind.lower()) for kind in kinds)

    @contextmanager
    def lock(
        self, name: str | Sequence[str] = "", *, shared: bool = False, timeout: float = 60
    ) -> Iterator[None]:
        """Hold a fleet-wide reader-writer lock: with others if `shared`, and otherwise alone.

        Neither side of a name starves. Raises `LockBusy` if it is not free in `timeout` seconds. It
        is not reentrant. Given several names, it takes them all at once.
        """
        names = [name] if isinstance(name, str) else sorted(set(name))
        side: Side = "read" if shared else "write"
        with self._run.locked(names, side, timeout) if names else nullcontext():
            yield

    def rate_limit(
        self, api: str, per_second: float | None = None, *, timeout: float | None = None
    ) -> None:
        """Wait until the whole fleet's budget for an outside API allows one more call.

        The fleet keeps to `per_second`, plus a burst of a tenth of that. It slows down when told
        by `throttled`, and so finds a limit that is not known. Raises TimeoutError if no turn comes
        in `timeout` seconds.
        """
        if per_second is not None and not per_second > 0:
            raise ValueError(f"per_second={per_second!r} must be more than 0.")
        began = time.monotonic()

        def check() -> None:
            self._run.check()
            if timeout is not None and time.monotonic() - began > timeout:
                raise TimeoutError(f"The budget for {api} had no turn in {timeout:g} s.")

        lease, limiter = self._lease, self._fleet.limiter
        limiter.spend(api, lease.priority, lease.token, self._run.began, check, per_second)

    def rate(self, api: str) -> float:
        """Return the calls a second that the whole fleet's budget for an outside API now allows."""
        return self._fleet.limiter.rate(api)

    def throttled(self, api: str) -> None:
        """Report that the API refused this thread's last call as one too many."""
        self._fleet.limiter.throttled(api)

    # Approvals

    def ask_approval(self, changes: Sequence[Change]) -> Sequence[ApprovalRequest]:
        """Ask a person to approve these changes, and return a request for each, in order.

        Make a change only once its request is `approved`. The key's other requests are withdrawn,
        so call this with no changes when they are done or no longer wanted. `reconfleet approve`
        runs the key again.
        """
        uid = self._run.subject.metadata.get("uid", "")
        requests, new = self._approvals.ask(self.key, uid, changes)
        if waiting := [request for request in requests if not request.approved]:
            approval = Approval(waiting)
            command = f"reconfleet approve {approval.arguments}"
            message = f"{approval.summary}. This waits for `{command}`."
            self.stall(message)
            if new:  # A job has no object, so its Event is about the request.
                about = self._run.subject or self._approvals.as_object(new[-1])
                self._record(about, "AwaitingApproval", message, warning=True)
        elif requests and self._run.stalled is None:
            self.stall("")
        for id_, by in {r.approved_as: r.approved_by for r in requests if r.approved}.items():
            self.event("Approved", f"Approved by {by}" + (f" as {id_}." if id_ else "."))
            note_given(self._fleet.store, id_, self.key, by)
        return requests

    def approval_requests(self) -> Sequence[ApprovalRequest]:
        """Return what earlier runs of this key have asked, whether or not it has been approved."""
        return self._approvals.requests(self.key)

    @property
    def _approvals(self) -> ApprovalStore:
        return self._fleet.approvals.with_client(self._kube)

    def _record(self, about: Json, reason: str, message: str, *, warning: bool) -> None:
        replica = self._fleet.settings.replica
        record_event(self._kube, about, reason, message, warning=warning, replica=replica)

    def _namespace(self, given: str | None) -> str:
        return self._run.subject.namespace if given is None else given

    # This comes last, because it hides the built-in `list` from the annotations below it.
    def list(
        self,
        api_version: str,
        kind: str,
        *,
        namespace: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> list[Object]:
        """Return the objects of a kind. A namespace of "" lists all namespaces."""
        selector = ",".join(f"{name}={value}" for name, value in (labels or {}).items())
        found = self._kube.list(api_version, kind, self._namespace(namespace), selector)
        return [Object(item) for item in found]
