"""The Fleet page over HTTP, from a Flower whose only setting is REDIS_URL."""

import json
import re
from urllib.request import Request

import pytest

from app.core.priority import Priority
from app.fleet.broker import make_celery
from app.fleet.permits import refuse_permit
from app.fleet.placement import Placement, publish_placements
from app.fleet.queue import RunRequest
from app.sandbox.fleet import fetch
from app.worker.events import RunEvents
from tests.support.page import HTML, THING, bare_flower, refusal, text
from tests.support.waiting import until


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with bare_flower(tmp_path_factory.mktemp("flower")) as made:
        yield made


@pytest.fixture
def flower(running):
    running.fleet.store.redis.flushall()
    return running


def shows(flower, words, path=""):
    def the_page_to_show_it():
        flower.pose_as_a_fleet("one", "two")
        page = fetch(flower.url + path)
        assert words in text(page)
        return page

    return until(the_page_to_show_it)


def test_with_nothing_running_it_says_what_to_start(flower):
    page = text(fetch(flower.url))
    assert "Unhealthy No watcher has used this Redis yet" in page
    assert "No replica is running" in page


def test_it_says_what_it_cannot_show_and_still_judges_health(flower):
    assert "no approvals, conditions or logs" in text(shows(flower, "Healthy"))
    page = shows(flower, "cannot be read", "/object?kind=Thing.example.org&name=a")
    assert f"Shard {THING.key('', 'a').shard} of the lane thing" in text(page)


def test_a_waiting_key_counts_on_its_shard_and_can_be_found(flower):
    flower.pose_as_a_fleet()
    key = THING.key("team", HTML)
    flower.fleet.queue.add_all([RunRequest(key)])
    page = shows(flower, f"waiting Thing team/{HTML}", "?q=injected")
    assert f"Shard {key.shard}: {('one', 'two')[key.shard % 2]}, 1 waiting" in page


def test_a_run_that_reads_two_locks_is_one_reader_with_its_name(flower):
    flower.pose_as_a_fleet()
    flower.fleet.queue.add(THING.key("team", "a"))
    run = {"run": flower.fleet.queue.claim(THING.key("team", "a")).token, "wait_seconds": 5}
    lock = flower.fleet.lock
    with lock.holding("read", names=["x"], **run), lock.holding("read", names=["y"], **run):
        shows(flower, "Writers 0 Readers 1 Thing team/a")


def test_with_no_login_it_answers_under_no_name_but_its_own(flower):
    assert refusal(Request(flower.url, headers={"Host": "example.org"})).code == 403


@pytest.mark.slow
def test_a_run_whose_worker_was_killed_ends_as_a_failure(flower):
    flower.pose_as_a_fleet()
    events, leases = RunEvents(), {}
    with make_celery(flower.fleet.settings).events.default_dispatcher() as events.dispatcher:
        for name in ("killed", "alive"):
            flower.fleet.queue.add(THING.key("team", name))
            leases[name] = flower.fleet.queue.claim(THING.key("team", name))
        with flower.fleet.renewer.renewing(leases["alive"].hold):
            flower.fleet.queue.finish(leases["killed"])
            page = "/object?kind=Thing.example.org&namespace=team&name="

            def both_to_be_heard_of():  # Flower may not have subscribed yet.
                for lease in leases.values():
                    events.started(lease)
                return all("tasks started" in text(fetch(flower.url + page + n)) for n in leases)

            until(both_to_be_heard_of)
            shows(flower, "Its last tasks failure", f"{page}killed")
            assert "Its last tasks started" in text(fetch(f"{flower.url}{page}alive"))


def test_throttling_is_a_warning(flower):
    flower.fleet.limiter.spend("cloud", Priority.URGENT)
    flower.fleet.limiter.throttled("cloud")
    shows(flower, "Needs attention The API cloud is throttling the fleet")


def test_a_replaced_controller_and_a_full_redis_are_causes(flower):
    store = flower.fleet.store
    flower.pose_as_a_fleet("one")
    publish_placements(store, {THING: Placement("thing", "thing", permit="old")})
    refuse_permit(store, "old", "The old controller still runs.")
    until(lambda: "Unhealthy The old controller still runs." in text(fetch(flower.url)))
    store.redis.config_set("maxmemory", 1)
    try:
        until(lambda: re.search(r"Unhealthy Redis at \S+ is full", text(fetch(flower.url))))
    finally:
        store.redis.config_set("maxmemory", 0)


def test_it_says_that_redis_is_away_recovers_and_logs_only_json(flower):
    flower.redis.kill()
    until(lambda: "Redis is away" in text(fetch(flower.url)))
    assert "Keys waiting unknown" in text(fetch(flower.url))
    away = refusal(f"{flower.url}/status.json")
    assert away.code == 503
    assert "is not usable" in json.load(away)["problems"][0]
    assert "is not usable" in fetch(f"{flower.url}/object?kind=Thing.example.org&name=a")
    flower.redis.start()
    shows(flower, "Healthy")
    lines = [json.loads(line) for line in flower.process.log_text().splitlines()]
    assert any("Visit me" in line["msg"] for line in lines)
