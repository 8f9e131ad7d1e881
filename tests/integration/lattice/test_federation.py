"""ServiceExport offers target groups, and ServiceImport lets any cluster's route use them."""

import pytest

from tests.integration.lattice import legacy
from tests.integration.lattice import manifests as m
from tests.support.waiting import until

pytestmark = pytest.mark.slow


def exported(shop):
    """Each exported group's targets, by its port, protocol and version."""
    found = {}
    for group in shop.state("targetGroups"):
        config = group["config"]
        key = config["port"], config["protocol"], config.get("protocolVersion")
        found[key] = {
            f"{t['id']}:{t['port']}" for t in group["targets"] if t["status"] != "DRAINING"
        }
    return found


@pytest.fixture
def two_ports(shop):
    shop.apply(m.service("a", {"web": 80, "rpc": 90}))
    shop.apply(m.endpoints("a", ["10.0.0.1"], {"web": 8080, "rpc": 9090}))
    return shop


@pytest.mark.parametrize("crds", ["sandbox", "official_sandbox"])
def test_an_export_keeps_one_group_per_port_and_deletes_them_itself(two_ports):
    shop = two_ports
    shop.deploy(m.export("a", {80: "HTTP", 90: "GRPC"}))
    shop.collect()
    web, rpc = {"10.0.0.1:8080"}, {"10.0.0.1:9090"}
    assert exported(shop) == {(80, "HTTP", "HTTP1"): web, (90, "HTTP", "GRPC"): rpc}

    shop.deploy(m.export("a", {90: "TLS"}))
    shop.collect()
    assert exported(shop) == {(90, "TCP", None): rpc}

    shop.sim.configure(drain_seconds=0.2)
    shop.delete("ServiceExport", "a")
    until(lambda: shop.reconcile("a", "ServiceExport") is None)
    assert (shop.get("ServiceExport", "a"), exported(shop)) == (None, {})


def test_annotations_pick_an_exports_service_and_ports(two_ports):
    two_ports.deploy(m.export("public", annotations={"service-name": "a", "port": "90"}))
    assert exported(two_ports) == {(80, "HTTP", "HTTP1"): {"10.0.0.1:9090"}}
    assert two_ports.state("targetGroups")[0]["tags"][m.P + "ServiceName"] == "public"


def test_an_export_without_the_federation_annotation_has_no_group(shop):
    shop.deploy(m.export("a"))
    shop.deploy(m.export("a", annotations={"federation": "Amazon VPC Lattice"}))
    assert "Set it to amazon-vpc-lattice" in shop.warnings()[0]
    assert exported(shop) != {}
    shop.deploy(m.manifest(m.AWS_API, "ServiceExport", "a"))
    assert exported(shop) == {}
    assert not shop.get("ServiceExport", "a")["metadata"].get("finalizers")


def test_an_export_names_a_misspelt_annotation(shop):
    shop.deploy(m.export("a", annotations={"servicename": "b"}))
    assert "servicename" in shop.warnings()[0]


def test_an_export_says_when_its_service_is_missing(shop):
    shop.deploy(m.export("gone"))
    assert any("does not exist" in message for message in shop.warnings())


def test_an_exports_group_is_awaited_quietly_and_its_drift_repaired(shop):
    shop.sim.configure(create_seconds=0.2)
    with shop.calls() as calls:
        shop.apply(m.export("a"))
        until(lambda: shop.reconcile("a", "ServiceExport") is None)
    assert (calls.writes, shop.warnings()) == (["CreateTargetGroup", "RegisterTargets"], [])
    [group] = shop.state("targetGroups")
    shop.aws.register_targets(targetGroupIdentifier=group["id"], targets=[{"id": "10.6.6.6"}])
    shop.reconcile("a", "ServiceExport", verify=True)
    assert list(exported(shop).values()) == [{"10.0.0.1:8080"}]


def test_a_replaced_export_group_serves_until_its_importer_has_moved(shop):
    shop.deploy(m.export("a"))
    shop.apply(m.service_import("a"))
    assert shop.deploy(m.route("r", m.rule(m.imported("a")))).after == 60
    shop.apply(m.group_policy("p", "a", "ServiceExport", protocol="HTTPS"))
    shop.apply(m.endpoints("a", ["10.0.0.9"]))
    shop.reconcile("a", "ServiceExport")
    shop.collect()
    assert shop.reaches("r") == {"10.0.0.9:8080"}
    shop.reconcile("r")
    shop.collect()
    assert exported(shop) == {(80, "HTTPS", "HTTP1"): {"10.0.0.9:8080"}}


