"""Whom a worker counts as its siblings, with the real Deployment and ReplicaSet controllers."""

import json
import uuid

import pytest

from app.core.errors import FleetError
from app.kube.client import Kube
from app.kube.informer import Informer
from app.sandbox.pods import READY_ANNOTATION
from app.sandbox.world import Sandbox
from app.worker.replicaset import DeploymentPods
from tests.support.waiting import until

pytestmark = pytest.mark.slow

NEEDS = [(verb, kind) for kind in ("pods", "replicasets") for verb in ("get", "list", "watch")]
KEEP = "example.org/keep"


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """A sandbox of its own, because a test stops its API server."""
    with Sandbox(tmp_path_factory.mktemp("replicasets")) as sandbox:
        yield sandbox


@pytest.fixture(autouse=True)
def _end_watches(monkeypatch):
    """A worker's watches last as long as its process."""
    started, start = [], Informer.start
    monkeypatch.setattr(Informer, "start", lambda self: (started.append(self), start(self)))
    yield
    for informer in started:
        informer.stop()


class Namespace:
    """Holds the Deployment `web`, of two pods."""

    def __init__(self, world):
        self.world, self.name = world, f"siblings-{uuid.uuid4().hex[:8]}"
        self.kube = Kube(world.env["KUBECONFIG"])
        self.kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name}})
        self.kubectl("create", "deployment", "web", "--image=web", "--replicas=2")
        until(lambda: len(self.pods()) == 2)

    def kubectl(self, *arguments, stdin=None):
        return self.world.kubectl("--namespace", self.name, *arguments, stdin=stdin)

    def pods(self):
        found = (pod["metadata"] for pod in self.kube.list("v1", "Pod", self.name))
        return {meta["name"] for meta in found if "deletionTimestamp" not in meta}

    def follow(self, pod=None, kube=None):
        siblings = DeploymentPods(kube or self.kube, self.name, pod or min(self.pods()))
        siblings.start()
        return siblings

    def token(self, needs):
        """Of a new ServiceAccount that may do only what `needs` lists."""
        account = f"account-{uuid.uuid4().hex[:8]}"
        metadata = {"name": account, "namespace": self.name}
        rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": metadata}
        rules = [{"apiGroups": ["", "apps"], "resources": [r], "verbs": [v]} for v, r in needs]
        binding = {"roleRef": {"kind": "Role", "name": account}}
        binding["subjects"] = [{"kind": "ServiceAccount", **metadata}]
        self.kube.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
        self.kube.create({**rbac, "kind": "Role", "rules": rules})
        self.kube.create({**rbac, "kind": "RoleBinding", **binding})
        user = f"--as=system:serviceaccount:{self.name}:{account}"
        until(lambda: "pods" in self.kubectl("auth", "can-i", "--list", user))
        return self.kubectl("create", "token", account).strip()

    def client(self, needs, folder):
        server = f"https://127.0.0.1:{self.world.ports['apiserver']}"
        (folder / "config").write_text(self.world.credentials.kubeconfig(server, self.token(needs)))
        return Kube(str(folder / "config"))


@pytest.fixture
def namespace(world):
    return Namespace(world)


def test_siblings_follow_pods_as_they_are_added_replaced_and_deleted(namespace, tmp_path):
    siblings = namespace.follow(kube=namespace.client(NEEDS, tmp_path))
    assert siblings.deployment == f"{namespace.name}/Deployment/web"
    namespace.kubectl("scale", "deployment/web", "--replicas=4")
    until(lambda: len(pods := namespace.pods()) == 4 and siblings.names() == pods)
    replaced = max(namespace.pods())
    namespace.kubectl("delete", "pod", replaced)
    until(lambda: len(pods := namespace.pods()) == 4 and siblings.names() == pods)
    assert replaced not in siblings.names()
    namespace.kubectl("scale", "deployment/web", "--replicas=1")
    until(lambda: len(pods := namespace.pods()) == 1 and siblings.names() == pods)


def test_both_replica_sets_of_a_rollout_count_whether_ready_or_not(namespace):
    old = namespace.pods()
    before = namespace.follow()
    stuck = {"spec": {"template": {"metadata": {"annotations": {READY_ANNOTATION: "false"}}}}}
    namespace.kubectl("patch", "deployment/web", "--patch", json.dumps(stuck))
    [new] = until(lambda: namespace.pods() - old)
    after = namespace.follow(new)
    until(lambda: before.names() == after.names() == {*old, new})


def test_a_terminating_pod_does_not_count_although_it_still_exists(namespace):
    siblings, leaving = namespace.follow(), max(namespace.pods())
    until(lambda: leaving in (siblings.names() or ()))
    namespace.kube.patch("v1", "Pod", namespace.name, leaving, {"metadata": {"finalizers": [KEEP]}})
    namespace.kube.delete("v1", "Pod", namespace.name, leaving)
    until(lambda: leaving not in siblings.names())
    assert namespace.kube.get("v1", "Pod", namespace.name, leaving)


def test_a_pod_with_the_same_labels_but_another_owner_does_not_count(namespace):
    ours, siblings = namespace.pods(), namespace.follow()
    namespace.kubectl("run", "stranger", "--image=web", "--labels=app=web")
    namespace.kubectl("scale", "deployment/web", "--replicas=3")
    until(lambda: len(namespace.pods()) == 4)
    until(lambda: siblings.names() == namespace.pods() - {"stranger"} > ours)


def test_pods_whose_deployment_was_deleted_without_them_still_count(namespace):
    siblings = namespace.follow()
    namespace.kubectl("delete", "deployment/web", "--cascade=orphan")
    namespace.kubectl("scale", "replicasets", "--all", "--replicas=3")
    until(lambda: len(pods := namespace.pods()) == 3 and siblings.names() == pods)


def test_a_pod_without_a_replica_set_leaves_the_roster_to_heartbeats(namespace):
    namespace.kubectl("run", "alone", "--image=web")
    siblings = namespace.follow("alone")
    assert (siblings.deployment, siblings.names()) == ("", None)


def test_a_pod_name_that_names_no_pod_is_refused(namespace):
    with pytest.raises(FleetError, match=r"POD_NAME=typo is not a pod .* downward API"):
        namespace.follow("typo")


def test_each_missing_permission_is_named(namespace, tmp_path):
    for verb, resource in NEEDS:
        kube = namespace.client([need for need in NEEDS if need != (verb, resource)], tmp_path)
        with pytest.raises(FleetError, match=f'cannot {verb} resource "{resource}"'):
            namespace.follow(kube=kube)


def test_in_a_pod_the_mounted_service_account_is_used(namespace, world, tmp_path, monkeypatch):
    (tmp_path / "token").write_text(namespace.token(NEEDS))
    (tmp_path / "ca.crt").symlink_to(world.credentials.certificate)
    monkeypatch.setattr("app.kube.kubeconfig.SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(world.ports["apiserver"]))
    siblings = namespace.follow(kube=Kube())
    until(lambda: siblings.names() == namespace.pods())


def test_the_last_list_is_kept_while_the_api_server_is_away(namespace, world):
    pods, siblings = namespace.pods(), namespace.follow()
    until(lambda: siblings.names() == pods)
    apiserver, seen = world.processes["apiserver"], set()
    apiserver.kill()
    apiserver.start(wait=False)

    def back():
        seen.add(siblings.names())
        try:
            return namespace.pods()
        except FleetError:
            return None

    until(back, 120)
    assert seen == {frozenset(pods)}
    apiserver.wait_ready()
    namespace.kubectl("scale", "deployment/web", "--replicas=3")
    until(lambda: len(siblings.names()) == 3, 120)
