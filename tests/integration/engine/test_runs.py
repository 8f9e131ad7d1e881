"""Single runs, in the test's own process."""

import time

import pytest

from app.api import Controller, PermanentError
from app.core.keys import Key
from app.fleet.placement import Placement, publish_placements
from app.fleet.survey import Survey
from tests.support.fleet import first_install
from tests.support.inline import Inline
from tests.support.probes import API


@pytest.fixture
def key(probes):
    probes.put("a")
    return Key("test.reconfleet.io", "Probe", probes.namespace, "a")


@pytest.fixture
def run(sandbox, key):
    """Runs the key with the given function."""
    first_install(sandbox)
    controller, functions = Controller(API, "Probe"), []
    controller.reconcile(lambda _, ctx: functions[-1](ctx))
    inline = Inline(sandbox, [controller])

    def run_with(function):
        functions.append(function)
        return inline.run(key)

    run_with.survey = Survey(inline.fleet.store)
    return run_with


def raising(error):
    def function(ctx):
        raise error

    return function


def test_a_status_write_keeps_what_another_wrote_since_the_read(run, probes):
    def another_writes(**status):
        probes.kube.patch(API, "Probe", probes.namespace, "a", {"status": status}, "status")

    def write(ctx):
        another_writes(conditions=[{"type": "Theirs", "status": "True"}], ours={"old": 1})
        ctx.set_condition("Ours", True, "Done")
        another_writes(theirs=1)
        ctx.set_status(ours={"new": 2})

    assert run(write).error is None
    status = probes.status("a")
    assert [condition["type"] for condition in status.pop("conditions")] == ["Theirs", "Ours"]
    assert status == {"theirs": 1, "ours": {"new": 2}}


def test_a_stall_outlasts_failures_and_ends_with_a_clean_run(run, key):
    run(lambda ctx: ctx.stall("Approve it."))
    assert (run.survey.stalled(), run.survey.record(key)) == ({key: "Approve it."}, None)
    run(raising(RuntimeError("a blip")))
    assert run.survey.stalled() == {key: "Approve it."}
    run(lambda ctx: None)
    assert run.survey.stalled() == {}


def test_a_permanent_error_is_a_stall_until_the_object_is_gone(run, key, probes):
    run(raising(PermanentError("Fix the spec.")))
    assert run.survey.stalled() == {key: "Fix the spec."}
    probes.clear()
    run(raising(PermanentError("Still bad.")))
    assert run.survey.stalled() == {}


def test_a_run_stops_writing_when_its_permit_lapses(run, key, probes):
    def write(ctx):
        publish_placements(
            ctx._fleet.store, {key.type: Placement("probe", "probe", permit="lapsed")}
        )
        ctx._lease.hold.renew()
        ctx.set_status(value=1)

    assert "the controller that this fleet replaces" in run(write).error
    assert probes.status("a") == {}


def test_a_run_that_waits_for_the_budget_ends_at_its_deadline_and_not_at_its_turn(run):
    turn_at = time.time() + 60

    def wait(ctx):
        ctx._fleet.store.redis.hset("rf3:limit:slow", "free_at", turn_at * 1000)
        ctx._run._deadline = time.monotonic() + 0.1
        ctx.rate_limit("slow")

    assert "passed its timeout" in run(wait).error
    assert time.time() < turn_at
