"""Everything that one run gives the CLI, with every reference already resolved."""

from dataclasses import dataclass, field

from tasks.terraform.model.resources import Format, LocalKeyRef, Parameters, ProviderConfigSpec


@dataclass(frozen=True)
class InlineSource:
    text: str = field(repr=False)
    filename: str

    @property
    def identity(self) -> str:
        return self.filename


@dataclass(frozen=True)
class FluxSource:
    """The artifact of a Flux source."""

    url: str
    digest: str

    @property
    def identity(self) -> str:
        return "flux"


@dataclass(frozen=True)
class RemoteSource:
    address: str = field(repr=False)

    @property
    def identity(self) -> str:
        return self.address


ModuleSource = InlineSource | FluxSource | RemoteSource
"""Where a module comes from. Revisions can be compared only while its `identity` is the same."""


@dataclass(frozen=True)
class Revision:
    id: str = ""
    """A commit, or a digest of the content."""
    etag: str = ""


@dataclass(frozen=True)
class Identity:
    """A ServiceAccount's credentials, which last for one run."""

    kubeconfig: str = field(repr=False)
    aws_token: str = field(default="", repr=False)
    aws_env: dict[str, str] = field(default_factory=dict)
    """The role that `aws_token` may assume, and the name of the session."""


@dataclass(frozen=True)
class Inputs:
    workspace: str
    """The name of the CLI workspace."""
    source: ModuleSource
    parameters: Parameters[LocalKeyRef] = field(repr=False)
    config: ProviderConfigSpec = field(repr=False)
    env: dict[str, str] = field(repr=False)
    var_files: list[tuple[Format, bytes]] = field(repr=False)
    credentials: dict[str, bytes] = field(repr=False)
    namespace: str
    """The Workspace's own, which is empty if it is cluster-scoped."""
    identity: Identity | None
    secrets: list[str] = field(repr=False)
    """What `env` and `var_files` took from Secrets."""
    referenced: dict[str, str] = field(repr=False)
    """What it read from other objects that may go before it does, in base64, by object and key."""
