"""A route with a hostname gets a DNSEndpoint, which it owns."""

from tests.integration.lattice import manifests as m
from tests.integration.policies import builders as b

DNS = ("externaldns.k8s.io/v1alpha1", "DNSEndpoint")
HOST = "cart.example.com"
ROUTE = m.route("r", m.rule("a"), hostnames=[HOST])


def endpoint(shop):
    return shop.kube.get(*DNS, shop.namespace, "r-dns")


@b.on_both_crds
def test_a_record_is_made_repaired_and_removed(shop):
    shop.deploy(ROUTE)
    target = shop.state("services")[0]["dnsEntry"]["domainName"]
    wanted = [{"dnsName": HOST, "recordType": "CNAME", "recordTTL": 300, "targets": [target]}]
    assert endpoint(shop)["spec"]["endpoints"] == wanted
    [owner] = endpoint(shop)["metadata"]["ownerReferences"]
    assert owner["uid"] == shop.get("HTTPRoute", "r")["metadata"]["uid"]
    with shop.kubernetes_writes() as writes:
        shop.reconcile("r", verify=True)
    assert writes == []

    shop.kube.patch(*DNS, shop.namespace, "r-dns", {"spec": {"endpoints": []}})
    shop.reconcile("r")
    assert endpoint(shop)["spec"]["endpoints"] == wanted

    shop.deploy(m.route("r", m.rule("a"), hostnames=[HOST], parents=[]))
    assert endpoint(shop) is None


def test_the_record_keeps_the_hostname_that_lattice_answers_to(shop):
    shop.deploy(ROUTE)
    shop.deploy(m.route("r", m.rule("a"), hostnames=["new.example.com"]))
    assert endpoint(shop)["spec"]["endpoints"][0]["dnsName"] == HOST


def test_a_route_without_a_hostname_has_none(shop):
    shop.deploy(m.route("r", m.rule("a")))
    assert endpoint(shop) is None


def test_someone_elses_endpoint_of_that_name_is_left_alone(shop):
    theirs = {"endpoints": [{"dnsName": "mail.example.com"}]}
    shop.apply(m.manifest(*DNS, "r-dns", spec=theirs))
    shop.deploy(ROUTE)
    assert any("r-dns" in warning for warning in shop.warnings())
    b.remove(shop, "HTTPRoute", "r")
    assert endpoint(shop)["spec"] == theirs
