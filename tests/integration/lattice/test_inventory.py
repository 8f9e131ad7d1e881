"""A listing that is overtaken by a run must not undo what the run noted."""

import pytest

from tasks.lattice.aws import inventory
from tasks.lattice.aws.listing import GROUPS
from tasks.lattice.model import names
from tests.integration.lattice import manifests as m


@pytest.fixture
def group(shop):
    shop.deploy(m.route("r", m.rule("a")))
    [entry] = shop.inventory.everything(GROUPS, max_age_seconds=120)
    assert not entry["serviceArns"], "The next listing has no news to write."
    return entry


def list_while(shop, monkeypatch, action):
    lister = inventory.LISTERS[GROUPS]

    def overtaken(aws):
        entries = lister(aws)
        action()
        return entries

    monkeypatch.setitem(inventory.LISTERS, GROUPS, overtaken)
    return shop.inventory.everything(GROUPS, max_age_seconds=0)


def renamed(entry):
    return entry | {"tags": entry["tags"] | {names.CLUSTER_NAME: "another"}}


def test_an_entry_dropped_during_a_listing_stays_away(shop, group, monkeypatch):
    assert list_while(shop, monkeypatch, lambda: shop.inventory.drop(GROUPS, group)) == []


def test_tags_recorded_during_a_listing_are_kept(shop, group, monkeypatch):
    new = renamed(group)
    assert list_while(shop, monkeypatch, lambda: shop.inventory.record(GROUPS, new)) == [new]


def test_a_drop_clears_every_index_whatever_tags_its_caller_knew(shop, group):
    shop.inventory.record(GROUPS, renamed(group))
    shop.inventory.drop(GROUPS, group)
    assert shop.redis.keys("*:groups:by:*") == []


@pytest.mark.slow
def test_a_listing_that_a_flush_has_emptied_is_made_again(shop, group, monkeypatch):
    def flush_and_let_another_run_begin_to_list():
        monkeypatch.setitem(inventory.LISTERS, GROUPS, lister)
        [lease] = shop.redis.keys("*:groups:scanning")
        shop.lose_redis()
        shop.redis.set(lease, "another", px=5000)

    lister = inventory.LISTERS[GROUPS]
    [found] = list_while(shop, monkeypatch, flush_and_let_another_run_begin_to_list)
    assert found["arn"] == group["arn"]
