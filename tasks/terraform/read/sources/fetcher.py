"""What every kind of source needs in order to fetch, and what it hands back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tasks.terraform.act.cli.process import Launcher, Watch
from tasks.terraform.model.diagnostics import CommandFailed
from tasks.terraform.read.sources import tree

_GRACE_SECONDS = 2


@dataclass(frozen=True)
class Revision:
    id: str = ""
    """A commit, or a digest of the content."""
    etag: str = ""


@dataclass(frozen=True)
class Fetched:
    revision: Revision
    root: Path | None = None
    """None when the revision is the one that we already have."""
    subdirectory: str = ""


@dataclass(frozen=True)
class Fetcher:
    scratch: Path
    launcher: Launcher
    watch: Watch
    binary: str
    known: Revision

    def checkpoint(self) -> None:
        """Raise if the pass must end."""
        if objection := self.watch():
            raise objection

    def run(self, argv: Sequence[str], cwd: Path, env: Mapping[str, str] | None = None) -> str:
        """Run a program that downloads into the scratch directory, stopping it at the limits."""

        def watch() -> Exception | None:
            tree.check_size(self.scratch)
            return self.watch()

        launcher = replace(self.launcher, env={**self.launcher.env, **(env or {})})
        finished = launcher.run(argv, cwd, watch, _GRACE_SECONDS)
        if finished.interruption:
            raise finished.interruption
        if finished.code:
            raise CommandFailed(f"{Path(argv[0]).name} {argv[1]}", finished)
        return finished.stdout.decode(errors="replace")
