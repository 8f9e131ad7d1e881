"""provider-terraform's kinds, as we read them. Our CRDs are generated from these models.

`tf.upbound.io` is cluster-scoped, and its references name a namespace. `tf.m.upbound.io` is
namespaced, and a Workspace there can refer only to its own namespace. provider-opentofu's two
groups are the same, but for `TofuParameters`.
"""

from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from tasks.terraform.model import kinds

_CLI_LOGGING = "Copy the output of plan, apply and destroy to the worker's log."


class CrdModel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, frozen=True)


class LocalRef(CrdModel):
    name: str


class Ref(LocalRef):
    namespace: str


class LocalKeyRef(LocalRef):
    key: str


class KeyRef(LocalKeyRef):
    namespace: str


KeyRefT = TypeVar("KeyRefT", bound=LocalKeyRef, covariant=True)
Format = Literal["HCL", "JSON"]
Action = Literal["Observe", "Create", "Update", "Delete", "LateInitialize", "*"]


class Var(CrdModel):
    key: str
    value: str


class EnvVar(CrdModel, Generic[KeyRefT]):
    name: str
    value: str | None = None
    config_map_key_ref: KeyRefT | None = None
    secret_key_ref: KeyRefT | None = None


class VarFile(CrdModel, Generic[KeyRefT]):
    source: Literal["ConfigMapKey", "SecretKey"]
    format: Format = "HCL"
    config_map_key_ref: KeyRefT | None = None
    secret_key_ref: KeyRefT | None = None


class Parameters(CrdModel, Generic[KeyRefT]):
    source: Literal["Remote", "Inline", "Flux"] = Field(description="How to read `module`.")
    module: str = Field(description="The module's text, its address, or Kind::namespace/name.")
    inline_format: Format | None = Field(None, description="The syntax of an Inline module.")
    entrypoint: str = Field("", description="The directory of the module in which to run.")
    env: list[EnvVar[KeyRefT]] = Field(default_factory=list)
    vars: list[Var] = Field(default_factory=list)
    var_files: list[VarFile[KeyRefT]] = Field(default_factory=list, description="Override vars.")
    varmap: dict[str, Any] | None = Field(None, description="Overrides vars and varFiles.")
    init_args: list[str] = Field(default_factory=list)
    plan_args: list[str] = Field(default_factory=list)
    apply_args: list[str] = Field(default_factory=list)
    destroy_args: list[str] = Field(default_factory=list)
    cli_logging: bool | None = Field(
        None,
        alias="enableTerraformCLILogging",
        description=_CLI_LOGGING,
    )


class ResolutionPolicy(CrdModel):
    resolution: Literal["Required", "Optional"] = "Required"
    resolve: Literal["Always", "IfNotPresent"] | None = None


class ConfigRef(LocalRef):
    policy: ResolutionPolicy | None = Field(None, description="Accepted, and without effect.")


class TypedConfigRef(LocalRef):
    kind: str = Field(description="ProviderConfig or ClusterProviderConfig.")


class ClusterWorkspaceSpec(CrdModel):
    for_provider: Parameters[KeyRef]
    provider_config_ref: ConfigRef = Field(
        ConfigRef(name="default"), json_schema_extra={"default": {"name": "default"}}
    )
    write_connection_secret_to_ref: Ref | None = None
    management_policies: list[Action] = ["*"]
    deletion_policy: Literal["Orphan", "Delete"] = "Delete"


class NamespacedWorkspaceSpec(CrdModel):
    for_provider: Parameters[LocalKeyRef]
    provider_config_ref: TypedConfigRef = TypedConfigRef(
        kind="ClusterProviderConfig", name="default"
    )
    write_connection_secret_to_ref: LocalRef | None = None
    management_policies: list[Action] = ["*"]


class TofuParameters(Parameters[KeyRefT], Generic[KeyRefT]):
    source: Literal["Remote", "Inline"] = Field(description="How to read `module`.")
    module: str = Field(description="The module's text, or its address.")
    cli_logging: bool | None = Field(None, alias="enableTofuCLILogging", description=_CLI_LOGGING)


class TofuClusterWorkspaceSpec(ClusterWorkspaceSpec):
    for_provider: TofuParameters[KeyRef]


class TofuNamespacedWorkspaceSpec(NamespacedWorkspaceSpec):
    for_provider: TofuParameters[LocalKeyRef]


WORKSPACE_SPECS: dict[str, type[ClusterWorkspaceSpec] | type[NamespacedWorkspaceSpec]] = {
    kinds.CLUSTER_API: ClusterWorkspaceSpec,
    kinds.NAMESPACED_API: NamespacedWorkspaceSpec,
    kinds.TOFU_CLUSTER_API: TofuClusterWorkspaceSpec,
    kinds.TOFU_NAMESPACED_API: TofuNamespacedWorkspaceSpec,
}


class ConditionSchema(CrdModel):
    type: str
    status: str
    reason: str
    last_transition_time: str
    message: str | None = None
    observed_generation: int | None = None


class Observation(CrdModel):
    checksum: str | None = Field(None, description="Identifies the module's content or commit.")
    outputs: dict[str, Any] | None = Field(None, description="The outputs that are not sensitive.")


class WorkspaceStatus(CrdModel):
    at_provider: Observation | None = None
    conditions: list[ConditionSchema] = Field(default_factory=list)
    observed_generation: int | None = None


class FileRef(CrdModel):
    path: str


class CredentialsFile(CrdModel):
    filename: str = Field(description="The file to write beside the module; a base name.")
    source: Literal["None", "Secret", "Environment", "Filesystem"]
    secret_ref: KeyRef | None = None
    env: LocalRef | None = None
    fs: FileRef | None = None


class ProviderConfigSpec(CrdModel):
    configuration: str | None = Field(None, description="HCL added to every Workspace's module.")
    backend_file: str | None = Field(None, description="Given to init as -backend-config.")
    plugin_cache: bool = Field(True, description="Share downloaded providers between Workspaces.")
    credentials: list[CredentialsFile] = Field(default_factory=list)


class ProviderConfigStatus(CrdModel):
    conditions: list[ConditionSchema] = Field(default_factory=list)
    users: int | None = None


class ResourceRef(CrdModel):
    api_version: str
    kind: str
    name: str
    uid: str | None = None


class ClusterUsage(CrdModel):
    provider_config_ref: ConfigRef
    resource_ref: ResourceRef


class NamespacedUsage(CrdModel):
    provider_config_ref: TypedConfigRef
    resource_ref: ResourceRef
