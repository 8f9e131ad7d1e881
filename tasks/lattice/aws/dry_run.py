"""An AWS client for dry runs: it makes reads, and only records writes."""

import re
from dataclasses import dataclass
from typing import Any

from tasks.lattice.aws.client import Aws
from tasks.lattice.aws.sdk import LATTICE
from tasks.lattice.model.desired import Json
from tasks.lattice.settings import LatticeSettings

_ACTIONS = {"Create": "create", "Register": "create", "Delete": "delete", "Deregister": "delete"}
_READS = ("Get", "List", "Describe")


@dataclass(frozen=True)
class PlannedChange:
    action: str
    what: str
    operation: str


class _Unmetered:
    """A plan runs outside the fleet, one call at a time, and backs off when throttled."""

    run = None

    def spend(self, api: str) -> None:
        return

    def throttled(self, api: str) -> None:
        return


class DryRunAws(Aws):
    is_dry_run = True

    def __init__(self, settings: LatticeSettings) -> None:
        super().__init__(settings, _Unmetered())
        self.changes: list[PlannedChange] = []
        self._planned: dict[str, Json] = {}

    def write(self, operation: str, what: str, **params: Any) -> Json:
        verb = re.split(r"(?<=[a-z])(?=[A-Z])", operation)[0]
        self.changes.append(PlannedChange(_ACTIONS.get(verb, "change"), what, operation))
        if verb != "Create":
            return {}
        id_ = f"planned-{len(self._planned)}"
        arn = f"arn:aws:vpc-lattice:{self.settings.region}:{self.account}:planned/{id_}"
        answer = params | {"id": id_, "arn": arn, "status": "ACTIVE"}
        self._planned |= {id_: answer, arn: answer}
        return answer

    def call(self, operation: str, *, api: str = LATTICE, **params: Any) -> Json:
        if not operation.startswith(_READS):
            raise RuntimeError(f"A plan must not call {operation}.")
        for value in params.values():
            if isinstance(value, str) and value in self._planned:
                return self._planned[value]
        return super().call(operation, api=api, **params)
