"""What `status` says is wrong with the fleet as a whole."""

from unittest import mock

import pytest
from rich.console import Console

from app.api import LockBusy
from app.api.fleet import Fleet
from app.cli.status import render_status
from app.core.keys import Kind
from app.fleet.epoch import current_epoch, open_epoch
from app.fleet.permits import refuse_permit
from app.fleet.placement import Placement, publish_placements
from app.fleet.queue import Drainer
from app.fleet.roster import Replica
from app.kube.client import Kube
from app.kube.errors import KubeError
from app.kube.lease import WATCHER_LEASE, KubeLease
from app.reports.explain import explanation
from app.reports.status import read_status
from app.reports.targets import find_key
from app.settings import Settings
from tests.support.fleet import first_install
from tests.support.waiting import until

THING = Kind("example.org", "Thing")


@pytest.fixture
def lease(sandbox, kube):
    first_install(sandbox)
    held = KubeLease(kube, "default", WATCHER_LEASE, "a-watcher", 60)
    assert held.hold()
    return held


@pytest.fixture
def fleet(sandbox, lease):
    env = sandbox.env
    made = Fleet(Settings(redis_url=env["REDIS_URL"], kubeconfig=env["KUBECONFIG"]))
    publish_placements(made.store, {THING: Placement("thing", "thing")})
    assert problems(made) == []
    return made


def problems(fleet, kinds=(THING,)):
    fleet.roster.beat(Replica("w", {"thing": [0]}, {"thing": 1}, kinds=list(map(str, kinds))))
    return read_status(fleet)["problems"]


def test_a_missing_leader_is_the_first_thing_that_status_prints(fleet, lease, capsys):
    lease.release()
    Console(width=200).print(render_status(read_status(fleet)))
    assert capsys.readouterr().out.startswith("Problem: No watcher is leading")


def test_a_full_redis_is_a_problem(fleet):
    fleet.store.redis.config_set("maxmemory", 1)
    try:
        assert "is full" in read_status(fleet)["problems"][0]
    finally:
        fleet.store.redis.config_set("maxmemory", 0)


def test_controllers_that_only_one_side_has_are_named(fleet):
    unserved, unwatched = problems(fleet, [Kind("example.com", "Thing")])
    assert "No worker runs Thing.example.org." in unserved
    assert "w has a controller for Thing.example.com, which no watcher has" in unwatched


def test_a_worker_that_has_a_lanes_shards_but_not_its_controllers_is_named(fleet):
    fleet.roster.beat(Replica("other", {"thing": [1]}, {"thing": 1}))
    try:
        [problem] = problems(fleet)
    finally:
        fleet.roster.leave("other")
    assert "other has shards of the lane thing, but no controller for Thing.example.org" in problem


def test_a_replaced_controller_that_runs_is_a_problem(fleet):
    publish_placements(fleet.store, {THING: Placement("thing", "thing", permit="old")})
    refuse_permit(fleet.store, "old", "Scale it to zero.")
    assert problems(fleet) == ["Scale it to zero."]


def test_permits_that_no_watcher_renews_are_one_problem(fleet):
    kinds = [Kind("example.org", name) for name in ("Thing", "Other", "Third")]
    publish_placements(fleet.store, {k: Placement(k.name, "thing", permit=k.name) for k in kinds})
    [problem] = problems(fleet, kinds)
    assert "No watcher has lately checked" in problem


def test_an_api_server_that_does_not_answer_is_a_problem(fleet):
    with mock.patch.object(Kube, "pages", side_effect=KubeError("The server does not answer.")):
        [problem] = problems(fleet)
    assert "The server does not answer." in problem


def test_a_narrow_terminal_cuts_no_pods_name_in_two(fleet, capsys):
    name, lanes = "reconfleet-terraform-worker-6d5f8b7c94-x2x7q", [f"lane{n}" * 3 for n in range(9)]
    fleet.roster.beat(Replica(name, {lane: [0, 5, 7] for lane in lanes}, dict.fromkeys(lanes, 1)))
    Console(width=80).print(render_status(read_status(fleet)))
    assert name in capsys.readouterr().out


def test_explain_names_only_a_lock_that_the_run_waits_for_and_a_run_that_is_overdue(fleet):
    def explained():
        return explanation(fleet, find_key(fleet, key))

    key, replica = THING.key("shop", "a"), fleet.settings.replica
    open_epoch(fleet.store, current_epoch(fleet.store))
    shards = {"thing": [key.shard]}
    fleet.roster.beat(
        Replica(replica, shards, {"thing": 1}, kinds=[str(THING)]), {str(THING): 0.01}
    )
    fleet.queue.add(key)
    run = Drainer(fleet.store, "thing", 0).next().token
    with fleet.lock.holding("write", names=["theirs"], wait_seconds=1, run="another"):
        assert "lock" not in explained()
        with (
            pytest.raises(LockBusy),
            fleet.lock.holding("read", names=["theirs"], wait_seconds=0, run=run),
        ):
            pass
        assert "waits for the lock 'theirs'" in explained()
    until(lambda: "overdue: past its timeout" in explained())
    assert read_status(fleet)["running"][0]["overdue"]
