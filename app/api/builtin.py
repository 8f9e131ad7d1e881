"""What the built-in controllers use beyond the public surface. Internal, and free to change."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, TypeVar

from app.api.context import Context
from app.api.controller import Controller
from app.api.definition import Names, Watch, own_name
from app.api.fleet import Fleet
from app.api.objects import Object
from app.api.results import Requeue
from app.api.views import View, any_edit, user_edits
from app.core.approvals import Approval, ApprovalRequest, Change
from app.core.errors import Interrupted
from app.core.keys import Key
from app.core.priority import Priority
from app.fleet.holds import Hold
from app.fleet.queue import Lease
from app.fleet.rwlock import Side
from app.kube.approvals import ApprovalStore
from app.kube.events import record_event

JOB_API = "reconfleet.io/v1"
JOB_NAME = "fleet"

_MANY_WAKERS = 10
_LONGEST_REST_SECONDS = 30
_Names = TypeVar("_Names", bound=Names)


class FleetContext(Context):
    def __init__(self, fleet: Fleet, lease: Lease, subject: Object, deadline: float) -> None:
        """`deadline` is on the monotonic clock. The subject is empty if there is no object."""
        super().__init__(fleet.kube, subject, self._still_allowed, fleet.settings.replica)
        self.fleet = fleet
        self.lease = lease
        self.deadline = deadline
        self.kube = self._kube
        self.stalled: str | None = None
        self._began = time.monotonic()
        self._holds: dict[str, Hold] = {"lease": lease.hold}

    @property
    def latest(self) -> Object:
        """The object as of this run's last write to it."""
        return self._subject

    def edit(self, change: Callable[[Object], dict[str, Any] | None], part: str = "") -> None:
        """Send the merge patch that `change` makes of the latest object, if it makes one.

        If someone else wrote first, `change` is asked again with what they wrote. Raises
        NotFound if the object has gone.
        """
        self._edit(change, part)

    def stall(self, message: str) -> None:
        """Say that the object cannot progress until a person acts, for `status` and the metrics.

        The run goes on. The mark lasts until a run of this key ends without an error and without
        calling this, or the object is gone.
        """
        self.stalled = message

    def approval_requests(self) -> list[ApprovalRequest]:
        """What earlier runs of this key have asked, whether or not it has been approved."""
        return self._approvals.requests(self.lease.key)

    def ask_approval(self, changes: Sequence[Change]) -> list[ApprovalRequest]:
        """Ask for these changes, withdraw the key's other requests, and return one for each."""
        began = datetime.now(UTC)
        uid = self._subject.metadata.get("uid", "")
        requests = self._approvals.ask(self.lease.key, uid, changes)
        if waiting := [request for request in requests if not request.approved]:
            approval = Approval(waiting)
            message = f"{approval.summary}. This waits for `reconfleet approve {approval.id}`."
            self.stall(message)
            # A job has no object, so its Event is about the newest request.
            newest = max(waiting, key=lambda request: request.asked_at)
            if not self._subject and newest.asked_at >= began:
                about, replica = self._approvals.as_object(newest), self._replica
                record_event(
                    self.kube, about, "AwaitingApproval", message, warning=True, replica=replica
                )
        return requests

    @property
    def _approvals(self) -> ApprovalStore:
        return ApprovalStore(self.kube, self.fleet.settings.namespace)

    def set_finalizer(self, name: str, *, present: bool) -> None:
        def change(found: Object) -> dict[str, Any] | None:
            old = found.metadata.get("finalizers") or []
            if (name in old) == present:
                return None
            new = [*old, name] if present else [other for other in old if other != name]
            return {"metadata": {"finalizers": new}}

        self.edit(change)

    def enqueue(self, key: Key, *, verify: bool = False) -> None:
        self.fleet.queue.add(key, max(self.lease.priority, Priority.URGENT), verify=verify)

    def rest(self, wakers: int, seconds_each: float) -> None:
        """If many objects wake this one, have `resting` put off its runs, unless it is edited."""
        if wakers >= _MANY_WAKERS:
            seconds = min(wakers * seconds_each, _LONGEST_REST_SECONDS)
            self.fleet.store.redis.set(self._rest_mark, 1, px=round(seconds * 1000))

    def resting(self) -> Requeue | None:
        """For an object that each of many others wakes, and whose run lists them all."""
        left_ms = 0 if self.lease.verify else self.fleet.store.redis.pttl(self._rest_mark)
        return Requeue(left_ms / 1000) if left_ms > 0 else None

    @property
    def _rest_mark(self) -> str:
        return f"rf:resting:{self._subject.metadata['uid']}:{self._generation}"

    def spend(self, api: str, check: Callable[[], object] | None = None) -> None:
        """Wait for the fleet's budget to allow one attempt on an outside API.

        The wait ends when the run does. A caller with a stricter `check` gives it here.
        """
        lease = self.lease
        self.fleet.limiter.spend(api, lease.priority, lease.token, self._began, check or self.check)

    @contextmanager
    def locked(self, side: Side, *, wait_seconds: float = 60) -> Iterator[None]:
        """Hold the reader-writer lock, which `check` then covers too. Raises LockBusy."""
        with self.fleet.lock.holding(
            side, wait_seconds=wait_seconds, check=self.check, run=self.lease.token
        ) as hold:
            self._holds[f"{side} lock"] = hold
            try:
                yield
            finally:
                del self._holds[f"{side} lock"]

    def _still_allowed(self) -> None:
        for name, hold in list(self._holds.items()):
            if not hold.valid:
                raise Interrupted(f"The run lost its {name}, and was stopped.")
        if not self.lease.permitted.is_set():
            raise Interrupted(
                "The run was stopped, because the controller that this fleet replaces may be "
                "running. `reconfleet status` says more."
            )
        if time.monotonic() > self.deadline:
            raise Interrupted("The run passed its timeout, and was stopped.")


