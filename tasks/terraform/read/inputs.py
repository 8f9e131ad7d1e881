"""Read what a Workspace refers to, and give every secret value to the redactor."""

import base64
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from app.api import Key, Kind, KindNotServed
from tasks.terraform.cluster import Cluster
from tasks.terraform.decide.environment import inherited_environment, team_environment
from tasks.terraform.decide.redaction import Redactor
from tasks.terraform.model import kinds, limits
from tasks.terraform.model.diagnostics import TRUST_REMEDY
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.inputs import (
    FluxSource,
    InlineSource,
    Inputs,
    ModuleSource,
    RemoteSource,
)
from tasks.terraform.model.keys import CONFIG_MAP, SECRET
from tasks.terraform.model.provider_config import locate_secret
from tasks.terraform.model.resources import (
    CredentialsFile,
    EnvVar,
    LocalKeyRef,
    ProviderConfigSpec,
    VarFile,
)
from tasks.terraform.model.state import ERRORED_STATE
from tasks.terraform.model.workspace import Workspace
from tasks.terraform.read.identity import read_identity
from tasks.terraform.read.sources.address import parse_address
from tasks.terraform.settings import TerraformSettings

_SECRET_SETTING = re.compile(r"SECRET|TOKEN(?!_FILE)|PASSWORD|ACCESS_KEY|CREDENTIALS$|CONN_STR")
_REFERENCE_GRANT = ("gateway.networking.k8s.io/v1beta1", "ReferenceGrant")


def read_inputs(
    workspace: Workspace,
    config: ProviderConfigSpec,
    cluster: Cluster,
    redactor: Redactor,
    settings: TerraformSettings,
    last_read: Mapping[str, str],
) -> Inputs:
    """`last_read` is an earlier run's `referenced`. It serves a destroy whose inputs have gone."""
    parameters, namespace = workspace.spec.for_provider, workspace.key.namespace
    fallback = last_read if workspace.deleting else {}
    reader = _InputReader(workspace, cluster, redactor, settings.confines(namespace), fallback)
    env = {variable.name: reader.variable(variable) for variable in parameters.env}
    var_files = [(file.format, reader.var_file(file)) for file in parameters.var_files]
    secrets = list(reader.secrets)
    # A team could guess at a value that it was not given, by seeing which guesses get masked.
    shared = settings.workspace_shared_env
    inherited = team_environment(os.environ, shared) if reader.confined else os.environ
    for name, value in (*inherited.items(), *env.items()):
        if _SECRET_SETTING.search(name):
            redactor.add(value)
    for text in (config.backend_file or "", config.configuration or "", *parameters.init_args):
        redactor.add_settings(text)
    return Inputs(
        workspace=workspace.external_name,
        source=reader.source(),
        parameters=parameters,
        config=config,
        env=env,
        var_files=var_files,
        credentials={_filename(item): reader.credentials(item) for item in config.credentials},
        namespace=namespace,
        identity=read_identity(workspace, cluster.kube, redactor, settings.workspace_timeout),
        secrets=secrets,
        referenced=reader.referenced,
    )


