"""Workers of two Redis formats never work at once."""

import pytest

from app.core.keys import Key
from app.fleet.epoch import current_epoch, open_epoch
from app.fleet.roster import OtherFormatAlive, Roster
from tests.support.waiting import until

KEY = Key("example.org", "Thing", "shop", "a")
FAR_MS = 2e13


def beating(client, prefix, until_ms):
    client.zadd(f"{prefix}beats", {"other": until_ms})


def finishing_a_run(client, prefix, until_ms):
    client.sadd(f"{prefix}running", "k")
    client.hset(f"{prefix}key:k", mapping={"holder": "other", "expires": until_ms})


@pytest.mark.parametrize(("prefix", "alive"), [("rf:", finishing_a_run), ("rf4:", beating)])
def test_a_worker_waits_and_says_why_while_another_format_is_alive(
    store, queue, join, prefix, alive
):
    store.redis.sadd("rf:formats", "rf4:")
    alive(store.redis, prefix, FAR_MS)
    before = current_epoch(store)
    queue.add(KEY)
    with pytest.raises(OtherFormatAlive, match="another Redis format to stop: other"):
        join()
    open_epoch(store, current_epoch(store))
    assert (queue.claim(KEY), Roster(store).replicas()) == (None, [])
    assert not store.redis.exists(f"{prefix}epoch")
    alive(store.redis, prefix, 1)
    join()
    assert until(lambda: queue.claim(KEY)).hold.epoch != before.id


def test_another_formats_epoch_stays_closed_while_our_runs_go_on(store, queue):
    queue.add(KEY)
    assert queue.claim(KEY).hold.renew()
    theirs = store.redis.hgetall("rf:epoch")
    assert theirs["run_id"] == store.redis.info("server")["run_id"]
    assert float(theirs["opens"]) > float(store.redis.hget(f"rf3:key:{KEY}", "expires")) - 1
