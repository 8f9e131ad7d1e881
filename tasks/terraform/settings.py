"""The Terraform controller's settings."""

from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import BeforeValidator, Field, field_validator
from pydantic_settings import NoDecode

from app.api import Concurrency, EnvSettings, Key, Switch
from tasks.terraform.model.durations import parse_duration


def _seconds(value: object) -> object:
    return parse_duration(value.strip()) if isinstance(value, str) else value


def _items(value: object) -> object:
    if not isinstance(value, str):
        return value
    return [item.strip() for item in value.split(",") if item.strip()]


def _flag(name: str, command: str = "worker") -> object:
    """provider-terraform's flags are other names for our settings."""
    return Field(json_schema_extra={"flag": name, "command": command})


_NAMESPACE = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_Item = TypeVar("_Item")
_CommaList = Annotated[tuple[_Item, ...], NoDecode, BeforeValidator(_items)]

Duration = Annotated[
    float, BeforeValidator(_seconds), Field(description="a duration such as 0s, 90s or 1h30m")
]
Interval = Annotated[
    Duration, Field(ge=1, description="a duration of at least 1s, such as 90s, 10m or 1h30m")
]


class TerraformSettings(EnvSettings):
    """Durations are in seconds."""

    workspace_max_concurrent_reconciles: Annotated[Concurrency, _flag("--max-reconcile-rate")] = 1
    workspace_poll: Annotated[Interval, _flag("--poll")] = 600
    workspace_poll_jitter: Annotated[Duration, _flag("--poll-jitter")] = 60
    workspace_timeout: Annotated[Interval, _flag("--timeout")] = 1200
    enable_workspace_sharding: Annotated[Switch, _flag("--enable-workspace-sharding", "watch")] = (
        False
    )
    workspace_state_namespace: str = Field(
        "", pattern=rf"^({_NAMESPACE})?$", description="a namespace's name"
    )
    workspace_approval: Annotated[
        Literal["never", "destructive", "always"],
        BeforeValidator(lambda value: str(value).strip().lower()),
        Field(description="never, destructive or always"),
    ] = "never"
    workspace_allow_local_state: Switch = False
    workspace_trusted_namespaces: _CommaList[
        Annotated[str, Field(pattern=rf"^(\*|{_NAMESPACE})$")]
    ] = Field((), description="namespaces' names with commas between, or *")
    workspace_shared_env: _CommaList[Annotated[str, Field(pattern=r"^[^\s=*]+$")]] = Field(
        (), description="variables' names with commas between"
    )
    workspace_shared_paths: _CommaList[Annotated[str, Field(pattern=r"^/")]] = Field(
        (), description="absolute paths with commas between"
    )
    terraform_binary: str = ""
    xp_tf_dir: Path = Path("/tf")

    @field_validator("xp_tf_dir")
    @classmethod
    def _absolute(cls, value: Path) -> Path:
        """The CLI runs in another directory, and is given paths under this one."""
        return value.absolute()

    def believes(self, other: Key, own: Key) -> bool:
        """Whether another Workspace's annotations may stop this one. Any team can forge its own."""
        return other.namespace == own.namespace or not self.confines(other.namespace)

    def confines(self, namespace: str) -> bool:
        """Whether a namespace's Workspaces run confined. Cluster-scoped ones, with "", do not."""
        return bool(namespace) and {namespace, "*"}.isdisjoint(self.workspace_trusted_namespaces)
