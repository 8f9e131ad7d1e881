"""The worker that this process is: its name, its Pod, and how long it has left when it stops."""

import math
import time
from contextlib import suppress
from functools import cached_property

from app.api import Forbidden, KubeError, Runtime
from tasks.terraform.model.keys import Json
from tasks.terraform.model.records import PodRef
from tasks.terraform.settings import TerraformSettings

_SAVING_SECONDS = 120
_REREAD_SECONDS = 2


class LocalWorker:
    def __init__(self, runtime: Runtime, settings: TerraformSettings) -> None:
        self.name, self.settings = runtime.replica, settings
        self.state_namespace = settings.workspace_state_namespace or runtime.namespace
        self.stopping = runtime.stopping.is_set
        self.wait_for_stop = runtime.stopping.wait
        self._runtime = runtime
        self._deletion_grace_seconds: float | None = None
        self._reread_at = -math.inf

    @property
    def pod(self) -> PodRef | None:
        """None outside Kubernetes. Only this host can then prove that its command has ended."""
        return PodRef.model_validate(self._pod["metadata"]) if self._pod else None

    def drain_seconds(self) -> float:
        """Return how long after SIGTERM an apply may run, and still save its state before SIGKILL.

        Whoever deletes a Pod may give it less time than its spec asks for, and may shorten that
        time again later. So ask repeatedly while the worker is stopping.
        """
        if self._pod is None:
            return math.inf
        if time.monotonic() >= self._reread_at:
            with suppress(KubeError):  # The last answer stands.
                self._deletion_grace_seconds = self._read_deletion_grace(self._pod["metadata"])
            self._reread_at = time.monotonic() + _REREAD_SECONDS
        grace = self._deletion_grace_seconds
        if grace is None:
            grace = float(self._pod["spec"]["terminationGracePeriodSeconds"])
        return grace - min(_SAVING_SECONDS, grace / 2)

    def _read_deletion_grace(self, metadata: Json) -> float | None:
        found = self._runtime.kube.get("v1", "Pod", metadata["namespace"], metadata["name"])
        if found is None or found["metadata"]["uid"] != metadata["uid"]:
            return 0  # It was deleted by force, and may be killed at any moment.
        grace: float | None = found["metadata"].get("deletionGracePeriodSeconds")
        return grace

    @cached_property
    def _pod(self) -> Json | None:
        name = self._runtime.settings["POD_NAME"]
        try:
            return self._runtime.kube.get("v1", "Pod", self._runtime.namespace, name)
        except Forbidden:
            return None
