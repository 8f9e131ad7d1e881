"""Publish a state's outputs: the plain ones in the status, all in the connection Secret."""

import base64
import json
from collections.abc import Mapping
from typing import Any

from tasks.terraform.cluster import Cluster
from tasks.terraform.model import limits
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.keys import SECRET
from tasks.terraform.model.state import Output
from tasks.terraform.model.workspace import Workspace

SECRET_TYPE = "connection.crossplane.io/v1alpha1"


def plain_outputs(outputs: Mapping[str, Output]) -> dict[str, Any]:
    plain = {name: output.value for name, output in outputs.items() if not output.sensitive}
    if len(_compact(plain)) > limits.STATUS_OUTPUT_BYTES:
        raise WorkspaceError(
            f"its outputs are over the limit of {limits.in_words(limits.STATUS_OUTPUT_BYTES)} for "
            "a status. Remove the large ones, or mark them sensitive."
        )
    return plain


def publish_connection_secret(
    workspace: Workspace, outputs: Mapping[str, Output], cluster: Cluster
) -> None:
    ref = workspace.spec.write_connection_secret_to_ref
    if ref is None:
        return
    key, data = workspace.locate(SECRET, ref), _secret_data(outputs)
    existing = cluster.get(key)
    if existing is None:
        owners = [workspace.owner_reference]
        cluster.create(key, {"ownerReferences": owners}, type=SECRET_TYPE, data=data)
        return
    owners = existing["metadata"].get("ownerReferences", [])
    controller = next((owner for owner in owners if owner.get("controller")), None)
    ours = controller["uid"] == workspace.uid if controller else existing["type"] == SECRET_TYPE
    if not ours:
        raise WorkspaceError(
            f"{key.label} belongs to something else. Delete it, or change "
            "spec.writeConnectionSecretToRef."
        )
    if controller is None or existing.get("data", {}) != data:
        metadata = {
            "resourceVersion": existing["metadata"]["resourceVersion"],
            "ownerReferences": owners if controller else [*owners, workspace.owner_reference],
        }
        removed = dict.fromkeys(existing.get("data", {}))
        cluster.patch(key, {"metadata": metadata, "data": removed | data})


def _secret_data(outputs: Mapping[str, Output]) -> dict[str, str]:
    values = {
        name: output.value.encode() if isinstance(output.value, str) else _compact(output.value)
        for name, output in outputs.items()
    }
    if sum(map(len, values.values())) > limits.CONNECTION_SECRET_BYTES:
        raise WorkspaceError(
            f"its outputs are over the limit of {limits.in_words(limits.CONNECTION_SECRET_BYTES)} "
            "for a connection Secret. Remove the large ones."
        )
    return {name: base64.b64encode(value).decode() for name, value in values.items()}


def _compact(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False, sort_keys=True).encode()
