"""What a worker needs of the Kubernetes API. The CLI's `kubernetes` backend is included."""

from app.api import Permission
from tasks.terraform.model import kinds

_GROUPS = {api.partition("/")[0]: configs for api, configs in kinds.CONFIG_KINDS.items()}
_ALL = ["get", "list", "create", "update", "patch", "delete"]

_RULES: list[tuple[str, str, list[str]]] = [
    *(
        rule
        for group, configs in _GROUPS.items()
        for rule in (
            (group, "workspaces", ["get", "list", "patch"]),
            (group, "workspaces/status", ["patch"]),
            # Some clusters ask this of whoever makes an object that blocks its owner's deletion.
            (group, "workspaces/finalizers", ["update"]),
            *((group, f"{kind.lower()}s", ["get", "patch"]) for kind in configs),
            *((group, f"{kind.lower()}s/status", ["patch"]) for kind in configs),
            (group, "providerconfigusages", ["get", "list", "create", "patch", "delete"]),
        )
    ),
    ("reconfleet.io", "workspaceruns", ["get", "list", "create", "patch", "delete"]),
    ("reconfleet.io", "workspaceplans", ["get", "patch", "delete"]),
    ("reconfleet.io", "workspaceplans/status", ["patch"]),
    ("", "namespaces", ["get"]),
    ("", "secrets", _ALL),
    ("", "configmaps", ["get"]),
    ("", "events", ["get", "create", "patch"]),
    ("", "pods", ["get"]),
    ("", "serviceaccounts", ["get"]),
    ("", "serviceaccounts/token", ["create"]),
    ("gateway.networking.k8s.io", "referencegrants", ["list"]),
    ("coordination.k8s.io", "leases", _ALL),
    ("source.toolkit.fluxcd.io", "gitrepositories", ["get"]),
    ("source.toolkit.fluxcd.io", "ocirepositories", ["get"]),
]
PERMISSIONS = [Permission(*rule) for rule in _RULES]
