"""A database belongs to one fleet."""

import json

from app.fleet.ownership import SILENCE_SECONDS, claim_database, read_ownership, renew_ownership

LONG_MS = (SILENCE_SECONDS + 1) * 1000


def claim(store, *uids, was_refused=False, occupied=False):
    found = claim_database(
        store, uids, f"ns-{uids[-1]}", was_refused=was_refused, occupied=occupied
    )
    return found.uid == uids[-1]


def age_owner(store):
    """Make the owner look silent for longer than a newcomer must wait."""
    owner = json.loads(store.redis.get("rf:owner"))
    store.redis.set("rf:owner", json.dumps(owner | {"seen": owner["seen"] - LONG_MS}))


def age_refusal(store, uid):
    fleet = json.loads(store.redis.hget("rf:refused", uid))
    store.redis.hset("rf:refused", uid, json.dumps(fleet | {"since": fleet["since"] - LONG_MS}))


def test_a_second_fleet_takes_over_only_once_the_owners_workers_are_silent_too(store):
    assert (claim(store, "a"), claim(store, "b")) == (True, False)
    assert read_ownership(store).refused == ["ns-b"]
    age_refusal(store, "b")
    age_owner(store)
    renew_ownership(store, "a")
    assert not claim(store, "b", was_refused=True)
    age_owner(store)
    renew_ownership(store, "b")
    assert claim(store, "b", was_refused=True)
    assert read_ownership(store).refused == []
    assert not claim(store, "a")


def test_a_flush_or_an_outage_does_not_hand_the_database_to_a_waiting_fleet(store):
    claim(store, "a")
    age_owner(store)
    assert (claim(store, "b"), claim(store, "a")) == (False, True)
    store.redis.flushall()
    assert (claim(store, "b", was_refused=True), claim(store, "a")) == (False, True)


def test_a_fleet_whose_lease_was_made_again_keeps_its_database(store):
    assert claim(store, "a")
    assert claim(store, "a", "a2")


def test_a_fleet_that_makes_no_claim_keeps_the_database_while_it_works(store):
    assert not claim(store, "b", occupied=True)
    age_refusal(store, "b")
    assert not claim(store, "b", was_refused=True, occupied=True)
    age_refusal(store, "b")
    assert claim(store, "b", was_refused=True)
