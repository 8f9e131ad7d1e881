"""Get short-lived credentials of the ServiceAccount as which a Workspace asks to run."""

import base64
import json
import math

from app.api import KubeClient
from tasks.terraform.decide.redaction import Redactor
from tasks.terraform.model.errors import Halted, WorkspaceError
from tasks.terraform.model.inputs import Identity
from tasks.terraform.model.kinds import SERVICE_ACCOUNT
from tasks.terraform.model.workspace import Workspace

_OPT_IN = "reconfleet.io/allow-workspaces"
_ROLE = "eks.amazonaws.com/role-arn"
_AUDIENCE = "eks.amazonaws.com/audience"
# For a CLI that is saving its state after the timeout. Kubernetes issues no shorter token.
_SPARE_SECONDS = 600


def read_identity(
    workspace: Workspace, kube: KubeClient, redactor: Redactor, timeout_seconds: float
) -> Identity | None:
    namespace = workspace.key.namespace
    name = workspace.annotations.get(SERVICE_ACCOUNT, "").strip()
    if not name:
        return None
    annotations = _opted_in(kube, workspace, name)

    def token(audience: str = "") -> str:
        seconds = math.ceil(timeout_seconds) + _SPARE_SECONDS
        issued = kube.request_token(namespace, name, seconds, audience)
        redactor.add(issued)
        return issued

    kubeconfig = _kubeconfig(kube, namespace, token())
    if not annotations.get(_ROLE):
        return Identity(kubeconfig)
    session = f"{namespace}.{workspace.key.name}"[:64]
    env = {"AWS_ROLE_ARN": annotations[_ROLE], "AWS_ROLE_SESSION_NAME": session}
    return Identity(kubeconfig, token(annotations.get(_AUDIENCE) or "sts.amazonaws.com"), env)


def _opted_in(kube: KubeClient, workspace: Workspace, name: str) -> dict[str, str]:
    """Return the annotations of a ServiceAccount, or raise unless Workspaces may use it."""
    namespace = workspace.key.namespace
    if not namespace:
        raise WorkspaceError(
            f"a cluster-scoped Workspace has no ServiceAccounts of its own. Remove the annotation "
            f"{SERVICE_ACCOUNT}, or make it a namespaced Workspace."
        )
    account = kube.get("v1", "ServiceAccount", namespace, name)
    if account is None and workspace.deleting:
        raise Halted(
            f"halted: the destroy needs ServiceAccount {namespace}/{name}, which has gone. Create "
            f"it again. If the namespace is being deleted, remove the annotation {SERVICE_ACCOUNT} "
            "and refer to a ClusterProviderConfig that has credentials for the same account."
        )
    if account is None:
        raise WorkspaceError(
            f"the namespace {namespace} has no ServiceAccount {name!r}. Create it, or correct the "
            f"annotation {SERVICE_ACCOUNT}."
        )
    annotations: dict[str, str] = account["metadata"].get("annotations") or {}
    if annotations.get(_OPT_IN, "").strip().lower() != "true":
        raise WorkspaceError(
            f"ServiceAccount {namespace}/{name} has not opted in. To let every Workspace of the "
            f"namespace act as it, give it the annotation {_OPT_IN}=true."
        )
    return annotations


def _kubeconfig(kube: KubeClient, namespace: str, token: str) -> str:
    cluster = {"server": kube.host}
    published = kube.get("v1", "ConfigMap", namespace, "kube-root-ca.crt") or {}
    if authority := published.get("data", {}).get("ca.crt"):
        cluster["certificate-authority-data"] = base64.b64encode(authority.encode()).decode()
    context = {"cluster": "default", "user": "default", "namespace": namespace}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "default",
        "clusters": [{"name": "default", "cluster": cluster}],
        "users": [{"name": "default", "user": {"token": token}}],
        "contexts": [{"name": "default", "context": context}],
    }
    return json.dumps(config)
