"""Express keys go first, and starve nobody."""

import json

from app.core.keys import Key
from app.core.priority import Priority
from app.fleet.queue import RunRequest
from app.fleet.survey import Survey
from tests.support.waiting import until

KEY = Key("example.org", "Thing", "shop", "a")


def requests(prefix, count, priority, source):
    return [
        RunRequest(KEY._replace(name=f"{prefix}{n}"), priority, source=source) for n in range(count)
    ]


def on_one_shard(store, *batches):
    entries = [(str(r.key), 0, r.priority, False, r.source) for batch in batches for r in batch]
    store.run("add", entries=entries)


def serve(store, queue):
    """Take messages as a worker with one slot would, and return the names in the order run."""
    lists, order = [f"things.0\x06\x16{p}" if p else "things.0" for p in map(int, Priority)], []
    while found := store.redis.lmpop(len(lists), *lists, direction="RIGHT"):
        [key], _, _ = json.loads(json.loads(found[1][0])["body"])
        if lease := queue.claim(Key.parse(key)):
            order.append(lease.key.name)
            queue.finish(lease)
    return order


def test_endpoint_changes_pass_all_creation_but_for_one_run_in_nine(store, queue):
    new = requests("new", 40, Priority.URGENT, "routes")
    on_one_shard(store, new, requests("moved", 12, Priority.EXPRESS, "slices"))
    first = [name.rstrip("0123456789") for name in serve(store, queue)[:13]]
    assert first == ["moved"] * 8 + ["new"] + ["moved"] * 4


def test_a_storm_of_endpoint_changes_holds_up_no_other_team_and_no_resync(store, queue):
    on_one_shard(store, requests("resync", 5, Priority.ROUTINE, ""))
    on_one_shard(store, requests("storm", 60, Priority.EXPRESS, "slices/a"))
    on_one_shard(store, requests("pod", 1, Priority.EXPRESS, "slices/b"))
    on_one_shard(store, requests("edit", 1, Priority.URGENT, "routes/b"))
    order = serve(store, queue)
    assert [order.index(name) for name in ("pod0", "edit0", "resync0")] == [0, 8, 16]


def test_an_express_key_is_stored_and_sent_so_that_the_first_release_can_run_it(store, queue, take):
    queue.add(KEY, Priority.EXPRESS)
    assert Survey(store).record(KEY).priority is Priority.EXPRESS
    assert store.redis.hmget(f"rf:key:{KEY}", "priority", "sent") == ["0", "0"]
    until(lambda: queue.tick() or store.redis.exists(f"things.{KEY.shard}"))
    lease = queue.claim(KEY)
    queue.add(KEY, Priority.EXPRESS)
    assert store.redis.hget(f"rf:key:{KEY}", "dirty") == "0"
    queue.finish(lease)
    assert queue.claim(KEY).priority is Priority.EXPRESS


def test_a_retry_stays_express_and_a_poll_does_not(queue):
    queue.add(KEY, Priority.EXPRESS)
    queue.finish(queue.claim(KEY), after_seconds=0, error="a blip")
    retry = queue.claim(KEY)
    queue.finish(retry, after_seconds=0)
    assert (retry.priority, queue.claim(KEY).priority) == (Priority.EXPRESS, Priority.URGENT)
