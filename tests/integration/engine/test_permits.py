"""The fleet, a controller that it replaces, and another fleet with the same controller."""

import threading
import uuid
from unittest import mock

import pytest

from app.api import Controller, Plugin, Predecessor
from app.api.fleet import Fleet
from app.fleet.permits import why_refused
from app.kube.errors import KubeError
from app.kube.lease import LEASE, KubeLease
from app.settings import Settings
from app.watcher import permits
from tests.support.waiting import until


@pytest.fixture
def name():
    return f"old-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def watcher(sandbox, name, monkeypatch):
    """Makes a fleet's watcher. Calling that reviews the permit, and returns why it is refused."""
    monkeypatch.setattr(permits, "_LOOK_SECONDS", 0)

    def start(replaces="", database=2, **settings):
        url = f"{sandbox.env['REDIS_URL'].rpartition('/')[0]}/{database}"
        fleet = Fleet(Settings(redis_url=url, kubeconfig=sandbox.env["KUBECONFIG"], **settings))
        things = Controller("example.org/v1", "Thing")
        things.reconcile(lambda thing, ctx: None)
        [definition] = Plugin(name, [things], replaces=replaces)._parts.definitions()

        def review():
            review.keeper.review()
            return why_refused(fleet.store, definition.permit)

        review.regained = mock.Mock()
        review.keeper = permits.PermitKeeper(fleet, definition, review.regained)
        return review

    return start


def test_the_fleet_waits_for_the_old_controller_and_then_holds_its_lease(watcher, kube, name):
    old = KubeLease(kube, "kube-public", name, "old-pod", 60)
    assert old.hold()
    review = watcher(Predecessor(name, ["kube-public"]))
    assert f"kube-public/{name} is held by old-pod" in review()
    old.release()
    assert review() is None
    assert (old.hold(), old.holder, review.regained.call_count) == (False, "reconfleet", 1)


def test_only_the_old_controllers_own_namespace_counts(watcher, kube, name, probes, caplog):
    assert KubeLease(kube, probes.namespace, name, "a-team", 60).hold()
    review, stopped = watcher(Predecessor(name, ["kube-public"])), mock.Mock(threading.Event)
    stopped.is_set.side_effect = [False, True]
    review.keeper.keep(stopped)
    assert f"set PREDECESSOR_NAMESPACES={probes.namespace}" in caplog.text
    assert review() is None
    assert kube.get(*LEASE, "kube-public", name) is None
    assert "is held by a-team" in watcher(name, predecessor_namespaces=probes.namespace)()


def test_the_log_says_once_why_a_permit_is_not_renewed(watcher, caplog, monkeypatch):
    monkeypatch.setattr(KubeLease, "hold", mock.Mock(side_effect=KubeError("A webhook denied it.")))
    stopped = mock.Mock(threading.Event)
    stopped.is_set.side_effect = [False, False, True]
    watcher().keeper.keep(stopped)
    assert caplog.text.count("A webhook denied it.") == 1


def test_the_fleet_waits_while_the_pod_of_a_provider_with_no_lease_runs(
    watcher, kube, name, probes
):
    where = {"namespace": probes.namespace, "name": "any-name"}
    spec = {"containers": [{"name": "c", "image": "example.org/mirror/provider-old:v1"}]}
    until(lambda: kube.get("v1", "ServiceAccount", probes.namespace, "default"))
    kube.create({"apiVersion": "v1", "kind": "Pod", "metadata": where, "spec": spec})
    assert watcher(Predecessor(name, ["kube-public"], "provider-old"))() is None
    assert watcher(Predecessor(name, [probes.namespace], "provider-other"))() is None
    review = watcher(Predecessor(name, [probes.namespace], "provider-old"))
    assert f"The pod {probes.namespace}/any-name" in review()
    kube.delete("v1", "Pod", *where.values())
    until(lambda: review() is None)


@pytest.mark.parametrize("replaces", ["", "old.example.org"])
def test_a_second_fleet_with_its_own_redis_waits_until_the_first_has_gone(
    watcher, monkeypatch, replaces
):
    monkeypatch.setattr(permits, "_LEASE_SECONDS", 1)
    first, successor = (watcher(replaces, pod_namespace="chart") for _ in range(2))
    second = watcher(replaces, pod_namespace="compose", database=3)
    assert first() is None
    assert "held by the fleet in the namespace chart" in second()
    assert successor() is None
    until(lambda: second() is None)
    assert "held by the fleet in the namespace compose" in first()


def test_fleets_that_watch_their_own_namespaces_run_side_by_side(watcher):
    for database, team in enumerate(("a", "b"), 2):
        assert watcher(pod_namespace=team, watch_namespaces=team, database=database)() is None


def test_of_two_that_make_a_lease_at_once_one_holds_it(kube, name):
    first, second = (KubeLease(kube, "default", name, who, 60) for who in ("first", "second"))
    assert first.hold()
    looks = [None, kube.get(*LEASE, "default", name)]
    with mock.patch.object(type(kube), "get", side_effect=looks):
        assert not second.hold()
