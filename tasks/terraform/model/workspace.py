"""A Workspace of any API group, as one shape. Reading it does no I/O."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import ValidationError

from app.api import Key, Kind
from tasks.terraform.model import kinds, records
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.keys import CONFIG_MAP, SECRET, api_version_of, key_of
from tasks.terraform.model.records import History
from tasks.terraform.model.resources import (
    WORKSPACE_SPECS,
    ClusterWorkspaceSpec,
    EnvVar,
    LocalKeyRef,
    LocalRef,
    NamespacedWorkspaceSpec,
    VarFile,
)

_REFERENCE = re.compile(r"([a-z0-9-]+/)?[a-z0-9][a-z0-9.-]*")


@dataclass(frozen=True)
class Workspace:
    raw: dict[str, Any]

    @property
    def metadata(self) -> dict[str, Any]:
        metadata: dict[str, Any] = self.raw["metadata"]
        return metadata

    @property
    def key(self) -> Key:
        return key_of(self.raw)

    @property
    def identity(self) -> str:
        """Its namespace, empty if it has none, and name. provider-opentofu's group comes first."""
        path = f"{self.key.namespace}/{self.key.name}"
        return f"{self.key.group}/{path}" if self.is_tofu else path

    @property
    def is_tofu(self) -> bool:
        """Whether it is one of provider-opentofu's, and so always runs `tofu`."""
        return self.raw["apiVersion"] in kinds.TOFU_APIS

    @property
    def uid(self) -> str:
        return str(self.metadata["uid"])

    @property
    def annotations(self) -> dict[str, str]:
        return self.metadata.get("annotations") or {}

    @property
    def finalizers(self) -> list[str]:
        return self.metadata.get("finalizers") or []

    @property
    def status(self) -> dict[str, Any]:
        return self.raw.get("status") or {}

    def condition(self, type: str) -> dict[str, Any]:
        found = (c for c in self.status.get("conditions") or [] if c.get("type") == type)
        return next(found, {})

    @property
    def deleting(self) -> bool:
        return "deletionTimestamp" in self.metadata

    @property
    def paused(self) -> bool:
        unmanaged = self.raw.get("spec", {}).get("managementPolicies") == []
        return unmanaged or self.annotations.get(kinds.PAUSED) == "true"

    @property
    def is_edited(self) -> bool:
        """Whether its spec has changed since its last run."""
        generation = self.metadata["generation"]
        return bool(self.condition("Synced").get("observedGeneration", generation) < generation)

    @property
    def revision(self) -> str:
        """That of the module, as of its last run that succeeded."""
        return str((self.status.get("atProvider") or {}).get("checksum", ""))

    @property
    def external_name(self) -> str:
        return self.annotations.get(kinds.EXTERNAL_NAME) or self.key.name

    @cached_property
    def spec(self) -> ClusterWorkspaceSpec | NamespacedWorkspaceSpec:
        try:
            return WORKSPACE_SPECS[self.raw["apiVersion"]].model_validate(self.raw.get("spec"))
        except ValidationError as error:
            problem = error.errors()[0]
            path = ".".join(map(str, ("spec", *problem["loc"])))
            raise WorkspaceError(f"{path} is not valid: {problem['msg']}.") from None

    @property
    def usage_key(self) -> Key:
        """Its ProviderConfigUsage, which is named by its UID."""
        return Key(self.key.group, kinds.USAGE, self.key.namespace, self.uid)

    @property
    def owner_reference(self) -> dict[str, Any]:
        return {
            "apiVersion": api_version_of(self.key.type),
            "kind": kinds.WORKSPACE,
            "name": self.key.name,
            "uid": self.uid,
            "controller": True,
            "blockOwnerDeletion": True,
        }

    def locate(self, kind: Kind, ref: LocalRef) -> Key:
        """Name a Secret or ConfigMap. A namespaced Workspace reaches only its own namespace."""
        return kind.key(self.key.namespace or getattr(ref, "namespace", ""), ref.name)

    @property
    def config_key(self) -> Key:
        ref = self.spec.provider_config_ref
        kind = getattr(ref, "kind", kinds.CONFIG)
        if kind not in (kinds.CONFIG, kinds.CLUSTER_CONFIG):
            raise WorkspaceError(
                f"spec.providerConfigRef.kind is {kind!r}. Use {kinds.CONFIG} or "
                f"{kinds.CLUSTER_CONFIG}."
            )
        namespace = self.key.namespace if kind == kinds.CONFIG else ""
        return Key(self.key.group, kind, namespace, ref.name)

    @property
    def flux_key(self) -> Key:
        kind, _, path = self.spec.for_provider.module.strip().partition("::")
        namespace, _, name = path.partition("/")
        known = {known.lower(): known for known in kinds.FLUX_KINDS}
        if kind.lower() not in known or not namespace or not name:
            raise WorkspaceError(
                "spec.forProvider.module does not name a Flux source. Use "
                "GitRepository::namespace/name or OCIRepository::namespace/name."
            )
        return Kind.of(kinds.FLUX_API, known[kind.lower()]).key(namespace, name)

    def references(self) -> Iterator[Key]:
        """Yield each object that the spec itself reads."""
        parameters = self.spec.for_provider
        entries: list[EnvVar[LocalKeyRef] | VarFile[LocalKeyRef]]
        entries = [*parameters.env, *parameters.var_files]
        for entry in entries:
            if entry.secret_key_ref:
                yield self.locate(SECRET, entry.secret_key_ref)
            if entry.config_map_key_ref:
                yield self.locate(CONFIG_MAP, entry.config_map_key_ref)
        yield self.config_key
        if parameters.source == "Flux":
            yield self.flux_key

    @property
    def dependencies(self) -> list[Key]:
        """The Workspaces of its own API group that `reconfleet.io/depends-on` names."""
        keys = []
        for word in self.annotations.get(kinds.DEPENDS_ON, "").replace(",", " ").split():
            namespace, slash, name = word.rpartition("/")
            if not _REFERENCE.fullmatch(word) or (slash and not self.key.namespace):
                form = "name or namespace/name" if self.key.namespace else "name"
                raise WorkspaceError(
                    f"the annotation {kinds.DEPENDS_ON} holds {word!r}. Give each Workspace's "
                    f"{form}, with commas between."
                )
            keys.append(self.key.type.key(namespace or self.key.namespace, name))
        return list(dict.fromkeys(keys))

    @property
    def history(self) -> History:
        conditions = self.status.get("conditions") or []
        ready = [found.get("status") for found in conditions if found.get("type") == "Ready"]
        marks = {kinds.CREATE_PENDING, kinds.CREATE_FAILED} & self.annotations.keys()
        return History(
            records.read_state_record(self.annotations),
            # Ready is Unknown only while a Workspace that was ready waits.
            applied=bool({"True", "Unknown"} & {*ready})
            or kinds.CREATE_SUCCEEDED in self.annotations,
            attempted=bool(ready or marks),
            interrupted=any(not c.harmless for c in records.read_commands(self.annotations)),
            forget=self.annotations.get(records.FORGET_STATE, ""),
        )
