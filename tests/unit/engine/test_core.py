import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.core.backoff import backoff_seconds
from app.core.keys import SHARDS, Key
from app.core.sharding import shards_of
from app.core.threads import keep_running
from app.fleet.roster import Replica
from app.worker.membership import members


def test_a_keys_shard_never_changes():
    assert Key("gateway.networking.k8s.io", "HTTPRoute", "shop", "cart").shard == 55


def test_keys_spread_evenly():
    shards = [Key("", "Pod", "a", f"pod-{n}").shard for n in range(6400)]
    assert all(60 < shards.count(shard) < 140 for shard in range(SHARDS))


@pytest.mark.parametrize("key", [Key("", "Node", "", "a"), Key("g", "K", "ns", "system:a.b")])
def test_a_key_survives_being_text(key):
    assert Key.parse(str(key)) == key


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(st.sets(st.text(min_size=1, max_size=3), min_size=1, max_size=70))
def test_each_shard_goes_to_exactly_one_replica(roster):
    shares = [shards_of(replica, roster) for replica in roster]
    assert sorted(shard for share in shares for shard in share) == list(range(SHARDS))
    assert max(map(len, shares)) - min(map(len, shares)) <= 1


def test_a_terminating_sibling_is_no_member_but_another_deployments_pod_is():
    replicas = [
        Replica("live", {"a": []}, {}, "ours"),
        Replica("terminating", {"a": []}, {}, "ours"),
        Replica("cousin", {"a": []}, {}, "theirs"),
        Replica("other-lane", {"b": []}, {}, "ours"),
    ]
    assert members(replicas, "a", "ours", {"live", "other-lane"}) == ["live", "cousin"]
    assert members(replicas, "a", "ours", None) == ["live", "terminating", "cousin"]


def test_backoff_doubles_up_to_its_cap():
    assert [backoff_seconds(n, 3, 0) for n in (1, 2, 3, 4, 5, 10**6)] == [0.25, 0.5, 1, 2, 3, 3]
    assert backoff_seconds(9, 10, 1) == 8


def test_a_background_loop_outlives_an_error(caplog):
    steps = [lambda: None, lambda: 1 / 0]
    keep_running("test", lambda: steps.pop()()).join(30)
    assert (steps, "ZeroDivisionError" in caplog.text) == ([], True)
