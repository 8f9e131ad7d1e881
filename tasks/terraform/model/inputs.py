"""Everything that one pass gives the CLI, with every reference already resolved."""

from dataclasses import dataclass, field

from tasks.terraform.model.resources import Format, LocalKeyRef, Parameters, ProviderConfigSpec
from tasks.terraform.read.sources.modules import Source


@dataclass(frozen=True)
class Inputs:
    workspace: str
    """The name of the CLI workspace."""
    source: Source
    parameters: Parameters[LocalKeyRef] = field(repr=False)
    config: ProviderConfigSpec = field(repr=False)
    env: dict[str, str] = field(repr=False)
    var_files: list[tuple[Format, bytes]] = field(repr=False)
    credentials: dict[str, bytes] = field(repr=False)