@dataclass
class _InputReader:
    workspace: Workspace
    cluster: Cluster
    redactor: Redactor
    confined: bool
    fallback: Mapping[str, str]
    secrets: list[str] = field(default_factory=list)
    referenced: dict[str, str] = field(default_factory=dict)
    _read: dict[Key, dict[str, Any]] = field(default_factory=dict)

    def source(self) -> ModuleSource:
        parameters = self.workspace.spec.for_provider
        if parameters.source == "Inline":
            is_json = parameters.inline_format == "JSON"
            return InlineSource(parameters.module, "main.tf.json" if is_json else "main.tf")
        if parameters.source == "Remote":
            if self.confined and parse_address(parameters.module).kind == "local":
                raise WorkspaceError(
                    "spec.forProvider.module is a path on the worker, which a confined run may not "
                    f"read. Publish the module in git or as an archive, or {TRUST_REMEDY}."
                )
            return RemoteSource(parameters.module)
        name = self.workspace.flux_key
        if self.confined and name.namespace != self.workspace.key.namespace:
            self._check_granted(name)
        artifact = json.loads(self._required(name, "artifact", "spec.forProvider.module"))
        if not artifact["url"]:
            raise WorkspaceError(
                f"{name.label} has no artifact yet. See its own status for the cause."
            )
        return FluxSource(artifact["url"], artifact["digest"])

    def variable(self, variable: EnvVar[LocalKeyRef]) -> str:
        if variable.value:
            return variable.value
        if variable.config_map_key_ref:
            return os.fsdecode(self._variable(CONFIG_MAP, variable.config_map_key_ref))
        if variable.secret_key_ref:
            return os.fsdecode(self._variable(SECRET, variable.secret_key_ref))
        return ""

    def var_file(self, file: VarFile[LocalKeyRef]) -> bytes:
        secret = file.source == "SecretKey"
        ref = file.secret_key_ref if secret else file.config_map_key_ref
        if ref is None:
            needed = "secretKeyRef" if secret else "configMapKeyRef"
            raise WorkspaceError(f"a varFile with source {file.source} needs a {needed}. Add it.")
        name = self.workspace.locate(SECRET if secret else CONFIG_MAP, ref)
        return self._required(name, ref.key, "spec.forProvider.varFiles")

    def credentials(self, item: CredentialsFile) -> bytes:
        if item.source == "None":
            return b""
        if item.source == "Secret" and item.secret_ref:
            name = locate_secret(self.workspace.config_key, item.secret_ref)
            where = f"the credentials in {self.workspace.config_key.label}"
            return self._required(name, item.secret_ref.key, where)
        if item.source != "Secret" and self.confined and self.workspace.config_key.namespace:
            raise WorkspaceError(
                f"the credentials {item.filename!r} in {self.workspace.config_key.label} would "
                f"come from the worker's own {item.source}. Put them in a Secret, or "
                f"{TRUST_REMEDY}."
            )
        if item.source == "Environment" and item.env:
            content = os.fsencode(inherited_environment(os.environ).get(item.env.name, ""))
        elif item.source == "Filesystem" and item.fs:
            content = _read_file(Path(item.fs.path))
        else:
            raise WorkspaceError(
                f"the credentials {item.filename!r} in {self.workspace.config_key.label} have "
                f"source {item.source} and nothing to read. Add their secretRef, env or fs."
            )
        self.redactor.add_document(content.decode(errors="replace"))
        return content

    def _check_granted(self, source: Key) -> None:
        own = self.workspace.key
        try:
            grants = self.cluster.kube.list(*_REFERENCE_GRANT, source.namespace)
        except KindNotServed:
            grants = []
        if not any(_permits(grant["spec"], own, source) for grant in grants):
            raise WorkspaceError(
                f"{source.label} is in another namespace. Add a ReferenceGrant there, from the "
                f"kind {own.kind} of {own.group} in {own.namespace} to the kind {source.kind} of "
                f"{source.group}, or {TRUST_REMEDY}."
            )

    def _variable(self, kind: Kind, ref: LocalKeyRef) -> bytes:
        return self._required(self.workspace.locate(kind, ref), ref.key, "spec.forProvider.env")

    def _required(self, name: Key, key: str, named_in: str) -> bytes:
        place = f"{name.label} {key}"
        if found := self._read.get(name) or self.cluster.get(name):
            self._read[name] = found
        encoded = _encoded_value(name.kind, found, key) if found else self.fallback.get(place)
        if encoded is None:
            lack = f"has no key {key!r}. Add it" if found else "does not exist. Create it"
            raise WorkspaceError(f"{name.label} {lack}, or correct {named_in}.")
        # What a ClusterProviderConfig shares does not go with any team's namespace.
        if self.workspace.key.namespace in ("", name.namespace):
            self.referenced[place] = encoded
        value = base64.b64decode(encoded)
        if name.kind == "Secret":
            self.secrets.append(value.decode(errors="replace"))
            self.redactor.add_document(self.secrets[-1])
        return value


def _encoded_value(kind: str, found: dict[str, Any], key: str) -> str | None:
    """Return a key of a Secret or a ConfigMap, or a Flux source's artifact, in base64."""
    if kind in kinds.FLUX_KINDS:
        artifact = found.get("status", {}).get(key) or {}
        text = json.dumps({part: artifact.get(part, "") for part in ("url", "digest")})
    elif kind == "ConfigMap" and key in found.get("data", {}):
        text = found["data"][key]
    else:
        encoded: dict[str, str] = found.get("data" if kind == "Secret" else "binaryData", {})
        return encoded.get(key)
    return base64.b64encode(text.encode()).decode()


def _permits(grant: dict[str, Any], user: Key, used: Key) -> bool:
    users = [(entry["group"], entry["kind"], entry["namespace"]) for entry in grant["from"]]
    targets = [(to["group"], to["kind"], to.get("name") or used.name) for to in grant["to"]]
    is_user = (user.group, user.kind, user.namespace) in users
    return is_user and (used.group, used.kind, used.name) in targets


def _filename(item: CredentialsFile) -> str:
    name = PurePosixPath(item.filename).name
    if name in ("", "..", ".terraform", ERRORED_STATE, "terraform.tfstate") or "\0" in name:
        raise WorkspaceError(
            f"credentials cannot be written as {item.filename!r}. Give them another filename."
        )
    return name


def _read_file(path: Path) -> bytes:
    if not path.is_file() or path.stat().st_size > limits.CREDENTIAL_BYTES:
        raise WorkspaceError(
            f"the credentials at {path} are not a file of at most "
            f"{limits.in_words(limits.CREDENTIAL_BYTES)} on the worker. Mount them there."
        )
    with path.open("rb") as file:
        return file.read(limits.CREDENTIAL_BYTES)
