"""Settings, CRDs, lanes and watches are what they are declared to be."""

import pytest

from app.api import Object
from app.api.loading import load_controllers
from app.core.errors import FleetError
from app.core.keys import Kind
from app.watcher.index import Index
from tasks.lattice import schema
from tasks.lattice.settings import LatticeSettings
from tests.integration.lattice import manifests as m


@pytest.fixture(autouse=True)
def _environment(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in LatticeSettings.names():
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("REGION", "us-gov-west-1")
    monkeypatch.setenv("CLUSTER_NAME", "prod_1")
    monkeypatch.setenv("CLUSTER_VPC_ID", "vpc-01234567")


def test_the_crds_are_current():
    assert {path: path.read_text() for path in schema.FOLDER.iterdir()} == schema.files()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("ROUTE_MAX_CONCURRENT_RECONCILES", bad) for bad in ("abc", "0", "-1", "2.5", "501")),
        ("REGION", ""),
        ("REGION", "Oregon"),
        ("CLUSTER_NAME", "a,b"),
        ("CLUSTER_VPC_ID", "0123"),
        ("AWS_ACCOUNT_ID", "123"),
        ("LATTICE_ENDPOINT", "localhost"),
        ("RECONCILE_DEFAULT_RESYNC_SECONDS", "59"),
        ("TARGET_GROUP_GC_INTERVAL_SECONDS", "0"),
        ("DISABLE_TAGGING_SERVICE_API", "maybe"),
        ("ENABLE_SERVICE_NETWORK_OVERRIDE", "true"),
        ("LATTICE_RULES_PER_LISTENER", "0"),
    ],
)
def test_a_bad_setting_is_named_with_what_is_allowed(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(FleetError, match=f"^{name}.* Set it to "):
        load_controllers("lattice")


def test_each_route_kind_has_a_lane_of_its_own_and_all_wait_for_the_old_controller(monkeypatch):
    monkeypatch.setenv("ROUTE_MAX_CONCURRENT_RECONCILES", "7")
    monkeypatch.setenv("RECONCILE_DEFAULT_RESYNC_SECONDS", "60")
    found = load_controllers("lattice").values()
    routes = {d.lane: d.concurrency for d in found if d.kind.endswith("Route")}
    assert routes == {"httproute": 7, "grpcroute": 7, "tlsroute": 7}
    assert {d.lane for d in found} == {*routes, "gateway", "gc"}
    assert {d.permit for d in found} == {"amazon-vpc-lattice.io"}
    resynced = {d.kind: d.resync_seconds for d in found if d.resync_calls}
    assert set(resynced.values()) == {60}
    assert {"HTTPRoute", "ServiceExport", "IAMAuthPolicy"} <= resynced.keys()


@pytest.fixture
def woken():
    """Show the watcher an object, and get the routes and exports that it would run."""
    index = Index(load_controllers("lattice"))

    def show(found, **more):
        metadata = {"namespace": "shop", "generation": 1} | found["metadata"]
        path = metadata["namespace"], metadata["name"]
        kind = Kind.of(found["apiVersion"], found["kind"])
        keys = index.update(kind, path, Object(found, metadata=metadata, **more))
        return sorted(key.name for key in keys if key.kind in ("HTTPRoute", "ServiceExport"))

    for found in (m.gateway(), m.route("r", m.rule("a")), m.route("s", m.rule(m.imported("a")))):
        show(found)
    show(m.export("public", annotations={"service-name": "a"}))
    return show


def test_only_a_change_of_targets_runs_the_users_of_a_service(woken):
    def endpoint(**conditions):
        return m.endpoints("a", ["10.0.0.1"], conditions={"10.0.0.1": conditions})

    assert woken(endpoint(ready=False)) == ["public", "r"]
    assert woken(endpoint(ready=True)) == ["public", "r"]
    assert woken(endpoint(ready=True, serving=True)) == []
    assert woken(endpoint(ready=True, terminating=True)) == ["public", "r"]
    assert woken(m.endpoints("b", ["10.0.0.2"])) == []


def test_imports_and_group_policies_run_their_users(woken):
    assert woken(m.service_import("a")) == ["s"]
    assert woken(m.group_policy("p", "a")) == ["public", "r"]
    assert woken(m.group_policy("q", "public", "ServiceExport")) == ["public"]


def test_our_own_writes_run_no_route(woken):
    written = {"lattice-assigned-domain-name": "r.example", "lattice-service-arn": "arn"}
    assert woken(m.route("r", m.rule("a"), annotations=written), status={"parents": []}) == []
    assert woken(m.gateway(), status={"listeners": [{"attachedRoutes": 2}]}) == []
    assert woken(m.route("r", m.rule("a"), annotations={"standalone": "true"})) == ["r"]


def test_routes_run_when_their_gateways_network_appears(woken):
    def programmed(status, reason):
        condition = {"type": "Programmed", "status": status, "reason": reason, "message": ""}
        return {"conditions": [condition | {"observedGeneration": 1}]}

    woken(m.gateway(), status=programmed("False", "Pending"))
    assert woken(m.gateway(), status=programmed("True", "Programmed")) == ["r", "s"]