class FleetController(Controller):
    """A controller that sees to its own finalizer and reports its own failures.

    Its reconcile function is also called during deletion. Controllers of one `lane` share its
    slots. Without `sharded`, all keys go to shard 0. `replaces` names the Lease of an older
    controller: no key runs while that one holds it.
    """

    def __init__(
        self,
        api_version: str,
        kind: str,
        *,
        lane: str,
        concurrency: int = 1,
        timeout: float = 600,
        view: View = user_edits,
        backoff_cap_seconds: float = 300,
        resync_seconds: float = 0,
        sharded: bool = True,
        replaces: str = "",
    ) -> None:
        super().__init__(api_version, kind, concurrency=concurrency, timeout=timeout)
        definition = self._definition
        definition.built_in, definition.lane, definition.view = True, lane, view
        definition.backoff_cap_seconds = backoff_cap_seconds
        definition.resync_seconds = resync_seconds
        definition.sharded, definition.replaces = sharded, replaces

    def run(self, function: Callable[[Object, FleetContext], Requeue | None]) -> None:
        """As `reconcile`, for a function that wants the whole context."""
        self._definition.reconcile = function

    def when_gone(self, function: Callable[[FleetContext], Requeue | None]) -> None:
        """Run this for a key whose object does not exist."""
        self._definition.without_object = function

    def on_worker_start(self, function: Callable[[Fleet], object]) -> None:
        self._definition.on_worker_start = function

    def depends_on(
        self,
        api_version: str,
        kind: str,
        *,
        view: View = any_edit,
        known_as: Names = own_name,
        through: bool = False,
        express_if: Callable[[Object], bool] | None = None,
    ) -> Callable[[_Names], _Names]:
        """See `Watch`. Names are only compared, so both sides may agree on one like `shop/*`."""

        def register(needs: _Names) -> _Names:
            watch = Watch(
                api_version,
                kind,
                needs,
                known_as,
                view=view,
                through=through,
                express_if=express_if,
            )
            self._definition.watches.append(watch)
            return needs

        return register

    def triggered_by(
        self, api_version: str, kind: str, affects: Names, *, view: View = any_edit
    ) -> None:
        """Run those of our objects that the old or the new form of a watched object names."""
        self._definition.watches.append(Watch(api_version, kind, affects=affects, view=view))


class Job(FleetController):
    """Work with one key and no object. The watcher starts it, and `Requeue` keeps it going."""

    def __init__(
        self, kind: str, function: Callable[[FleetContext], Requeue], **options: Any
    ) -> None:
        super().__init__(JOB_API, kind, **options)
        self._definition.is_job = True
        self.when_gone(function)
