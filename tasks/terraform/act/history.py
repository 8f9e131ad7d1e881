"""Keep a Workspace's history as WorkspaceRuns in its namespace, where its team can read them.

They have no owner, since the record of a destroy must outlive the Workspace.
"""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_fixed

from app.api import Conflict, Key, KindNotServed, KubeClient, KubeError, NotFound, Runtime
from tasks.terraform.model import limits
from tasks.terraform.model.history import API, RUN, Ledger, RunSpec
from tasks.terraform.model.keys import Json, api_version_of

_LEDGER_LABEL = "reconfleet.io/ledger"
_SWEEP_EVERY_SECONDS = 3600
_LOGGED_CHANGES = 3


class RunStore:
    def __init__(
        self, runtime: Runtime, key: Key, kube: KubeClient | None = None, attempts: int = 1
    ) -> None:
        self._kube, self._key = kube or runtime.kube, key
        self._namespace = key.namespace or runtime.namespace
        self._retrying = Retrying(
            retry=retry_if_exception(_is_transient),
            stop=stop_after_attempt(attempts),
            wait=wait_fixed(0.5),
            reraise=True,
        )

    def read(self, number: int) -> RunSpec | None:
        found = self._retrying(self._kube.get, API, RUN, self._namespace, self._name(number))
        return RunSpec.model_validate(found["spec"]) if found else None

    def head(self) -> tuple[RunSpec, Ledger]:
        found = self.read(0) or RunSpec()
        return found, found.ledger or Ledger()

    def newest_first(self, ledger: Ledger, most: int = limits.KEPT_RUNS) -> Iterator[RunSpec]:
        return filter(None, map(self.read, ledger.numbers[::-1][:most]))

    def add(self, run: RunSpec) -> None:
        """Store a run under its number, or the next that is free, which it is then given."""
        while True:
            with suppress(Conflict):
                return self._create(run)
            if (found := self.read(run.number)) and found.started == run.started:
                return self.write(run)  # An earlier request got through, and its answer was lost.
            run.number += 1

    def write(self, run: RunSpec) -> None:
        patch = [{"op": "add", "path": "/spec", "value": self._spec(run)}]
        try:
            self._retrying(
                self._kube.patch, API, RUN, self._namespace, self._name(run.number), patch
            )
        except NotFound:
            self._create(run)

    def delete(self, *numbers: int) -> None:
        for number in numbers:
            self._retrying(self._kube.delete, API, RUN, self._namespace, self._name(number))

    def _create(self, run: RunSpec) -> None:
        metadata: Json = {"namespace": self._namespace, "name": self._name(run.number)}
        if not run.number:
            metadata["labels"] = {_LEDGER_LABEL: "true"}
        head = {"apiVersion": API, "kind": RUN, "metadata": metadata}
        self._retrying(self._kube.create, head | {"spec": self._spec(run)})

    def _spec(self, run: RunSpec) -> Json:
        return run.as_json() | {"workspace": str(self._key), "action": run.action}

    def _name(self, number: int) -> str:
        digest = hashlib.sha256(str(self._key).encode()).hexdigest()[:10]
        return f"{self._key.name[:200].rstrip('.-')}-{digest}-{number}"


def _is_transient(error: BaseException) -> bool:
    if not isinstance(error, KubeError) or isinstance(error, KindNotServed):
        return False
    return error.status == 0 or error.status >= 500


def read_history(runtime: Runtime, key: Key) -> list[Json]:
    store, entries = RunStore(runtime, key), []
    for run in store.newest_first(store.head()[1]):
        entry = run.model_dump(exclude={"workspace", "attempts", "ledger"})
        times = f" {run.attempts} times" if run.attempts > 1 else ""
        entries.append(entry | {"result": run.result + times})
    return entries


def read_logs(runtime: Runtime, key: Key) -> str:
    store = RunStore(runtime, key)
    head, ledger = store.head()
    runs = sorted([head, *store.newest_first(ledger, _LOGGED_CHANGES)], key=lambda r: r.started)
    return "\n\n".join(run.log for run in runs if run.log)


def keep_sweeping(runtime: Runtime) -> None:
    while not runtime.stopping.wait(_SWEEP_EVERY_SECONDS):
        with suppress(KindNotServed):
            sweep(runtime, datetime.now(UTC))


def sweep(runtime: Runtime, now: datetime) -> None:
    """Delete the history of each Workspace that is gone, once its last run is long enough ago."""
    oldest = now - timedelta(days=limits.GONE_HISTORY_DAYS)
    for namespace in runtime.watched_namespaces or ("",):
        for found in runtime.kube.list(API, RUN, namespace, _LEDGER_LABEL):
            head = RunSpec.model_validate(found["spec"])
            if head.ledger and datetime.fromisoformat(head.ledger.written) < oldest:
                key = Key.parse(head.workspace)
                with suppress(KindNotServed):  # Its Workspaces may come back with the CRD.
                    if runtime.kube.get(api_version_of(key.type), *key[1:]) is None:
                        RunStore(runtime, key).delete(*head.ledger.numbers, 0)
