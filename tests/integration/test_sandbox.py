import json
import os
import subprocess
import uuid

import pytest
import redis
import yaml

from app.sandbox import binaries, definitions
from app.sandbox.errors import SandboxError
from app.sandbox.pods import READY_ANNOTATION
from app.sandbox.world import Sandbox


@pytest.fixture
def kubectl(sandbox):
    """kubectl, in a namespace of this test's own."""
    namespace = f"sandbox-{uuid.uuid4().hex[:8]}"

    def run(*arguments, stdin=None):
        return sandbox.kubectl("--namespace", namespace, *arguments, stdin=stdin)

    run("create", "namespace", namespace)
    run("wait", "--for=create", "serviceaccount/default", "--timeout=120s")
    return run


def wait(kubectl, target, condition):
    kubectl("wait", target, f"--for={condition}", "--timeout=120s")


def test_a_service_gets_endpoints_and_its_pods_can_be_deleted(kubectl):
    kubectl("create", "deployment", "web", "--image=web", "--replicas=2")
    kubectl("expose", "deployment", "web", "--port=80")
    kubectl("rollout", "status", "deployment/web", "--timeout=120s")
    kubectl("wait", "endpointslices", "--all", "--for=jsonpath={.endpoints[1].conditions.ready}")
    pods = kubectl("get", "pods", "-o=jsonpath={..podIP}").split()
    endpoints = kubectl("get", "endpointslices", "-o=jsonpath={..addresses[0]}").split()
    assert len(set(pods)) == 2
    assert sorted(endpoints) == sorted(pods)
    kubectl("delete", "deployment/web", "--cascade=foreground", "--timeout=120s")
    assert kubectl("get", "pods", "-o=name") == ""


def test_a_pod_is_ready_only_while_its_gate_is_open_and_it_is_healthy(kubectl):
    gates = {"spec": {"readinessGates": [{"conditionType": "example.org/gate"}]}}
    kubectl("run", "gated", "--image=web", f"--overrides={json.dumps(gates)}")
    wait(kubectl, "pod/gated", "condition=ContainersReady")
    ready = '-o=jsonpath={.status.conditions[?(@.type=="Ready")].status}'
    assert kubectl("get", "pod/gated", ready) == "False"

    opened = {"status": {"conditions": [{"type": "example.org/gate", "status": "True"}]}}
    kubectl("patch", "pod/gated", "--subresource=status", "--patch", json.dumps(opened))
    wait(kubectl, "pod/gated", "condition=Ready")
    kubectl("annotate", "pod/gated", f"{READY_ANNOTATION}=false")
    wait(kubectl, "pod/gated", "condition=Ready=False")


def test_a_service_account_token_gets_only_what_rbac_grants(kubectl):
    kubectl("create", "role", "reader", "--verb=list", "--resource=configmaps")
    namespace = kubectl("get", "role/reader", "-o=jsonpath={.metadata.namespace}")
    kubectl("create", "rolebinding", "r", "--role=reader", f"--serviceaccount={namespace}:default")
    token = f"--token={kubectl('create', 'token', 'default').strip()}"
    kubectl(token, "get", "configmaps")
    with pytest.raises(SandboxError, match="forbidden"):
        kubectl(token, "get", "secrets")


def test_our_route_crd_defaults_a_route_as_the_official_one_does(sandbox, official_sandbox):
    rules = [{"backendRefs": [{"name": "web", "port": 80}]}]
    route = {
        "apiVersion": "gateway.networking.k8s.io/v1",
        "kind": "HTTPRoute",
        "metadata": {"name": "defaults"},
        "spec": {"parentRefs": [{"name": "gateway"}], "rules": rules},
    }
    dry_run = ("create", "--dry-run=server", "-o=jsonpath={.spec}", "-f", "-")
    ours = sandbox.kubectl(*dry_run, stdin=json.dumps(route))
    assert json.loads(ours)["rules"][0]["backendRefs"][0]["weight"] == 1
    assert ours == official_sandbox.kubectl(*dry_run, stdin=json.dumps(route))


def test_redis_never_evicts(sandbox):
    with redis.Redis.from_url(sandbox.env["REDIS_URL"], decode_responses=True) as client:
        assert client.config_get("maxmemory-policy") == {"maxmemory-policy": "noeviction"}


@pytest.mark.parametrize("program", ["tofu", "terraform"])
def test_every_provider_installs_from_the_local_mirror(sandbox, tmp_path, program):
    providers = "".join(f'provider "{name}" {{}}\n' for name in binaries.MIRRORED)
    (tmp_path / "main.tf").write_text(providers)
    argv = [binaries.tool(program), "init", "-no-color"]
    subprocess.run(argv, cwd=tmp_path, env=os.environ | sandbox.env, check=True)
    locked = (tmp_path / ".terraform.lock.hcl").read_text()
    assert all(binaries.PROVIDERS[name].version in locked for name in binaries.MIRRORED)


def test_a_folder_in_use_is_refused_and_left_alone(sandbox):
    with pytest.raises(SandboxError, match="Another sandbox"), Sandbox(sandbox.directory):
        pass
    assert (sandbox.directory / "etcd").is_dir()


def test_a_folder_with_the_users_own_files_is_refused(tmp_path):
    (tmp_path / "bin").mkdir()
    with pytest.raises(SandboxError, match="its bin would be overwritten"), Sandbox(tmp_path):
        pass
    assert (tmp_path / "bin").is_dir()


def test_supplied_crds_replace_only_ours_of_the_same_name(tmp_path):
    ours = definitions.gather([])
    theirs = {"kind": "CustomResourceDefinition", "metadata": ours[0]["metadata"], "spec": {}}
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep" / "all.yml").write_text(yaml.dump_all([{"kind": "Other"}, theirs, None]))
    assert definitions.gather([tmp_path]) == [theirs, *ours[1:]]


def test_a_folder_without_crds_is_refused(tmp_path):
    with pytest.raises(SandboxError, match="Found no CustomResourceDefinition"):
        definitions.gather([tmp_path / "typo"])
