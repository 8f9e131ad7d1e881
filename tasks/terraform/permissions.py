"""What a worker needs of the Kubernetes API. The CLI's `kubernetes` backend is included."""

from app.api import Permission

_GROUPS = ("tf.upbound.io", "tf.m.upbound.io")
_ALL = ["get", "list", "create", "update", "patch", "delete"]

_RULES: list[tuple[str, str, list[str]]] = [
    *(
        rule
        for group in _GROUPS
        for rule in (
            (group, "workspaces", ["get", "list", "patch"]),
            (group, "workspaces/status", ["patch"]),
            # Some clusters ask this of whoever makes an object that blocks its owner's deletion.
            (group, "workspaces/finalizers", ["update"]),
            (group, "providerconfigs", ["get", "patch"]),
            (group, "providerconfigs/status", ["patch"]),
            (group, "providerconfigusages", ["get", "list", "create", "patch", "delete"]),
        )
    ),
    ("tf.m.upbound.io", "clusterproviderconfigs", ["get", "patch"]),
    ("tf.m.upbound.io", "clusterproviderconfigs/status", ["patch"]),
    ("", "secrets", _ALL),
    ("", "configmaps", ["get"]),
    ("", "events", ["get", "create", "patch"]),
    ("", "pods", ["get"]),
    ("coordination.k8s.io", "leases", _ALL),
    ("source.toolkit.fluxcd.io", "gitrepositories", ["get"]),
    ("source.toolkit.fluxcd.io", "ocirepositories", ["get"]),
]
PERMISSIONS = [Permission(*rule) for rule in _RULES]
