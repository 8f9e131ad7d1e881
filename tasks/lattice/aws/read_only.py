"""The AWS client of `plan` and `doctor`, which run outside the fleet and its budget."""

from typing import Any

from tasks.lattice.aws.client import Aws
from tasks.lattice.model.desired import Json
from tasks.lattice.settings import LatticeSettings


class _Unmetered:
    """Calls are made one at a time, and back off when throttled."""

    run = None

    def spend(self, api: str) -> None:
        return

    def throttled(self, api: str) -> None:
        return


class ReadOnlyAws(Aws):
    def __init__(self, settings: LatticeSettings) -> None:
        super().__init__(settings, _Unmetered())

    def write(self, operation: str, what: str, **params: Any) -> Json:
        raise RuntimeError(f"This command must not call {operation}.")
