"""What others keep in the account, and what AWS leaves out of a listing, stops no route."""

import json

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


def test_certificates_that_the_last_release_listed_are_neither_used_nor_changed(shop, secure):
    usable, unusable = certificate(shop, HOST), certificate(shop, HOST, "EC_prime256v1")
    entry = {"arn": unusable, "domains": [HOST], "issued": 4e9}
    shop.deploy(m.route("first", m.rule("a")))
    prefix = "rf:lattice:us-west-2:sandbox:vpc-0123456789abcdef0"
    shop.redis.copy(f"{prefix}:networks:listed", f"{prefix}:certificates:listed")
    theirs = [f"{prefix}:certificates:all", f"{prefix}:certificates:by:name:{HOST}"]
    for key in theirs:
        shop.redis.hset(key, unusable, json.dumps(entry))
    shop.deploy(m.route("r", m.rule("a"), hostnames=[HOST]))
    assert shop.state("services")[1]["certificateArn"] == usable
    assert [shop.redis.hvals(key) for key in theirs] == [[json.dumps(entry)]] * 2


def test_a_route_lives_and_goes_among_resources_that_lack_any_optional_member(shop, secure):
    usable = certificate(shop, HOST)
    assert secure() == [usable]
    shop.collect()
    assert shop.reaches("r") == {"10.0.0.1:8080"}
    shop.delete("HTTPRoute", "r")
    shop.reconcile("r")
    shop.collect_until_empty()
    assert shop.sim.trespasses() == []
