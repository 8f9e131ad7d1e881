"""What others keep in the account, and what AWS leaves out of a listing, stops no route."""

import pytest

from tests.integration.lattice import manifests as m

HOST = "cart.example.com"


@pytest.fixture
def secure(shop):
    """Deploys an HTTPS route from a fresh list of certificates."""
    shop.apply(m.gateway(listeners=[m.HTTPS]))

    def deploy():
        shop.lose_redis()
        shop.deploy(m.route("r", m.rule("a"), hostnames=[HOST]))
        return [service.get("certificateArn") for service in shop.state("services")]

    return deploy


def certificate(shop, domain, key_type="RSA_2048"):
    made = shop.client("acm").request_certificate(DomainName=domain, KeyAlgorithm=key_type)
    return made["CertificateArn"]


def test_newer_certificates_of_other_key_types_are_passed_over(shop, secure):
    usable = certificate(shop, "*.example.com")
    assert secure() == [usable]
    for key_type in ("EC_prime256v1", "RSA_4096"):
        certificate(shop, HOST, key_type)
    assert secure() == [usable]
    assert shop.condition("r", "Programmed")["status"] == "True"


def test_the_refusal_says_when_another_key_type_was_passed_over(shop, secure):
    assert secure() == []
    assert "passed over" not in shop.condition("r", "Accepted")["message"]
    unusable = certificate(shop, "*.example.com", "EC_secp384r1")
    assert secure() == []
    refusal = shop.condition("r", "Accepted")
    assert refusal["reason"] == "CertificateNotFound"
    assert all(word in refusal["message"] for word in (unusable, "passed over", "RSA-2048"))


@pytest.mark.parametrize("hostname", ["acme.strangers.test", "n2.strangers.test"])
def test_the_refusal_names_a_certificate_that_acm_lists_only_when_asked(shop, hostname):
    shop.apply(m.gateway(listeners=[m.HTTPS]))
    shop.deploy(m.route("r", m.rule("a"), hostnames=[hostname]))
    assert "was passed over" in shop.condition("r", "Accepted")["message"]


def test_a_route_lives_and_goes_among_resources_that_lack_any_optional_member(shop, secure):
    usable = certificate(shop, HOST)
    assert secure() == [usable]
    shop.collect()
    assert shop.reaches("r") == {"10.0.0.1:8080"}
    shop.delete("HTTPRoute", "r")
    shop.reconcile("r")
    shop.collect_until_empty()
    assert shop.sim.trespasses() == []
