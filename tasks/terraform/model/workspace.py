"""A Workspace of either API group, as one shape. Reading it does no I/O."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import ValidationError

from app.api.views import OUR_PREFIX
from tasks.terraform.decide.continuity import History
from tasks.terraform.decide.policy import Permissions, permissions
from tasks.terraform.engine.client import Name
from tasks.terraform.model import kinds
from tasks.terraform.model import records as ledger
from tasks.terraform.model.durations import parse_duration
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.resources import (
    ClusterWorkspaceSpec,
    EnvVar,
    LocalKeyRef,
    LocalRef,
    NamespacedWorkspaceSpec,
    VarFile,
)

_SET_BY_USERS = (kinds.POLL_INTERVAL, ledger.FORGET_STATE)


@dataclass(frozen=True)
class Workspace:
    raw: dict[str, Any]

    @property
    def metadata(self) -> dict[str, Any]:
        metadata: dict[str, Any] = self.raw["metadata"]
        return metadata

    @property
    def name(self) -> Name:
        return Name.of_workspace(self.metadata.get("namespace", ""), self.metadata["name"])

    @property
    def identity(self) -> str:
        """Its namespace and name. Only the cluster-scoped group has an empty namespace."""
        return f"{self.name.namespace}/{self.name.name}"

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

    @property
    def deleting(self) -> bool:
        return "deletionTimestamp" in self.metadata

    @property
    def paused(self) -> bool:
        unmanaged = self.raw.get("spec", {}).get("managementPolicies") == []
        return unmanaged or self.annotations.get(kinds.PAUSED) == "true"

    @property
    def external_name(self) -> str:
        return self.annotations.get(kinds.EXTERNAL_NAME) or self.name.name

    @cached_property
    def spec(self) -> ClusterWorkspaceSpec | NamespacedWorkspaceSpec:
        model = NamespacedWorkspaceSpec if self.name.namespace else ClusterWorkspaceSpec
        try:
            return model.model_validate(self.raw.get("spec"))
        except ValidationError as error:
            problem = error.errors()[0]
            path = ".".join(map(str, ("spec", *problem["loc"])))
            raise WorkspaceError(f"{path} is not valid: {problem['msg']}.") from None

    @property
    def permissions(self) -> Permissions:
        deletion = getattr(self.spec, "deletion_policy", "Delete")
        return permissions(self.spec.management_policies, deletion)

    @property
    def owner_reference(self) -> dict[str, Any]:
        return {
            "apiVersion": self.name.api_version,
            "kind": kinds.WORKSPACE,
            "name": self.name.name,
            "uid": self.uid,
            "controller": True,
            "blockOwnerDeletion": True,
        }

    def locate(self, kind: str, ref: LocalRef) -> Name:
        """Name a Secret or ConfigMap. A namespaced Workspace reaches only its own namespace."""
        return Name("v1", kind, self.name.namespace or getattr(ref, "namespace", ""), ref.name)

    @property
    def config_name(self) -> Name:
        ref = self.spec.provider_config_ref
        kind = getattr(ref, "kind", kinds.CONFIG)
        if kind not in (kinds.CONFIG, kinds.CLUSTER_CONFIG):
            raise WorkspaceError(
                f"spec.providerConfigRef.kind is {kind!r}. Use {kinds.CONFIG} or "
                f"{kinds.CLUSTER_CONFIG}."
            )
        namespace = self.name.namespace if kind == kinds.CONFIG else ""
        return Name(self.name.api_version, kind, namespace, ref.name)

    @property
    def flux_name(self) -> Name:
        kind, _, path = self.spec.for_provider.module.strip().partition("::")
        namespace, _, name = path.partition("/")
        known = {known.lower(): known for known in kinds.FLUX_KINDS}
        if kind.lower() not in known or not namespace or not name:
            raise WorkspaceError(
                "spec.forProvider.module does not name a Flux source. Use "
                "GitRepository::namespace/name or OCIRepository::namespace/name."
            )
        return Name(kinds.FLUX_API, known[kind.lower()], namespace, name)

    def references(self) -> Iterator[Name]:
        """Yield each object that the spec itself reads."""
        parameters = self.spec.for_provider
        entries: list[EnvVar[LocalKeyRef] | VarFile[LocalKeyRef]]
        entries = [*parameters.env, *parameters.var_files]
        for entry in entries:
            if entry.secret_key_ref:
                yield self.locate("Secret", entry.secret_key_ref)
            if entry.config_map_key_ref:
                yield self.locate("ConfigMap", entry.config_map_key_ref)
        yield self.config_name
        if parameters.source == "Flux":
            yield self.flux_name

    @property
    def history(self) -> History:
        conditions = self.status.get("conditions") or []
        ready = [found.get("status") for found in conditions if found.get("type") == "Ready"]
        marks = {kinds.CREATE_PENDING, kinds.CREATE_FAILED} & self.annotations.keys()
        return History(
            ledger.read_state_record(self.annotations),
            applied="True" in ready or kinds.CREATE_SUCCEEDED in self.annotations,
            attempted=bool(ready or marks),
            interrupted=any(not run.harmless for run in ledger.read_runs(self.annotations)),
            forget=self.annotations.get(ledger.FORGET_STATE, ""),
        )

    def check_no_create_pending(self) -> None:
        """Honour provider-terraform's mark of a first apply whose result it never learnt."""
        pending, *results = (
            self.annotations.get(key, "")
            for key in (kinds.CREATE_PENDING, kinds.CREATE_SUCCEEDED, kinds.CREATE_FAILED)
        )
        # They are RFC 3339 times from one writer, which sort as text.
        if pending > max(results):
            raise WorkspaceError(
                "halted: provider-terraform was stopped during its first apply, so the state may "
                f"lack resources that exist. Check, then remove the annotation "
                f"{kinds.CREATE_PENDING}."
            )

    def poll_seconds(self, default: float) -> float:
        text = self.annotations.get(kinds.POLL_INTERVAL)
        try:
            seconds = parse_duration(text) if text else default
        except ValueError:
            seconds = 0
        if seconds < 1:
            raise WorkspaceError(
                f"the annotation {kinds.POLL_INTERVAL} is {text!r}. Give a duration of at least "
                "1s, such as 30m."
            )
        return seconds

    @property
    def view(self) -> object:
        """What earns a run when it changes. Nothing that we write is in it."""
        annotations = {
            key: value
            for key, value in self.annotations.items()
            if key in _SET_BY_USERS or not key.startswith(OUR_PREFIX)
        }
        annotations[kinds.EXTERNAL_NAME] = self.external_name
        # A destroy waits for the other finalizers, so their removal must wake it.
        others = [name for name in self.finalizers if self.deleting and name != kinds.FINALIZER]
        generation, labels = self.metadata.get("generation"), self.metadata.get("labels")
        return self.uid, generation, self.deleting, labels, annotations, others
