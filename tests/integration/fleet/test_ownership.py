"""A database belongs to one fleet."""

import json

from app.fleet.ownership import SILENCE_SECONDS, read_ownership, renew_ownership, take_database

LONG_MS = (SILENCE_SECONDS + 1) * 1000


def take(store, *uids, was_refused=False):
    found = take_database(store, uids, f"ns-{uids[-1]}", was_refused=was_refused)
    return found.uid == uids[-1]


def age_owner(store):
    """Make the owner look silent for longer than a newcomer must wait."""
    owner = json.loads(store.redis.get("rf:owner"))
    store.redis.set("rf:owner", json.dumps(owner | {"seen": owner["seen"] - LONG_MS}))


def age_refusal(store, uid):
    fleet = json.loads(store.redis.hget("rf:refused", uid))
    store.redis.hset("rf:refused", uid, json.dumps(fleet | {"since": fleet["since"] - LONG_MS}))


def test_a_second_fleet_takes_over_only_once_the_owners_workers_are_silent_too(store):
    assert (take(store, "a"), take(store, "b")) == (True, False)
    assert read_ownership(store).refused == ["ns-b"]
    age_refusal(store, "b")
    age_owner(store)
    renew_ownership(store, "a")
    assert not take(store, "b", was_refused=True)
    age_owner(store)
    renew_ownership(store, "b")
    assert take(store, "b", was_refused=True)
    assert read_ownership(store).refused == []
    assert not take(store, "a")


def test_a_flush_or_an_outage_does_not_hand_the_database_to_a_waiting_fleet(store):
    take(store, "a")
    age_owner(store)
    assert (take(store, "b"), take(store, "a")) == (False, True)
    store.redis.flushall()
    assert (take(store, "b", was_refused=True), take(store, "a")) == (False, True)


def test_a_fleet_whose_lease_was_made_again_keeps_its_database(store):
    assert take(store, "a")
    assert take(store, "a", "a2")
