"""A real watcher and one real Celery worker."""

import json

import pytest
import redis

from app.core.keys import Key
from app.fleet.broker import make_celery
from app.sandbox.fleet import address, fetch, log_lines
from app.settings import Settings
from tests.support.probes import API
from tests.support.waiting import until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def fleet(probe_fleet):
    with probe_fleet() as running:
        yield running


@pytest.fixture(autouse=True)
def _nothing_dies(fleet):
    yield
    fleet.check()


def config_map(probes, name, **data):
    metadata = {"namespace": probes.namespace, "name": name}
    probes.kube.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})


def test_a_worker_announces_each_kind_once(fleet):
    said = [line for line in log_lines(fleet.workers[0]) if line["msg"] == "Starting workers"]
    assert [(s["controller"], s["worker count"]) for s in said] == [("probe", 4), ("other", 2)]


def test_what_flower_is_told_holds_no_transport_option(fleet):
    control = make_celery(Settings(redis_url=fleet.env["REDIS_URL"])).control
    [stats] = until(control.inspect(limit=1, timeout=5).stats).values()
    assert stats["broker"]["transport"] == "redis"
    assert "transport_options" not in stats["broker"]


def test_a_burst_of_edits_ends_on_the_last_with_no_overlap(probes):
    for value in range(100):
        probes.put("busy", value=value, seconds=0.05)
    probes.settle()
    assert probes.peak(name="busy") == 1
    assert len(probes.runs("start")) < 100


def test_writing_status_causes_no_run(probes):
    probes.put("quiet", value=1)
    probes.settle()
    probes.put("after", value=1)
    probes.settle()
    assert len(probes.runs("start", name="quiet")) == 1


def test_each_kind_keeps_its_own_limit(probes, fleet):
    for n in range(8):
        probes.put(f"other-{n}", "Other", value=n, gate="others")
    until(lambda: len(probes.runs("start", kind="Other")) == 2)
    for n in range(12):
        probes.put(f"probe-{n}", value=n, gate="probes")
    until(lambda: len(probes.runs("start", kind="Probe")) == 4)
    metrics = f"{address(fleet.watchers[0], 'metrics_port')}/metrics"
    until(lambda: 'workqueue_depth{name="probe"} 8.0' in fetch(metrics))
    probes.open("probes")
    probes.settle()
    assert len(probes.runs(kind="Other")) == 2
    probes.open("others")
    probes.settle("Other")
    assert (probes.peak(kind="Probe"), probes.peak(kind="Other")) == (4, 2)


def test_a_dependency_that_appears_changes_or_goes_runs_its_dependents(probes):
    probes.put("reader", value=1, source="settings")
    probes.settle()
    for data in ({"a": "1"}, {"b": "2"}):
        config_map(probes, "settings", **data)
        until(lambda data=data: probes.status("reader").get("source") == data)
    probes.kube.delete("v1", "ConfigMap", probes.namespace, "settings")
    until(lambda: "source" not in probes.status("reader"))


def test_a_failing_key_retries_and_stops_no_other(probes):
    probes.put("bad", value=1, fail="no luck")
    probes.put("good", value=1)
    until(lambda: len(probes.runs("end", name="bad")) >= 3 and probes.status("good"))
    events = probes.kube.list("v1", "Event", probes.namespace)
    assert [(e["reason"], e["message"]) for e in events] == [
        ("ReconcileError", "RuntimeError: no luck")
    ]
    probes.put("bad", value=2)
    probes.settle()


def test_a_permanent_error_waits_for_an_edit(probes):
    probes.put("hopeless", value=1, fail="never", permanent=True)
    probes.put("clock", value=1, again=0.3)
    until(lambda: len(probes.runs("end", name="clock")) >= 4)
    assert len(probes.runs("start", name="hopeless")) == 1
    probes.put("hopeless", value=2)
    probes.settle()


def test_a_finalizer_holds_an_object_until_its_cleanup_has_run(probes):
    probes.put("kept", "Other", value=1, gate="g")
    until(lambda: probes.runs("start", name="kept"))
    assert probes.get("kept", "Other")["metadata"]["finalizers"] == ["reconfleet.io/cleanup"]
    probes.kube.delete(API, "Other", probes.namespace, "kept")
    assert probes.get("kept", "Other")
    probes.open("g")
    until(lambda: probes.get("kept", "Other") is None)
    assert len(probes.runs("cleanup", name="kept")) == 1


ENVELOPE = {"content-type": "application/json", "content-encoding": "utf-8", "headers": {}}
PROPERTIES = {"delivery_tag": "t", "delivery_info": {}, "body_encoding": "base64"}


def test_messages_that_share_a_tag_cannot_exceed_the_limit(probes, sandbox):
    for name in "ab":
        probes.put(name, "Other", value=1, gate="first")
    until(lambda: probes.peak(kind="Other") == 2)
    broker = redis.Redis.from_url(sandbox.env["REDIS_URL"])
    for name in "cdef":
        probes.put(name, "Other", value=1, gate="second")
    until(lambda: broker.hget("rf3:depth", "other") == b"4")
    message = json.loads(broker.lindex(broker.keys("other.*")[0], 0))
    message["properties"]["delivery_tag"] = "shared"
    broker.lpush("other.0", *[json.dumps(message)] * 4)
    probes.open("first")
    until(lambda: len(probes.runs("start")) >= 4)
    probes.open("second")
    probes.settle("Other")
    assert probes.peak(kind="Other") == 2


@pytest.mark.parametrize(
    "junk",
    [
        b"not json",
        b"\xff\xfe",
        b"[]",
        b"{}",
        json.dumps(ENVELOPE | {"body": "!", "properties": {}}),
        json.dumps(ENVELOPE | {"body": "e30=", "properties": PROPERTIES}),
        json.dumps(ENVELOPE | {"body": "bm8=", "properties": PROPERTIES}),
        json.dumps(ENVELOPE | {"body": "e30=", "properties": PROPERTIES, "headers": {"task": "x"}}),
        json.dumps(ENVELOPE | {"body": "e30=", "properties": PROPERTIES, "headers": 7}),
    ],
    ids=range(9),
)
def test_a_malformed_message_is_dropped_and_costs_no_slot(probes, sandbox, junk):
    shard = Key("test.reconfleet.io", "Other", probes.namespace, "a").shard
    broker = redis.Redis.from_url(sandbox.env["REDIS_URL"])
    broker.lpush(f"other.{shard}", junk, junk, junk)
    for name in "ab":
        probes.put(name, "Other", value=1, gate="g")
    until(lambda: probes.peak(kind="Other") == 2)
    probes.open("g")
    probes.settle("Other")


def test_an_edit_of_its_labels_runs_a_debounced_object_at_once(probes):
    probes.put("a", value=1, debounce=600)
    until(lambda: probes.runs("end"))
    labelled = {"metadata": {"labels": {"team": "a"}}}
    probes.kube.patch(API, "Probe", probes.namespace, "a", labelled)
    until(lambda: len(probes.runs("end")) == 2)