def test_a_deleted_export_is_emptied_and_says_who_still_imports_it(shop):
    shop.deploy(m.export("a"))
    shop.apply(m.service_import("a"))
    shop.deploy(m.route("r", m.rule(m.imported("a"))))
    shop.delete("ServiceExport", "a")
    assert shop.reconcile("a", "ServiceExport") is not None
    assert shop.reaches("r") == set()
    assert any("still imported by" in event["message"] for event in shop.events())


@pytest.mark.parametrize(
    ("annotations", "reached"),
    [
        ({"aws-eks-cluster-name": "east"}, {"10.1.0.1:8080"}),
        ({"aws-vpc": "vpc-0fffffffffffffff0"}, {"10.2.0.1:8080"}),
        ({"export-name": "renamed"}, {"10.3.0.1:8080"}),
        ({"aws-eks-cluster-name": "north"}, 500),
    ],
)
def test_annotations_narrow_an_import_to_one_export(shop, annotations, reached):
    far = {"cluster": "west", "vpcIdentifier": "vpc-0fffffffffffffff0"}
    legacy.group(shop, "ServiceExport", None, "far", ["10.1.0.1"], cluster="east")
    legacy.group(shop, "ServiceExport", None, "far", ["10.2.0.1"], **far)
    legacy.group(shop, "ServiceExport", None, "renamed", ["10.3.0.1"], cluster="east")
    shop.apply(m.service_import("far", annotations=annotations))
    shop.deploy(m.route("r", m.rule(m.imported("far"))))
    assert shop.reaches("r") == reached


def test_an_import_may_name_any_target_group_by_arn(shop):
    config = {"port": 80, "protocol": "HTTP", "vpcIdentifier": legacy.VPC}
    arn = shop.aws.create_target_group(name="by-hand", type="IP", config=config)["arn"]
    shop.apply(m.service_import("x", annotations={"target-group-arn": arn[:-17] + "0" * 17}))
    shop.deploy(m.route("r", m.rule(m.imported("x"))))
    assert shop.condition("r", "ResolvedRefs")["reason"] == "ExternalTargetGroupNotFound"
    shop.apply(m.service_import("x", annotations={"target-group-arn": arn}))
    shop.reconcile("r")
    assert [group["name"] for group in shop.resolve("r")["targetGroups"]] == ["by-hand"]


def test_the_old_controllers_finalizer_does_not_hang_an_import(shop):
    found = m.service_import("old")
    found["metadata"]["finalizers"] = ["serviceimport.k8s.aws/resource"]
    shop.apply(found)
    shop.delete("ServiceImport", "old")
    shop.reconcile("old", "ServiceImport")
    assert shop.get("ServiceImport", "old") is None


def test_the_old_controllers_finalizer_comes_off_services_and_others_stay(shop):
    found = m.service("old")
    found["metadata"]["finalizers"] = ["service.ki8s.aws/resources", "example.org/keep"]
    shop.apply(found)
    shop.run_jobs()
    assert shop.get("Service", "old")["metadata"]["finalizers"] == ["example.org/keep"]


def test_an_importer_follows_an_export_back_to_an_earlier_group(two_ports):
    shop = two_ports
    shop.apply(m.service_import("a"), m.route("r", m.rule(m.imported("a"))))
    for port, target in [(80, 8080), (90, 9090), (80, 8080)]:
        shop.deploy(m.export("a", {port: "HTTP"}))
        shop.reconcile("r")
        assert shop.reaches("r") == {f"10.0.0.1:{target}"}


def test_an_importer_stays_with_its_group_when_a_second_cluster_exports_the_name(shop):
    legacy.group(shop, "ServiceExport", None, "far", ["10.1.0.1"], cluster="east")
    shop.apply(m.service_import("far"))
    shop.deploy(m.route("r", m.rule(m.imported("far"))))
    legacy.group(shop, "ServiceExport", None, "far", ["10.2.0.1"], cluster="west")
    shop.lose_redis()
    shop.reconcile("r")
    assert shop.reaches("r") == {"10.1.0.1:8080"}


