"""A fleet for one namespace, installed from the chart, needs only Roles and keeps to them."""

import subprocess
import sys
import threading
from http.server import HTTPServer

import pytest
import yaml
from test_sites import Shop, site

from app.sandbox.world import Sandbox
from tests.support.fleet import ROOT
from tests.support.pod_runtime import PodRuntime
from tests.support.release import Release

pytestmark = pytest.mark.slow

EXAMPLE = ROOT / "examples/sites"
API, TERRAFORM = "example.org/v1", "tf.m.upbound.io/v1beta1"


def printed(command):
    argv, env = [sys.executable, "-m", "app.cli", command], {"CONTROLLERS": "sites:sites"}
    return subprocess.check_output(argv, cwd=EXAMPLE, env=env, text=True)


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("namespaces")
    (folder / "crds.yaml").write_text(printed("crds"))
    with (
        Sandbox(folder / "world", crds=folder / "crds.yaml") as sandbox,
        PodRuntime(sandbox) as pods,
    ):
        for namespace in ("fleet", "shop", "other"):
            sandbox.kubectl("create", "namespace", namespace)
        made = Release(sandbox, pods)
        values = made.values
        values |= yaml.safe_load((EXAMPLE / "values.yaml").read_text())
        values |= yaml.safe_load(printed("rbac"))
        values["env"]["PYTHONPATH"] = str(EXAMPLE)
        values["controllers"].append("terraform")
        values["watcher"]["replicas"] = 1
        # The API server would call the webhook at a Service's address, which the sandbox lacks.
        made.helm("install", webhook={}, flower={"enabled": False})
        made.settle()
        yield made


def put(release, namespace, body, name="default"):
    release.kube.apply(body | {"metadata": {"namespace": namespace, "name": name}}, "tenant")


def others_writers(release, api_version, kind):
    found = release.kube.get(api_version, kind, "other", "default")
    return [entry["manager"] for entry in found["metadata"]["managedFields"]]


def is_ready(found):
    conditions = found.get("status", {}).get("conditions", [])
    return ("Ready", "True") in [(each["type"], each["status"]) for each in conditions]


def test_the_example_is_short_and_its_fleet_has_no_cluster_role(release):
    assert len((EXAMPLE / "sites.py").read_text().splitlines()) < 80
    assert "reconfleet" not in release.kubectl("get", "clusterroles,clusterrolebindings")


def test_three_replicas_run_the_example_in_their_namespace_alone(release):
    with HTTPServer(("127.0.0.1", 0), Shop) as server:
        server.status, url = 200, f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever).start()
        try:
            body = site(url=url, replicas=0, checkSeconds=600)
            put(release, "other", body)
            for number in range(24):
                put(release, "shop", body, f"site-{number}")
            release.until(lambda: all(map(is_ready, release.kube.list(API, "Site", "shop"))))
        finally:
            server.shutdown()
    logs = [pod.process.log_text() for pod in release.runtime.live("worker")]
    assert ['"controller": "site", "key"' in log for log in logs] == [True] * 3
    assert len(release.kube.list("apps/v1", "Deployment", "shop")) == 24
    assert others_writers(release, API, "Site") == ["tenant"]


def test_a_workspace_is_applied_and_destroyed_and_nothing_is_refused(release):
    spec = {"forProvider": {"source": "Inline", "module": 'resource "terraform_data" "a" {}'}}
    spec["providerConfigRef"] = {"kind": "ProviderConfig", "name": "default"}
    for namespace in ("other", "shop"):
        put(release, namespace, {"apiVersion": TERRAFORM, "kind": "ProviderConfig", "spec": {}})
        put(release, namespace, {"apiVersion": TERRAFORM, "kind": "Workspace", "spec": spec})
    ours = (TERRAFORM, "Workspace", "shop", "default")
    release.until(lambda: is_ready(release.kube.get(*ours)))
    release.kube.delete(*ours)
    release.until(lambda: release.kube.get(*ours) is None)
    assert others_writers(release, TERRAFORM, "Workspace") == ["tenant"]
    lines = [line for log in release.runtime.logs().values() for line in log.splitlines()]
    refused = [line for line in lines if "forbidden" in line.lower()]
    assert [line for line in refused if "Cannot tell whether the controller" not in line] == []
