"""Policies and readiness gates with a real watcher, worker and webhook.

The worker and the webhook have only the permissions that they declare.
"""

import base64
import contextlib

import pytest

from app.sandbox.fleet import RECONFLEET, log_lines
from app.sandbox.process import Process
from tasks.lattice.permissions import PERMISSIONS, WEBHOOK_RULES
from tests.integration.lattice import manifests as m
from tests.integration.policies import builders as b
from tests.integration.policies.builders import AUTH, LOGS, VPC
from tests.support.waiting import until

pytestmark = pytest.mark.slow

INJECT = m.P + "pod-readiness-gate-inject"


def kubeconfig(shop, folder, name, rules):
    """Of a new ServiceAccount that may do only what `rules` say."""
    rbac, role = "rbac.authorization.k8s.io/v1", f"{shop.namespace}-{name}"
    listed = [{"apiGroups": [g], "resources": [r], "verbs": verbs} for g, r, verbs in rules]
    binding = {
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": shop.namespace}],
    }
    shop.apply(m.manifest("v1", "ServiceAccount", name))
    shop.apply(m.manifest(rbac, "ClusterRole", role, rules=listed))
    shop.apply(m.manifest(rbac, "ClusterRoleBinding", role, **binding))
    token = shop.sandbox.kubectl("create", "token", name, "--namespace", shop.namespace).strip()
    server = shop.sandbox.kubectl("config", "view", "-o=jsonpath={.clusters[0].cluster.server}")
    (folder / name).write_text(shop.sandbox.credentials.kubeconfig(server, token))
    return str(folder / name)


@contextlib.contextmanager
def fleet(shop, folder, **env):
    limited = kubeconfig(shop, folder, "worker", [rule[:3] for rule in PERMISSIONS])
    with shop.fleet(workers=0, **env) as running:
        worker = running.add_worker(KUBECONFIG=limited)
        running.wait_ready()
        yield
    assert "is forbidden: User" not in worker.log_text()


@contextlib.contextmanager
def webhook(shop, certificates):
    """Run `reconfleet webhook`, and have the API server call it."""
    argv = [*RECONFLEET, "webhook", "--port", "0", "--cert-dir", certificates]
    env = {"KUBECONFIG": kubeconfig(shop, certificates, "webhook", WEBHOOK_RULES)}
    with Process("webhook", argv, env, certificates / "webhook.log") as process:
        port = until(lambda: log_lines(process))[0]["webhook_port"]
        trust = base64.b64encode((certificates / "tls.crt").read_bytes()).decode()
        pods = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
        hook = {
            "name": "pod-readiness-gate.reconfleet.io",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
            "clientConfig": {"url": f"https://127.0.0.1:{port}/mutate-pod", "caBundle": trust},
            "rules": [pods | {"operations": ["CREATE"]}],
            "namespaceSelector": {"matchLabels": {INJECT: "enabled"}},
        }
        kind = ("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration")
        shop.apply(m.manifest(*kind, "gates", webhooks=[hook]))
        yield
    assert process.returncode == 0


def inject_gates(shop, wanted):
    labels = {INJECT: "enabled" if wanted else None}
    shop.kube.patch("v1", "Namespace", "", shop.namespace, {"metadata": {"labels": labels}})

    def takes_effect():
        path, query = f"/api/v1/namespaces/{shop.namespace}/pods", {"dryRun": "All"}
        made = shop.kube.transport.send(
            "POST", path, body=b.pod("trial"), query=query, timeout_seconds=60
        )
        return ("readinessGates" in made["spec"]) == wanted

    until(takes_effect)


def healthy(shop):
    groups = shop.resolve("r")["targetGroups"]
    return {t["id"] for group in groups for t in group["targets"] if t["status"] == "HEALTHY"}


def roll_out(shop, image):
    strategy = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    spec = {"replicas": 2, "selector": {"matchLabels": b.WEB}, "strategy": strategy}
    spec["template"] = b.pod_template(image)
    shop.apply(m.manifest("apps/v1", "Deployment", "web", spec=spec))


def test_a_rolling_update_with_gates_always_has_a_healthy_target(shop, certificates, tmp_path):
    shop.apply(b.web_service(), m.route("r", m.rule("web")))
    with webhook(shop, certificates), fleet(shop, tmp_path):
        inject_gates(shop, True)
        roll_out(shop, "web:1")
        until(lambda: len(healthy(shop)) == 2, seconds=120)
        old, seen = healthy(shop), []

        def replaced():
            seen.append(healthy(shop))
            return len(seen[-1]) == 2 and not seen[-1] & old

        shop.sim.configure(healthy_seconds=1.5, drain_seconds=1)
        roll_out(shop, "web:2")
        until(replaced, seconds=120)
        assert min(map(len, seen)) >= 2

        # The same rollout without gates leaves none, so it was the gates that kept them.
        inject_gates(shop, False)
        shop.sim.configure(healthy_seconds=3600)
        roll_out(shop, "web:3")
        until(lambda: not healthy(shop), seconds=120)


def test_everything_applied_at_once_is_guarded_first_and_leaves_nothing(shop, tmp_path):
    route = m.route("r", m.rule("a"), parents=["inner"], hostnames=["cart.example.com"])
    policies = [b.auth("p"), b.auth("q", role="writer"), b.logs("p"), b.vpc("p", "inner")]
    everything = [
        *policies,
        m.group_policy("p", "a"),
        route,
        m.gateway("inner"),
        b.network("inner"),
    ]
    dns = ("externaldns.k8s.io/v1alpha1", "DNSEndpoint", shop.namespace, "r-dns")
    shop.sim.configure(create_seconds=0.3)
    with fleet(shop, tmp_path, TARGET_GROUP_GC_INTERVAL_SECONDS="1"):
        shop.apply(*everything)
        until(lambda: shop.resolve("r")["reachable"], seconds=120)
        writes = [call["operation"] for call in shop.sim.log() if call["write"]]
        assert writes.index("UpdateService") < writes.index("CreateListener")
        assert writes.index("UpdateService") < writes.index(
            "CreateServiceNetworkServiceAssociation"
        )
        wanted = [(AUTH, "p", "Programmed"), (AUTH, "q", "Conflicted"), (LOGS, "p", "Programmed")]
        wanted += [(VPC, "p", "Programmed"), ("TargetGroupPolicy", "p", "Accepted")]
        until(lambda: all(b.reason(shop, kind, name) == why for kind, name, why in wanted))

        until(lambda: shop.kube.delete(*dns))
        until(lambda: shop.kube.get(*dns))
        with shop.calls() as calls:
            shop.delete(AUTH, "p")
            until(lambda: b.in_force(shop) == b.allowing("writer"), seconds=30)
        assert calls.writes == ["TagResource", "PutAuthPolicy"]

        paths = [(found["kind"], found["metadata"]["name"]) for found in reversed(everything)]
        for path in paths:
            shop.delete(*path)
        until(lambda: not any(shop.get(*path) for path in paths), seconds=120)
        until(lambda: [k for k, left in shop.sim.state().items() if left] == ["serviceNetworks"])
        assert [found["name"] for found in shop.state("serviceNetworks")] == ["mesh"]
