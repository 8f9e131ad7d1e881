"""Test a controller against a real API server, Redis, watcher and worker.

It needs the `sandbox` extra. The controller runs in other processes, so patching its module in
the test has no effect on it.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self, TypeVar

import yaml

from app.api import Object
from app.kube.client import Kube

__all__ = ["Harness"]

_T = TypeVar("_T")


class Harness:
    """Runs `controllers`, written as in CONTROLLERS, for the length of a `with`.

    `crds` is a file or folder of CRDs to install, beside those of its plug-ins and models. `env`
    is added to the fleet's environment, and `replicas` is the number of workers. Models and
    `validate` functions judge each `apply`, which raises KubeError if it is refused.

    Starting takes several seconds, so share one between tests. The namespace is `default` unless
    another is given.
    """

    def __init__(
        self,
        controllers: str,
        *,
        crds: str | Path | None = None,
        env: Mapping[str, str] | None = None,
        replicas: int = 1,
    ) -> None:
        self._arguments = [controllers, str(replicas), *([str(crds)] if crds else [])]
        self._env = dict(env or {})
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            self._home = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
            errors = cleanup.enter_context((self._home / "errors").open("w+"))
            argv = [sys.executable, "-P", "-m", "app.sandbox.harness", str(self._home)]
            pipe = subprocess.PIPE
            child = cleanup.enter_context(
                subprocess.Popen(argv + self._arguments, stdin=pipe, stdout=pipe, stderr=errors)
            )
            assert child.stdin
            assert child.stdout
            # The fleet can then import whatever the test can.
            env = {"PYTHONPATH": os.pathsep.join(_importable()), **self._env}
            child.stdin.write(json.dumps(env).encode() + b"\n")
            child.stdin.flush()
            if not (line := child.stdout.readline()):
                child.wait()
                errors.seek(0)
                raise RuntimeError(f"The harness did not start. {errors.read()}")
            self._kube = Kube(json.loads(line)["KUBECONFIG"])
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def apply(self, manifest: str | Mapping[str, Any]) -> None:
        """Create or update the objects in YAML text, or one given as a dictionary."""
        bodies = yaml.safe_load_all(manifest) if isinstance(manifest, str) else [manifest]
        for body in filter(None, bodies):
            metadata = {"namespace": "default", **body["metadata"]}
            self._kube.apply({**body, "metadata": metadata}, manager="harness")

    def get(
        self, api_version: str, kind: str, name: str, *, namespace: str = "default"
    ) -> Object | None:
        found = self._kube.get(api_version, kind, namespace, name)
        return None if found is None else Object(found)

    def delete(self, api_version: str, kind: str, name: str, *, namespace: str = "default") -> None:
        self._kube.delete(api_version, kind, namespace, name)

    def wait_until(self, condition: Callable[[], _T | None], *, timeout: float = 30) -> _T:
        """Return the condition's first true value, or fail with the end of the fleet's logs."""
        deadline = time.monotonic() + timeout
        while not (value := condition()):
            if time.monotonic() > deadline:
                logs = sorted((self._home / "logs").glob("*.log"))
                ends = [line for log in logs for line in log.read_text().splitlines()[-8:]]
                raise AssertionError("\n".join([f"Still false after {timeout:g} s.", *ends]))
            time.sleep(0.05)
        return value


def _importable() -> Iterator[str]:
    """A folder with an `app` or `tasks` of its own is left out, since it would shadow ours."""
    ours = Path(__file__).parents[1]
    for folder in map(Path, filter(None, sys.path)):
        shadows = any(folder.joinpath(n).exists() for n in ("app", "app.py", "tasks", "tasks.py"))
        if folder == ours or not shadows:
            yield str(folder)
