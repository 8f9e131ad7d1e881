"""Describe how a child process ended, and parse the errors that the CLI prints."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.provider_versions import ANNOTATION

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_FRAME = re.compile(r"^[╷╵│] ?", re.MULTILINE)
_LOG_LINE = re.compile(r"^\d{4}-\d\d-\d\dT\S+ \[[A-Z]+\].*\n", re.MULTILINE)
_LOCK_FIELD = re.compile(r"^ +(ID|Operation|Who|Created): +(.*)$", re.MULTILINE)
_GO_TIME = re.compile(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(?:\.\d+)?) ([+-]\d{4})")
_BLOCKED = re.compile(
    r"(Error: )?(Error (acquiring the state lock|locking)"
    r"|([Ee]rror loading|Failed to load) state:|the state is already locked"
    r"|Saved plan (is stale|does not match the given state))"
)
# "Newer provider" means that a replica which ran init later than this one wrote the state.
_WANTS_INIT = re.compile(r"(terraform|tofu)\s+init|Required plugins are not|newer\s+provider")
_RACE = re.compile(r"already exists|already locked|has been modified|Error: Saved plan ")
_KEPT_BYTES = 256 * 1024
# How the AWS, Google, Azure and Kubernetes clients, git and the kernel say that access is missing.
_LACKS_ACCESS = re.compile(
    r"(?i)no valid credential|NoCredentialProviders|unable to locate credentials|EC2 IMDS"
    r"|could not find default credentials|could not configure AzureCli|permission denied"
    r"|no configuration has been provided|in-cluster configuration|http://localhost/"
    r"|could not read Username|does not appear to be a git repository"
    r"|failed to get shared config profile"
)

DISK_IS_FULL = "the worker's disk is full. Enlarge the volume under XP_TF_DIR."
TRUST_REMEDY = "have an administrator add the namespace to WORKSPACE_TRUSTED_NAMESPACES"


StopCheck = Callable[[], Exception | None]
"""Called a few times a second while a child runs. It returns why to stop it, or None."""


@dataclass(frozen=True)
class Finished:
    """A child process that has exited."""

    code: int
    stdout: bytes
    stderr: bytes
    interruption: Exception | None = None
    """Why we signalled the child, if we did."""
    confined: bool = False

    @property
    def crashed(self) -> bool:
        """Whether it ended without the chance to tidy up. Go's own fatal errors exit with 2."""
        return self.code not in (0, 1, 2) or (self.code == 2 and b"\ngoroutine " in self.stderr)


@dataclass(frozen=True)
class StateLock:
    """A held state lock, as the CLI describes it."""

    id: str
    who: str
    operation: str
    created: datetime | None


class CommandFailed(WorkspaceError):
    """The CLI exited with an error. The message is its own, and may still hold secrets."""

    def __init__(self, command: str, finished: Finished) -> None:
        self.text = error_text(finished)
        super().__init__(f"{command}: {self.text}{_advice(self.text, finished.confined)}")

    @property
    def blocked(self) -> bool:
        """Whether the command could not lock or load the state, and so did nothing."""
        return bool(_BLOCKED.match(self.text))

    @property
    def lost_a_race(self) -> bool:
        """Whether the backend said that someone else had got there first."""
        return bool(self.lock or _RACE.search(self.text))

    @property
    def lock(self) -> StateLock | None:
        return parse_lock(self.text) if self.blocked else None

    @property
    def wants_init(self) -> bool:
        return bool(_WANTS_INIT.search(self.text))


def _advice(text: str, confined: bool) -> str:
    """Return what to say after an error whose cause or remedy the CLI cannot know."""
    text = " ".join(text.split())
    if re.search(r"(?i)no space left on device|disk quota exceeded", text):
        return f"\nThe cause: {DISK_IS_FULL}"
    if "previously-selected version" in text:
        return f"\nTo choose afresh, update the module's lock file or remove {ANNOTATION}."
    if confined and _LACKS_ACCESS.search(text):
        return (
            "\nThis run is confined, so it has neither the worker's identity nor its files. Give "
            "it credentials in its ProviderConfig or by the annotation "
            f"reconfleet.io/service-account, or {TRUST_REMEDY}."
        )
    return ""


def error_text(finished: Finished) -> str:
    """Return the errors that a command printed, without colour, frames or log lines."""
    if finished.code < 0:
        return f"killed by signal {-finished.code}. If that was for memory, raise the worker's."
    printed = finished.stderr.strip() or finished.stdout
    text = _FRAME.sub("", _COLOUR.sub("", printed[-_KEPT_BYTES:].decode(errors="replace")))
    text = _LOG_LINE.sub("", text)
    # What precedes the first error is progress, or a whole state that could not be saved.
    if first := re.search(r"^Error\b", text, re.MULTILINE):
        text = text[first.start() :]
    elif text.lstrip().startswith("Usage:"):
        return "it did not accept its arguments. Check the extra ones in spec.forProvider."
    return re.sub(r"\n\s*\n+", "\n", text).strip() or f"exit status {finished.code}"


def parse_lock(text: str) -> StateLock | None:
    """Return the lock that a blocked command describes."""
    fields = dict(_LOCK_FIELD.findall(text.partition("Lock Info:")[2]))
    if not fields.get("ID"):
        return None
    stamp = _GO_TIME.match(fields.get("Created", ""))
    created = datetime.fromisoformat(stamp[1] + stamp[2]).astimezone(UTC) if stamp else None
    return StateLock(fields["ID"], fields.get("Who", ""), fields.get("Operation", ""), created)
