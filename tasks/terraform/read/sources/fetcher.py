"""What every kind of source needs in order to fetch, and what it hands back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self, TypeVar, TypeVarTuple

from tasks.terraform.model.diagnostics import CommandFailed, Finished, StopCheck
from tasks.terraform.model.inputs import Revision
from tasks.terraform.read.sources import tree

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_GRACE_SECONDS = 2


class ProcessRunner(Protocol):
    """Runs child processes in the Workspace's environment."""

    @property
    def env(self) -> Mapping[str, str]: ...

    def with_env(self, extra: Mapping[str, str]) -> Self: ...

    def call(self, function: Callable[[*Ts], T], *arguments: *Ts) -> T: ...

    def run(
        self, argv: Sequence[str], cwd: Path, should_stop: StopCheck, grace_seconds: float
    ) -> Finished: ...


@dataclass(frozen=True)
class Fetched:
    revision: Revision
    root: Path | None = None
    """None when the revision is the one that we already have."""
    subdirectory: str = ""


@dataclass(frozen=True)
class Fetcher:
    scratch: Path
    launcher: ProcessRunner
    should_stop: StopCheck
    binary: str
    known: Revision
    """The revision that the work directory holds already."""

    def raise_if_stopped(self) -> None:
        """Raise if the run must end."""
        if reason := self.should_stop():
            raise reason

    def run(self, argv: Sequence[str], cwd: Path, env: Mapping[str, str] | None = None) -> str:
        """Run a program that downloads into the scratch directory, stopping it at the limits."""

        def should_stop() -> Exception | None:
            tree.check_size(self.scratch)
            return self.should_stop()

        launcher = self.launcher.with_env(env or {})
        finished = launcher.run(argv, cwd, should_stop, _GRACE_SECONDS)
        if finished.interruption:
            raise finished.interruption
        if finished.code:
            raise CommandFailed(f"{Path(argv[0]).name} {argv[1]}", finished)
        return finished.stdout.decode(errors="replace")