def test_an_importer_leaves_a_deleted_export_for_another_clusters(shop):
    shop.deploy(m.export("a"))
    shop.apply(m.service_import("a"))
    shop.deploy(m.route("r", m.rule(m.imported("a"))))
    legacy.group(shop, "ServiceExport", None, "a", ["10.2.0.1"], cluster="west")
    shop.collect()
    shop.delete("ServiceExport", "a")
    shop.reconcile("a", "ServiceExport")
    shop.reconcile("r")
    assert shop.reaches("r") == {"10.2.0.1:8080"}
    assert shop.reconcile("a", "ServiceExport") is None


def test_an_importer_keeps_its_port_when_the_export_drops_it(two_ports):
    shop = two_ports
    shop.deploy(m.export("a", {80: "HTTP", 90: "HTTP"}))
    shop.apply(m.service_import("a"))
    shop.deploy(m.route("r", m.rule(m.imported("a", port=90))))
    shop.deploy(m.export("a", {80: "HTTP"}))
    shop.reconcile("r")
    assert shop.reaches("r") == {"10.0.0.1:9090"}


def test_a_policys_protocol_wins_over_an_exported_ports_with_no_gap(two_ports):
    shop = two_ports

    def still_served():
        assert shop.reaches("r") == {"10.0.0.1:8080"}

    shop.deploy(m.export("a", {80: "HTTP", 90: "GRPC"}))
    shop.apply(m.service_import("a"))
    shop.deploy(m.route("r", m.rule(m.imported("a", port=80))))
    shop.apply(m.group_policy("p", "a", "ServiceExport", protocol="HTTPS"))
    with shop.after_each_write(still_served):
        shop.settle()
        shop.collect()
    assert exported(shop).keys() == {(80, "HTTPS", "HTTP1"), (90, "HTTPS", "GRPC")}


def test_the_old_controllers_https_group_of_an_exported_port_is_adopted(shop):
    legacy.group(shop, "ServiceExport", None, "a", ["10.0.0.1"], protocol="HTTPS")
    shop.apply(m.group_policy("p", "a", "ServiceExport", protocol="HTTPS"))
    with shop.calls() as calls:
        shop.deploy(m.export("a", {80: "HTTP"}))
    assert calls.writes == []


@pytest.mark.parametrize(("offered", "asked"), [([90], 80), ([80], 90), ([80, 90], 70)])
def test_an_import_of_a_port_that_is_not_exported_lists_those_that_are(two_ports, offered, asked):
    shop = two_ports
    shop.deploy(m.export("a", dict.fromkeys(offered, "HTTP")))
    shop.apply(m.service_import("a"))
    shop.deploy(m.route("r", m.rule(m.imported("a", port=asked))))
    resolved = shop.condition("r", "ResolvedRefs")
    assert (resolved["status"], shop.reaches("r")) == ("False", 500)
    assert f"only {', '.join(map(str, offered))}." in resolved["message"]


def test_an_export_that_stops_listing_its_ports_answers_to_any(shop):
    shop.deploy(m.export("a", {80: "HTTP"}))
    shop.deploy(m.export("a") | {"spec": {"exportedPorts": []}})
    shop.apply(m.service_import("a"))
    shop.deploy(m.route("r", m.rule(m.imported("a", port=8080))))
    assert shop.reaches("r") == {"10.0.0.1:8080"}


def test_a_route_that_serves_from_another_port_keeps_serving_and_is_warned(two_ports):
    shop = two_ports
    shop.deploy(m.export("a", {90: "HTTP"}))
    shop.apply(m.service_import("a"))
    shop.deploy(m.route("r", m.rule(m.imported("a"))))
    shop.lose_redis()
    shop.deploy(m.route("r", m.rule(m.imported("a", port=80))))
    assert shop.reaches("r") == {"10.0.0.1:9090"}
    assert "only 90." in shop.condition("r", "Accepted")["message"]

    shop.apply(m.group_policy("p", "a", "ServiceExport", protocol="HTTPS"))
    shop.settle()
    shop.collect()
    assert exported(shop) == {(90, "HTTPS", "HTTP1"): shop.reaches("r")}
