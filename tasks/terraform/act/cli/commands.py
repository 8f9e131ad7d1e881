"""The commands that we give the CLI, and one work directory in which to run them."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tasks.terraform.act.cli.process import Launcher, Listener
from tasks.terraform.act.deadline import KILL_AFTER_SECONDS
from tasks.terraform.model.diagnostics import CommandFailed, Finished, StopCheck
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.records import INIT

log = logging.getLogger(__name__)

PLAN_HAS_CHANGES = 2
_PRINT_A_DOCUMENT = ("show", "state pull", "workspace list")


@dataclass(frozen=True)
class Command:
    name: str
    arguments: Sequence[str] = field(default=(), repr=False)
    workspace: str | None = None
    """The CLI workspace to select in place of the Workspace's own."""
    verb: str = ""
    """What the CLI is told, if that is not `name`."""
    env: Mapping[str, str] = field(default_factory=dict, repr=False)

    def check(self, finished: Finished) -> None:
        """Raise unless the command did its work. It may have done so despite a signal."""
        if finished.code == 0 and not isinstance(finished.interruption, WorkspaceError):
            return
        if finished.interruption:
            raise finished.interruption
        if not (self.name == "plan" and finished.code == PLAN_HAS_CHANGES and not finished.crashed):
            raise CommandFailed(self.name, finished)


def init(backend_file: str | None, extra: Sequence[str], workspace: str) -> Command:
    backend = [f"-backend-config={backend_file}"] if backend_file else []
    return Command(INIT, ["-input=false", *backend, *extra], workspace)


def plan(
    out: Path | None, variables: Sequence[str], extra: Sequence[str], *, lock: bool
) -> Command:
    flags = ["-input=false", "-detailed-exitcode", "-lock=false", *([f"-out={out}"] if out else [])]
    # The last flag wins, and no extra argument may hide a lock that we are looking for.
    return Command("plan", [*flags, *variables, *extra, *(["-lock=true"] if lock else [])])


def apply(variables: Sequence[str], extra: Sequence[str]) -> Command:
    return Command("apply", ["-input=false", "-auto-approve", *variables, *extra])


def destroy(variables: Sequence[str], extra: Sequence[str]) -> Command:
    return Command("destroy", ["-input=false", "-auto-approve", *variables, *extra])


def apply_saved(name: str, file: Path, extra: Sequence[str]) -> Command:
    """Carry out a saved plan, as the `apply` or the `destroy` that it was made for."""
    # The caller has shared out this variable's arguments between the plan and `extra`.
    env = {"TF_CLI_ARGS_apply": ""}
    return Command(name, ["-input=false", *extra, str(file)], verb="apply", env=env)


def show(file: Path) -> Command:
    return Command("show", ["-json", str(file)])


def list_workspaces() -> Command:
    return Command("workspace list", workspace="default")


def pull() -> Command:
    return Command("state pull")


def push(file: Path) -> Command:
    return Command("state push", [str(file)])


def unlock(lock_id: str, workspace: str) -> Command:
    return Command("force-unlock", ["-force", "--", lock_id], workspace)


def delete_workspace(name: str) -> Command:
    return Command("workspace delete", [name], workspace="default")


@dataclass(frozen=True)
class Terraform:
    """The CLI, set up for one Workspace. Every launch goes through here, with one environment."""

    binary: str
    launcher: Launcher
    directory: Path
    workspace: str
    label: str
    """Names the Workspace in the log."""
    redact: Callable[[str], str]
    variables: Mapping[str, Sequence[str]] = field(repr=False)
    """The arguments that pass them, for each command that needs them and makes no plan."""
    follow: Callable[[str], Listener] | None = None
    """Is told each command's name as it starts, and returns what takes its output."""

    def launch(self, command: Command, should_stop: StopCheck) -> Finished:
        # Selecting by variable needs no launch of `workspace select` or `workspace new`.
        workspace = command.workspace or self.workspace
        launcher = self.launcher.with_env({**command.env, "TF_WORKSPACE": workspace})
        if self.follow:
            launcher = launcher.with_listener(self.follow(command.name))
        verb = command.verb or command.name
        argv = [self.binary, *verb.split(), "-no-color", *self.variables.get(command.name, ())]
        finished = launcher.run(
            [*argv, *command.arguments],
            self.directory,
            should_stop,
            KILL_AFTER_SECONDS,
            whole_output=command.name in _PRINT_A_DOCUMENT,
        )
        log.debug("%s: %s exited with %d", self.label, command.name, finished.code)
        return finished

    def run(self, command: Command, should_stop: StopCheck) -> Finished:
        finished = self.launch(command, should_stop)
        command.check(finished)
        return finished
