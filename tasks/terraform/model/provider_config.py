"""What a ProviderConfig refers to, and the ProviderConfigUsage that refers to it."""

from app.api import Key, Kind
from tasks.terraform.model import kinds
from tasks.terraform.model.keys import SECRET, Json, key_of
from tasks.terraform.model.resources import KeyRef, ProviderConfigSpec
from tasks.terraform.model.workspace import Workspace


def locate_secret(config: Key, ref: KeyRef) -> Key:
    """Name a credential's Secret. A namespaced ProviderConfig reaches only its own namespace."""
    return SECRET.key(config.namespace or ref.namespace, ref.name)


def secrets_of(config: Json) -> list[Key]:
    credentials = ProviderConfigSpec.model_validate(config.get("spec") or {}).credentials
    refs = [item.secret_ref for item in credentials if item.source == "Secret"]
    return [locate_secret(key_of(config), ref) for ref in refs if ref]


def config_of(usage: Json) -> Key:
    """Name the ProviderConfig to which a usage refers."""
    ref, namespace = usage["providerConfigRef"], usage["metadata"].get("namespace", "")
    kind = Kind.of(usage["apiVersion"], ref.get("kind", kinds.CONFIG))
    return kind.key(namespace if kind.name == kinds.CONFIG else "", ref["name"])


def usage_for(workspace: Workspace) -> tuple[Json, Json]:
    """Return the metadata and the other fields of a Workspace's ProviderConfigUsage."""
    config = workspace.config_key
    labels, ref = {kinds.CONFIG_LABEL: config_label(config)}, {"name": config.name}
    if workspace.key.namespace:
        labels[kinds.CONFIG_KIND_LABEL] = ref["kind"] = config.kind
    owner = workspace.owner_reference
    resource = {key: owner[key] for key in ("apiVersion", "kind", "name")}
    metadata = {"labels": labels, "ownerReferences": [owner]}
    return metadata, {"providerConfigRef": ref, "resourceRef": resource}


def config_label(config: Key) -> str:
    """Return a ProviderConfig's name, cut to fit a label. Two long names may share a label."""
    return config.name[:63].rstrip("-.")
