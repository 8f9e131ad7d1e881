import pytest

from app.kube.errors import Forbidden
from tasks.terraform.permissions import PERMISSIONS
from tests.integration.terraform.project import LEASE
from tests.support.waiting import until

RBAC = "rbac.authorization.k8s.io"


def test_the_declared_rules_suffice_for_the_worker_and_its_cli(project, new_replica, monkeypatch):
    name, sandbox = project.namespace, project.sandbox
    project.add("v1", "ServiceAccount", name)
    rules = [{"apiGroups": [g], "resources": [r], "verbs": verbs} for g, r, verbs, _ in PERMISSIONS]
    project.add(f"{RBAC}/v1", "ClusterRole", name, rules=rules)
    project.add(
        f"{RBAC}/v1",
        "ClusterRoleBinding",
        name,
        roleRef={"apiGroup": RBAC, "kind": "ClusterRole", "name": name},
        subjects=[{"kind": "ServiceAccount", "name": name, "namespace": name}],
    )
    token = sandbox.kubectl("create", "token", name, f"--namespace={name}").strip()
    kubeconfig = project.folder / "kubeconfig"
    server = f"https://127.0.0.1:{sandbox.ports['apiserver']}"
    kubeconfig.write_text(sandbox.credentials.kubeconfig(server, token))
    monkeypatch.setenv("KUBECONFIG", str(kubeconfig))
    replica = new_replica()
    with pytest.raises(Forbidden):
        replica.fleet.kube.list("v1", "Node")

    workspace = project.add_workspace(spec={"writeConnectionSecretToRef": {"name": "out"}})
    replica.converge(workspace)
    replica.converge(project.config)
    assert "CreatedExternalResource" in workspace.events
    for handle in (workspace, project.config):
        handle.delete()
        until(lambda handle=handle: replica.converge(handle) and handle.read() is None)
    assert project.names(*LEASE) == []
