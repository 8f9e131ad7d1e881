"""This worker, as the records on a Workspace describe it."""

import math
from functools import cached_property

from app.api.fleet import Fleet
from app.kube.errors import Forbidden
from app.kube.transport import Json
from tasks.terraform.settings import TerraformSettings
from tasks.terraform.state.ledger import Pod

_SAVING_SECONDS = 120


class Replica:
    def __init__(self, fleet: Fleet, settings: TerraformSettings) -> None:
        self.name = fleet.settings.replica
        self.state_namespace = settings.workspace_state_namespace or fleet.settings.namespace
        self.stopping = fleet.stopping.is_set
        self._fleet = fleet

    @property
    def pod(self) -> Pod | None:
        """Without one, only this host can later prove that a run of ours has ended."""
        return Pod.model_validate(self._pod["metadata"]) if self._pod else None

    @property
    def drain_seconds(self) -> float:
        """How long an apply may go on after SIGTERM, and still save its state before SIGKILL."""
        if self._pod is None:
            return math.inf
        grace = float(self._pod["spec"]["terminationGracePeriodSeconds"])
        return grace - min(_SAVING_SECONDS, grace / 2)

    @cached_property
    def _pod(self) -> Json | None:
        settings = self._fleet.settings
        try:
            return self._fleet.kube.get("v1", "Pod", settings.namespace, settings.pod_name)
        except Forbidden:
            return None
