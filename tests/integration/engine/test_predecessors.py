"""The fleet and a controller that it replaces."""

import threading

from app.api.fleet import Fleet
from app.fleet.permits import why_refused
from app.kube.lease import LEASE, KubeLease
from app.settings import Settings
from app.watcher.predecessors import ReplacedControllers
from tests.support.waiting import until

NAME = "old.example.org"


def test_the_fleet_waits_for_the_old_controller_and_then_holds_its_lease(sandbox, kube):
    settings = Settings(redis_url=sandbox.env["REDIS_URL"], kubeconfig=sandbox.env["KUBECONFIG"])
    fleet, stopped = Fleet(settings), threading.Event()
    old = KubeLease(kube, "kube-system", NAME, "old-pod", 60)
    assert old.hold()
    threading.Thread(target=ReplacedControllers(fleet, [NAME]).keep, args=[stopped]).start()
    try:
        until(lambda: f"kube-system/{NAME} is held by old-pod" in why_refused(fleet.store, NAME))
        old.release()
        until(lambda: why_refused(fleet.store, NAME) is None)
        assert not old.hold()
        assert old.holder == "reconfleet"
    finally:
        stopped.set()


def test_a_lease_that_is_no_longer_renewed_is_taken_over(kube):
    dead, next_one = (KubeLease(kube, "default", "lapsing", who, 1) for who in ("dead", "next"))
    assert dead.hold()
    assert not next_one.hold()
    until(next_one.hold)
    assert kube.get(*LEASE, "default", "lapsing")["spec"]["leaseTransitions"] == 1
