"""Follow every object of one kind: list, watch, and list again when the watch cannot resume.

A failed or partial list reports nothing as gone. Objects are not kept, so memory is the
handler's business.
"""

import logging
import random
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Protocol

from app.kube.client import Kube
from app.kube.errors import Expired, Forbidden, KindNotServed, KubeError
from app.kube.transport import Json

log = logging.getLogger(__name__)

_WATCH_SECONDS = (20, 30)
_RETRY_SECONDS = (0.2, 0.5, 1, 2, 3)
_SILENT_SECONDS = 120


class EventHandler(Protocol):
    def listed(self, objects: Iterator[Json]) -> None:
        """Take every object that exists. If the iterator raises, the list was not whole."""

    def changed(self, current: Json) -> None: ...

    def deleted(self, last: Json) -> None: ...


class Informer:
    def __init__(
        self,
        kube: Kube,
        api_version: str,
        kind: str,
        handler: EventHandler,
        *,
        namespace: str = "",
        labels: str = "",
        metadata_only: bool = False,
        resume_at: str = "",
    ) -> None:
        """With `resume_at`, the first list is of that version if the server still has it."""
        self.kind = kind
        self.version = ""
        """The resourceVersion up to which the handler has been given everything."""
        self.resumed = False
        """Whether the first list was at `resume_at`, or there was nothing to watch then or now."""
        self.problem: KubeError | None = None
        self.settled = threading.Event()
        """Set once the first list has ended, or was refused for want of a CRD or permission."""
        self._kube = kube
        self._scope = (api_version, kind, namespace, labels)
        self._metadata_only = metadata_only
        self._handler = handler
        self._resume_at = resume_at
        self._must_list = True
        self._stopped = threading.Event()
        self._last_progress = time.monotonic()

    @property
    def silent(self) -> bool:
        """True if the loop has neither heard from the server nor failed for far too long."""
        return time.monotonic() - self._last_progress > _SILENT_SECONDS

    def start(self) -> None:
        threading.Thread(target=self._follow, name=f"watch-{self.kind}", daemon=True).start()

    def stop(self) -> None:
        """Stop calling the handler. The thread ends with its current request."""
        self._stopped.set()

    def _follow(self) -> None:
        failures, is_new = 0, not self._resume_at
        while not self._stopped.is_set():
            self._last_progress = began = time.monotonic()
            pause = 0.0
            try:
                if self._must_list:
                    self._list()
                self._watch()
                self._set_problem(None)
            except Expired:
                self._must_list, self._resume_at = True, ""
            except KubeError as refusal:
                error = self._as_expected(refusal)
                self._set_problem(error)
                pause = error.retry_after_seconds
                # A broken connection leaves no gap, and nor does a server that is too busy.
                if error.status not in (0, 429):
                    self._must_list, self._resume_at = True, ""
                if isinstance(error, KindNotServed | Forbidden):
                    self.resumed |= is_new and not self.settled.is_set()
                    self.settled.set()
            except Exception:
                log.exception("Watching %s failed, so it will be listed again", self.kind)
                self._must_list, self._resume_at = True, ""
            if time.monotonic() - began > max(_RETRY_SECONDS):
                failures = 0
            else:
                pause = max(pause, _RETRY_SECONDS[min(failures, len(_RETRY_SECONDS) - 1)])
                failures += 1
            self._stopped.wait(pause * random.uniform(1, 1.25))

    def _list(self) -> None:
        version = ""

        def objects() -> Iterator[Json]:
            nonlocal version
            for page in self._kube.pages(
                *self._scope, metadata_only=self._metadata_only, version=self._resume_at
            ):
                self._last_progress = time.monotonic()
                version = page["metadata"]["resourceVersion"]
                yield from page["items"]

        self._handler.listed(objects())
        self.version, self._must_list = version, False
        self.resumed |= bool(self._resume_at)
        self.settled.set()
        self._set_problem(None)

    def _watch(self) -> None:
        seconds = random.randint(*_WATCH_SECONDS)
        for event in self._kube.watch(
            *self._scope, since=self.version, seconds=seconds, metadata_only=self._metadata_only
        ):
            if self._stopped.is_set():
                return
            self._last_progress = time.monotonic()
            body = event["object"]
            body["kind"] = self.kind
            if event["type"] == "DELETED":
                self._handler.deleted(body)
            elif event["type"] != "BOOKMARK":
                self._handler.changed(body)
            self.version = body["metadata"]["resourceVersion"]

    def _as_expected(self, error: KubeError) -> KubeError:
        """Roles grant nothing on a kind with no namespace, so it is as if it were not installed."""
        api_version, kind, namespace, _ = self._scope
        with suppress(KubeError):
            is_refused = isinstance(error, Forbidden) and namespace
            if is_refused and not self._kube.resource(api_version, kind).namespaced:
                return KindNotServed("It has no namespace, and the fleet has only Roles.", 403)
        return error

    def _set_problem(self, problem: KubeError | None) -> None:
        """Log each change of state once."""
        if problem and type(problem) is not type(self.problem):
            level = logging.INFO if isinstance(problem, KindNotServed) else logging.WARNING
            log.log(level, "Not watching %s for now. %s", self.kind, problem)
        elif self.problem and not problem:
            log.info("Watching %s", self.kind)
        self.problem = problem
