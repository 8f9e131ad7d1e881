"""Switching, and going back. The old controllers do not run: a thread acts their small part."""

import threading
from contextlib import contextmanager, suppress

import boto3
import pytest

from app.kube.errors import KubeError
from app.kube.lease import LEASE, KubeLease
from tests.integration.lattice import manifests as m
from tests.manual.reader import Reader
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(900)

CROSSPLANE = "pkg.crossplane.io"
MODULE = 'resource "terraform_data" "db" {}\noutput "id" { value = terraform_data.db.id }\n'


@contextmanager
def repeating(action):
    stopped = threading.Event()

    def repeat():
        while not stopped.wait(1):
            with suppress(KubeError):
                action()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


def add_deployment(cluster, namespace, name):
    cluster.kubectl("create", "namespace", namespace)
    cluster.kubectl("-n", namespace, "create", "deployment", name, "--image=old")


def add_crd(cluster, kind, version):
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": version, "served": True, "storage": True, "schema": schema}]
    spec = {"group": CROSSPLANE, "scope": "Cluster", "names": names, "versions": versions}
    name = f"{names['plural']}.{CROSSPLANE}"
    crd = m.manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec=spec)
    cluster.sandbox.wait_served(cluster.kube.apply(crd))


def test_the_fleet_takes_over_from_the_aws_controller_and_hands_back(cluster):
    kube, namespace = cluster.kube, "aws-application-networking-system"
    webhooks = ("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration")
    lease = KubeLease(kube, namespace, "amazon-vpc-lattice.io", "old", 10)
    add_deployment(cluster, namespace, "gateway-api-controller")
    kube.apply(m.manifest(*webhooks, "aws-appnet-gwc-mutating-webhook"))
    boto3.client(
        "vpc-lattice",
        "us-west-2",
        endpoint_url=cluster.aws.url,
        aws_access_key_id="sandbox",
        aws_secret_access_key="sandbox",
    ).create_service_network(name="mesh")
    cluster.start_web_server()
    kube.apply(m.gateway_class())
    kube.apply(m.gateway(namespace="default"))
    spec = {"parentRefs": [{"name": "mesh"}]}
    spec["rules"] = [{"backendRefs": [{"name": "web", "port": 80}]}]
    kube.apply(m.manifest(m.GATEWAY_API, "HTTPRoute", "web", "default", spec=spec))

    def lead_while_running():
        if kube.list("v1", "Pod", namespace):
            lease.hold()

    def holder():
        return kube.get(*LEASE, namespace, lease.name)["spec"]["holderIdentity"]

    with repeating(lead_while_running), cluster.terminal() as terminal:
        cluster.choose_values(terminal)
        with Reader("howto/switch-from-aws-controller.md", terminal) as page:
            page.stop_before("--replicas=0")
            assert (cluster.aws.state()["services"], kube.list(*webhooks)) == ([], [])
            page.stop_before("helm uninstall")
            until(cluster.serves)
        assert len(kube.list(*webhooks)) == 1
        until(lambda: holder() == "old", 120)
    assert cluster.serves()


@pytest.mark.parametrize(("name", "group"), [("terraform", "tf"), ("opentofu", "opentofu")])
def test_the_fleet_takes_over_from_a_provider_and_hands_back(cluster, tmp_path, name, group):
    kube, provider, api = cluster.kube, f"provider-{name}", f"{group}.upbound.io/v1beta1"
    add_deployment(cluster, "crossplane-system", provider)
    add_crd(cluster, "Provider", "v1")
    add_crd(cluster, "DeploymentRuntimeConfig", "v1beta1")
    spec = {"runtimeConfigRef": {"name": "default"}}
    kube.apply(m.manifest(f"{CROSSPLANE}/v1", "Provider", provider, spec=spec))
    backend = f"""terraform {{
      backend "kubernetes" {{
        secret_suffix = "old"
        config_path   = "{cluster.sandbox.env["KUBECONFIG"]}"
      }}
    }}
    """
    kube.apply(m.manifest(api, "ProviderConfig", "default", spec={"configuration": backend}))
    spec = {"forProvider": {"source": "Inline", "module": MODULE}}
    kube.apply(m.manifest(api, "Workspace", "db", spec=spec))
    (tmp_path / "main.tf").write_text(backend + MODULE)

    def follow_runtime_config():
        chosen = kube.get(f"{CROSSPLANE}/v1", "Provider", "", provider)["spec"]["runtimeConfigRef"]
        config = kube.get(f"{CROSSPLANE}/v1beta1", "DeploymentRuntimeConfig", "", chosen["name"])
        replicas = config["spec"]["deploymentTemplate"]["spec"]["replicas"] if config else 1
        change = {"spec": {"replicas": replicas}}
        kube.patch("apps/v1", "Deployment", "crossplane-system", provider, change)

    def state():
        return kube.get("v1", "Secret", "default", "tfstate-db-old")["data"]

    with repeating(follow_runtime_config), cluster.terminal() as terminal:
        terminal.run(f"(cd {tmp_path} && tofu init && tofu workspace new db)")
        terminal.run(f"tofu -chdir={tmp_path} apply -auto-approve")
        before = state()
        cluster.choose_values(terminal)
        with Reader("howto/switch-from-provider.md", terminal) as page:
            page.stop_before("reconfleet plan")
            terminal.run(f"PROVIDER=${{PROVIDER/terraform/{name}}} KINDS=${{KINDS//tf/{group}}}")
            page.stop_before("helm install")
            until(lambda: not kube.list("v1", "Pod", "crossplane-system"))
        until(lambda: kube.list("v1", "Pod", "crossplane-system"))
    assert state() == before
