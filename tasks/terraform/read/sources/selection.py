"""Choose the part of a fetched source that goes into the work directory."""

from dataclasses import dataclass
from pathlib import Path

from tasks.terraform.read.sources import tree
from tasks.terraform.read.sources.fetcher import Fetched, ProcessRunner


@dataclass(frozen=True)
class Selection:
    launcher: ProcessRunner
    root: Path
    subtree: str
    files: list[str]
    digest: str
    subdirectory: str = ""
    """Where the module is in the copy."""

    def copy(self, destination: Path) -> None:
        self.launcher.call(tree.copy, self.root, self.subtree, destination)


def select(fetched: Fetched, entrypoint: str, launcher: ProcessRunner) -> Selection:
    """Select the module, with the rest of its source only if it calls that.

    Otherwise the module stays at the top, where provider-terraform has it, so that absolute paths
    in its state stay true.
    """

    def choose(root: Path) -> Selection:
        top = tree.select(root, fetched.subdirectory)
        if fetched.subdirectory and tree.calls_outside(top, entrypoint):
            within = str(top.relative_to(root.resolve()))
            return Selection(launcher, root, "", tree.names(root), tree.code_digest(root), within)
        return Selection(
            launcher, root, fetched.subdirectory, tree.names(top), tree.code_digest(top)
        )

    assert fetched.root is not None
    return launcher.call(choose, fetched.root)
