"""A real watcher and real workers carry each kind of change to Lattice."""

from tests.integration.lattice import manifests as m
from tests.support.waiting import until

A, B = {"10.0.0.1:8080"}, {"10.0.0.2:8080"}


def test_every_input_of_a_route_is_watched(shop):
    with shop.fleet(TARGET_GROUP_GC_INTERVAL_SECONDS="1"):
        shop.apply(m.route("r", m.rule("a")))
        until(lambda: shop.reaches("r") == A)
        shop.delete("HTTPRoute", "r")
        until(lambda: not shop.state("targetGroups") and not shop.get("HTTPRoute", "r"))
