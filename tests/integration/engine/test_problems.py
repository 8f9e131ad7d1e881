"""What `status` says is wrong with the fleet as a whole."""

import pytest
from rich.console import Console

from app.api.fleet import Fleet
from app.cli.status import render_status
from app.core.keys import Kind
from app.fleet.permits import refuse_permit
from app.fleet.placement import Placement, publish_placements
from app.fleet.roster import Replica
from app.kube.lease import KubeLease
from app.reports.status import read_status
from app.settings import Settings
from app.watcher.election import LEASE_NAME
from tests.support.fleet import first_install

THING = Kind("example.org", "Thing")


@pytest.fixture
def lease(sandbox, kube):
    first_install(sandbox)
    held = KubeLease(kube, "default", LEASE_NAME, "a-watcher", 60)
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


def test_a_replaced_controller_that_runs_is_a_problem(fleet):
    publish_placements(fleet.store, {THING: Placement("thing", "thing", permit="old")})
    refuse_permit(fleet.store, "old", "Scale it to zero.")
    assert problems(fleet) == ["Scale it to zero."]
