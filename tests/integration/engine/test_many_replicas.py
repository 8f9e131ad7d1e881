"""Replicas and watchers that come and go."""

import signal

import psutil
import pytest
import redis

from app.core.keys import SHARDS, Key
from app.fleet.roster import Roster
from app.fleet.store import RedisStore
from app.kube.lease import LEASE, WATCHER_LEASE
from app.sandbox.fleet import log_lines, replica_name
from app.settings import Settings
from tests.chaos.proxy import Proxy
from tests.support import probes as probe_kinds
from tests.support.fleet import scrape
from tests.support.waiting import until

pytestmark = pytest.mark.slow


@pytest.fixture
def roster(sandbox):
    return Roster(RedisStore(Settings(redis_url=sandbox.env["REDIS_URL"])))


def settled(roster, count):
    def each_shard_has_one_consumer():
        replicas = roster.replicas()
        shards = sorted(shard for replica in replicas for shard in replica.shards["probe"])
        even = all(len(replica.shards["probe"]) >= SHARDS // count for replica in replicas)
        return len(replicas) == count and shards == list(range(SHARDS)) and even and replicas

    return until(each_shard_has_one_consumer)


def test_going_from_3_workers_to_1_to_4_loses_nothing(probes, probe_fleet, roster):
    names = [f"p{n}" for n in range(40)]

    def edit_all(value):
        for name in names:
            probes.put(name, value=value, seconds=0.1)

    with probe_fleet(workers=3) as fleet:
        settled(roster, 3)
        edit_all(1)
        for worker in fleet.workers[1:]:
            worker.signal(signal.SIGTERM)
        edit_all(2)
        assert [worker.wait(60) for worker in fleet.workers[1:]] == [0, 0]
        settled(roster, 1)
        for _ in range(3):
            fleet.add_worker()
        edit_all(3)
        owners = {shard: r.name for r in settled(roster, 4) for shard in r.shards["probe"]}
        probes.settle()
        for name in names[:12]:  # One at a time, since a key that has to wait may be borrowed.
            probes.put(name, value=4)
            probes.settle()
        replicas = {worker.pid: replica_name(worker) for worker in fleet.workers}
    assert {probes.peak(name=name) for name in names} == {1}
    for run in probes.runs("start", value=4):
        key = Key("test.reconfleet.io", "Probe", probes.namespace, run["name"])
        assert replicas[run["pid"]] == owners[key.shard]


def test_a_stopping_worker_leaves_at_once_and_finishes_its_run(probes, probe_fleet, roster):
    with probe_fleet() as fleet:
        [first] = fleet.workers
        probes.put("long", value=1, gate="g")
        until(lambda: probes.runs("start"))
        assert 'reconfleet_shards_owned{lane="probe"} 64.0' in scrape(first)
        first.signal(signal.SIGTERM)
        until(lambda: roster.replicas() == [])
        assert 'reconfleet_shards_owned{lane="probe"} 0.0' in scrape(first)
        fleet.add_worker()
        probes.put("long", value=2, gate="g")
        probes.put("short", value=1)
        until(lambda: probes.status("short"))
        assert first.running
        probes.open("g")
        probes.settle()
        assert first.wait(30) == 0
    assert [(run["what"], run["value"]) for run in probes.runs(name="long")] == [
        ("start", 1), ("end", 1), ("start", 2), ("end", 2),
    ]  # fmt: skip


@pytest.mark.parametrize("fault", [Proxy.cut, Proxy.hung])
def test_an_idle_worker_stops_although_redis_has_gone(probe_fleet, sandbox, fault):
    with Proxy(sandbox.ports["redis"]) as link, probe_fleet(watchers=0, workers=0) as fleet:
        worker = fleet.add_worker(REDIS_URL=f"redis://127.0.0.1:{link.port}/0")
        fleet.wait_ready()
        with fault(link):
            worker.signal(signal.SIGTERM)
            assert worker.wait(20) == 0


def test_a_lane_keeps_its_limit_across_a_reconnect(probes, probe_fleet, sandbox):
    with probe_fleet(PROBE_LIMIT="1") as fleet:
        probes.put("first", value=1, gate="g")
        until(lambda: probes.runs("start"))
        redis.Redis.from_url(sandbox.env["REDIS_URL"]).client_kill_filter(_type="normal")
        until(lambda: "re-establish" in fleet.workers[0].log_text())
        probes.put("second", value=1)
        probes.put("elsewhere", "Other", value=1)
        probes.settle("Other")
        probes.open("g")
        probes.settle()
    assert probes.peak(kind="Probe") == 1


def test_a_lost_connection_leaves_no_channel_in_memory(probes, probe_fleet, sandbox):
    def channels(worker, losses):
        with link.cut():
            until(lambda: worker.log_text().count("will keep trying") >= losses)
        probes.put("census", value=losses, census="Channel")
        probes.settle()
        return probes.status("census")["alive"]

    with Proxy(sandbox.ports["redis"]) as link, probe_fleet(workers=0) as fleet:
        direct = sandbox.env["REDIS_URL"]
        url = f"redis://127.0.0.1:{link.port}/0"
        # The seed fixes the order in which Celery's parts stop, and only some orders would leak.
        worker = fleet.add_worker(REDIS_URL=url, PROBE_REDIS_URL=direct, PYTHONHASHSEED="2")
        fleet.wait_ready()
        # The channel for Flower's events opens with the first run, so counting starts after that.
        _, first, *_, last = (channels(worker, losses) for losses in range(1, 6))
    assert last <= first + 1


def test_a_second_peak_of_work_adds_no_threads(probes, probe_fleet):
    def threads_at_the_peak(value):
        for name in "abcd":
            probes.put(name, value=value, gate=f"g{value}")
        until(lambda: len(probes.runs("start")) - len(probes.runs("end")) == 4)
        threads = psutil.Process(fleet.workers[0].pid).num_threads()
        probes.open(f"g{value}")
        probes.settle()
        return threads

    with probe_fleet() as fleet:
        assert threads_at_the_peak(1) >= threads_at_the_peak(2)


def test_a_standby_takes_over_and_only_the_leader_reports_depth(probes, probe_fleet):
    def depth_reported(watcher):
        return 'workqueue_depth{name="probe"}' in scrape(watcher)

    with probe_fleet(watchers=2) as fleet:
        standby, leader = sorted(fleet.watchers, key=depth_reported)
        assert (depth_reported(standby), depth_reported(leader)) == (False, True)
        assert leader.stop() == 0
        probes.put("meanwhile", value=1)
        probes.settle()
        assert depth_reported(standby)


def test_a_deleted_lease_comes_back_knowing_that_the_fleet_is_not_new(probe_fleet, kube):
    where = (*LEASE, "default", WATCHER_LEASE)
    with probe_fleet(workers=0):
        noted = kube.get(*where)["metadata"]["annotations"]
        assert kube.delete(*where)
        assert until(lambda: kube.get(*where))["metadata"].get("annotations") == noted


def test_a_crd_that_is_installed_later_is_picked_up(probes, probe_fleet, kube):
    crd = probe_kinds.crd("Other")
    where = (crd["apiVersion"], crd["kind"], "", crd["metadata"]["name"])
    kube.delete(*where)
    until(lambda: kube.get(*where) is None)
    with probe_fleet() as fleet:
        assert any("Install its CRD" in line["msg"] for line in log_lines(fleet.watchers[0]))
        assert 'reconfleet_watch_failing{kind="other"} 0.0' in scrape(fleet.watchers[0])
        probes.sandbox.wait_served(kube.apply(crd))
        probes.put("late", "Other", value=1)
        probes.settle("Other")


def test_a_watcher_reports_the_kinds_that_it_may_not_watch(probes, probe_fleet, sandbox, tmp_path):
    def kubectl(*arguments):
        return sandbox.kubectl("create", *arguments, f"--namespace={probes.namespace}").strip()

    kubectl("serviceaccount", "watcher")
    kubectl("role", "lead", "--verb=create,get,update", "--resource=leases")
    kubectl("rolebinding", "lead", "--role=lead", f"--serviceaccount={probes.namespace}:watcher")
    server = f"https://127.0.0.1:{sandbox.ports['apiserver']}"
    kubeconfig = tmp_path / "kubeconfig"
    kubeconfig.write_text(sandbox.credentials.kubeconfig(server, kubectl("token", "watcher")))
    env = {"KUBECONFIG": str(kubeconfig), "POD_NAMESPACE": probes.namespace}
    with probe_fleet(workers=0, **env) as fleet:
        assert 'reconfleet_watch_failing{kind="probe"} 1.0' in scrape(fleet.watchers[0])


def test_a_worker_follows_its_kind_to_the_lane_that_the_watcher_chose(probes, probe_fleet):
    with probe_fleet(watchers=0, PROBE_LIMIT="1") as fleet:
        fleet.add_watcher(CONTROLLERS=f"{fleet.env['CONTROLLERS']},tests.support.probes:namesake")
        for name in "abc":
            probes.put(name, value=1)
        probes.settle()
        lane = 'reconfleet_shards_owned{lane="probe.test.reconfleet.io"} 64.0'
        assert lane in scrape(fleet.workers[0])
