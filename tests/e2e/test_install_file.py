"""k8s/install.yaml, applied and deleted with kubectl on a real API server."""

import pytest

from app.sandbox.world import Sandbox, SandboxError
from tests.support.chart import K8S
from tests.support.waiting import until

FILE = f"--filename={K8S / 'install.yaml'}"
ACCOUNT = "system:serviceaccount:reconfleet:reconfleet-worker"
WORKERS = "--selector=app.kubernetes.io/component=worker"


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("install")) as sandbox:
        sandbox.kubectl("create", "namespace", "reconfleet")
        yield lambda *arguments: sandbox.kubectl("--namespace=reconfleet", *arguments)


@pytest.mark.parametrize("_install", ["first", "second"])
def test_deleting_it_leaves_a_stopping_worker_its_rights(kubectl, _install):
    def is_guarded():
        try:
            kubectl("delete", "serviceaccount/reconfleet-worker", "--dry-run=server")
        except SandboxError:
            return True

    def hold(finalizers):
        kubectl("patch", pod, "--type=merge", f'-p={{"metadata":{{"finalizers":{finalizers}}}}}')

    kubectl("apply", FILE)
    running = ("get", "pods", WORKERS, "--field-selector=status.phase=Running", "-oname")
    pod = until(lambda: kubectl(*running)).split()[0]
    hold('["example.org/still-applying"]')
    until(is_guarded)

    with pytest.raises(SandboxError, match="may need this to save Terraform state"):
        kubectl("delete", FILE)
    assert kubectl("get", "deployments", "-oname") == ""
    assert kubectl("get", "serviceaccount/reconfleet-worker", "-oname")
    assert kubectl("auth", "can-i", "update", "secrets", f"--as={ACCOUNT}") == "yes\n"

    hold("null")
    until(lambda: kubectl("get", "pods", "-oname") == "")
    kubectl("delete", FILE, "--ignore-not-found")
    assert kubectl("get", FILE, "--ignore-not-found", "-oname") == ""
