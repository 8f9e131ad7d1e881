"""A readiness gate says what Lattice's probes say, and never closes again."""

import pytest

from tests.integration.lattice import manifests as m
from tests.integration.policies import builders as b
from tests.support.waiting import until

SLICE = ("discovery.k8s.io/v1", "EndpointSlice")


def start_pod(shop, gates=(b.GATE,)):
    """Return the name of the slice that lists the pod, and the pod's address."""
    shop.apply(b.web_service(), b.pod("web", gates=gates))

    def listed():
        slices = shop.kube.list(*SLICE, shop.namespace, "kubernetes.io/service-name=web")
        return next((piece for piece in slices if piece.get("endpoints")), None)

    piece = until(listed)
    return piece["metadata"]["name"], piece["endpoints"][0]["addresses"][0]


def condition(shop, type_):
    conditions = shop.get("Pod", "web")["status"]["conditions"]
    return next((found for found in conditions if found["type"] == type_), {})


def test_the_gate_follows_the_probes_until_it_opens(shop):
    piece, address = start_pod(shop)

    def look():
        shop.reconcile(piece, "EndpointSlice")
        return condition(shop, b.GATE)["status"], condition(shop, b.GATE)["reason"]

    shop.apply(m.route("r", m.rule("web")))
    assert look() == ("False", "TargetNotFound")
    shop.sim.configure(unhealthy_targets=[address])
    shop.deploy(m.route("r", m.rule("web")))
    assert look() == ("False", "Unhealthy")
    with shop.kubernetes_writes() as writes:
        assert shop.reconcile(piece, "EndpointSlice") is not None
    assert writes == []
    assert condition(shop, "Ready")["status"] == "False"

    shop.sim.configure(unhealthy_targets=[])
    assert look() == ("True", "Healthy")
    until(lambda: condition(shop, "Ready")["status"] == "True")
    shop.sim.configure(unhealthy_targets=[address])
    assert look() == ("True", "Healthy")


@pytest.mark.parametrize("is_exported", [False, True])
def test_a_pod_that_no_route_sends_to_is_let_through(shop, is_exported):
    piece, _ = start_pod(shop)
    shop.deploy(m.route("r", m.rule("a")))
    if is_exported:
        shop.deploy(m.export("offer", annotations={"service-name": "web"}))
    assert shop.reconcile(piece, "EndpointSlice") is None
    assert (condition(shop, b.GATE)["status"], condition(shop, b.GATE)["reason"]) == (
        "True",
        "NotServed",
    )


@pytest.mark.parametrize(
    "rule", [m.rule("web", filters=[{"type": "ExtensionRef"}]), m.rule(m.backend("web", 81))]
)
def test_a_pod_that_only_a_faulty_edit_names_is_let_through(shop, rule):
    piece, _ = start_pod(shop)
    shop.deploy(m.route("r", m.rule("a")))
    shop.deploy(m.route("r", rule))
    shop.reconcile(piece, "EndpointSlice")
    assert condition(shop, b.GATE)["reason"] == "NotServed"


def test_a_pod_of_an_imported_export_waits_for_its_probes(shop):
    piece, address = start_pod(shop)
    shop.sim.configure(unhealthy_targets=[address])
    shop.deploy(m.export("offer", annotations={"service-name": "web"}))
    shop.apply(m.service_import("offer"))
    shop.deploy(m.route("r", m.rule(m.imported("offer"))))
    shop.reconcile(piece, "EndpointSlice")
    assert condition(shop, b.GATE)["reason"] == "Unhealthy"


def test_a_pod_without_our_gate_costs_no_call(shop):
    piece, _ = start_pod(shop, gates=["example.org/other"])
    shop.deploy(m.route("r", m.rule("web")))
    with shop.calls() as calls:
        assert shop.reconcile(piece, "EndpointSlice") is None
    assert (calls.names, condition(shop, b.GATE)) == ([], {})
