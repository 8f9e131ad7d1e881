"""A fleet with its own sandbox and Redis, its objects, and a record of all that happens."""

import contextlib
import itertools
import math
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from app.core.keys import Key
from app.core.priority import Priority
from app.fleet.queue import RunRequest, WorkQueue
from app.fleet.roster import Roster
from app.fleet.store import RedisStore
from app.kube.approvals import ApprovalStore
from app.kube.client import Kube
from app.kube.errors import KubeError
from app.kube.lease import LEASE, WATCHER_LEASE
from app.sandbox.fleet import LocalFleet
from app.sandbox.ports import LOOPBACK
from app.sandbox.simulator.control import Simulator
from app.sandbox.world import Sandbox
from app.settings import Settings
from tests.chaos.history import COLLECTOR, History, Rest
from tests.chaos.population import eventually, patiently
from tests.chaos.proxy import Proxy
from tests.chaos.redises import SingleRedis
from tests.chaos.routes import Routes
from tests.chaos.traffic import read_answers
from tests.chaos.witness import Witness
from tests.chaos.workspaces import Workspaces
from tests.support.fleet import ROOT
from tests.support.waiting import until

LATENCY_MS = 100
_CLOUD_DELAYS = {"healthy_seconds": 1.5, "create_seconds": 0.5, "delete_seconds": 0.5}
_WORKSPACE_SHARE = 0.12
BUSY = {"ROUTE_MAX_CONCURRENT_RECONCILES": "2", "TARGET_GROUP_GC_INTERVAL_SECONDS": "3"}
BUSY["REMOVAL_BREAKER_SERVICES"] = "2"  # So that a handful of routes can trip it.
_UNSETTLED = ("rf3:running", "rf3:failing")


def name_of(process):
    """A replica's name, even before it has logged it."""
    return f"{socket.gethostname()}-{process.pid}"


@contextlib.contextmanager
def repeating(action, seconds):
    """Call `action` from a thread for the length of a `with`, which raises if it does."""
    stopped = threading.Event()

    def repeat():
        while not stopped.wait(seconds):
            action()

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(repeat)
        try:
            yield
        finally:
            stopped.set()
        future.result()


@contextlib.contextmanager
def staged(folder, *, redis=SingleRedis, workers=3, watchers=2, routes=12, workspaces=2, **env):
    """A ready fleet. `env` is added to the default settings. XP_TF_DIR may hold `{slot}`."""
    with contextlib.ExitStack() as stack:
        sandbox = stack.enter_context(Sandbox(folder / "sandbox"))
        witness = stack.enter_context(Witness(folder))
        scene = Scene(sandbox, stack.enter_context(redis(sandbox, folder)), witness, folder)
        scene.api_link = stack.enter_context(Proxy(sandbox.ports["apiserver"]))
        kubeconfig = folder / "kubeconfig"
        server = f"https://{LOOPBACK}:{scene.api_link.port}"
        kubeconfig.write_text(sandbox.credentials.kubeconfig(server))
        env |= {"KUBECONFIG": str(kubeconfig), "PYTHONPATH": str(ROOT)}
        env |= {"RECORD_HISTORY": "true", "DEFAULT_SERVICE_NETWORK": "mesh"}
        scene.fleet = stack.enter_context(LocalFleet(sandbox.env | env, folder / "logs"))
        scene.start(workers, watchers, routes, workspaces)
        stack.enter_context(repeating(scene.observe, 1))
        yield scene


class Scene:
    """A process has a slot, which its successor takes over with its link and its work folder."""

    fleet: LocalFleet
    api_link: Proxy

    def __init__(self, sandbox, redis, witness, folder):
        self.sandbox, self.redis, self._witness = sandbox, redis, witness
        self.kube = Kube(sandbox.env["KUBECONFIG"])
        self.simulator = Simulator(sandbox.env["LATTICE_ENDPOINT"])
        numbers = itertools.count(1)
        self.routes = Routes(self.kube, numbers, self.simulator)
        self.workspaces = Workspaces(self.kube, numbers, witness)
        self._answers = folder / "answers.jsonl"
        self._permits, self._permitted_at, self._forbidden = set(), 0, {0: math.inf}
        self.workers, self.watchers, self._limits = {}, {}, {}
        self.faults, self.rests = [], []
        self._starting = threading.Lock()

    def start(self, workers, watchers, routes, workspaces):
        simulator, port = self.sandbox.processes["simulator"], self.sandbox.ports["simulator"]
        simulator.argv = [sys.executable, "-m", "tests.chaos.traffic"]
        simulator.argv += [str(port), str(self._answers)]
        simulator.restart()
        self.routes.set_up(routes)
        self.workspaces.set_up(workspaces)
        self._own_calls = len(self.simulator.log())
        self.simulator.configure(latency_ms=LATENCY_MS, **_CLOUD_DELAYS)
        for slot in range(watchers):
            self.start_watcher(slot)
        for slot in range(workers):
            self.start_worker(slot)
        self.fleet.wait_ready()

    def start_worker(self, slot):
        work = self.fleet.env["XP_TF_DIR"].format(slot=slot)
        with self._starting:  # Or two would be given one name, and so one log.
            self.workers[slot] = self.fleet.add_worker(
                REDIS_URL=self.redis.url(slot), XP_TF_DIR=work
            )
        return self.workers[slot]

    def start_watcher(self, slot):
        flag, url = "--enable-workspace-sharding", self.redis.url(slot + 1)
        self.watchers[slot] = self.fleet.add_watcher(flag, REDIS_URL=url)
        return self.watchers[slot]

    def leader(self):
        """The slot of the watcher that holds the Lease, once a live one does."""

        def a_live_leader():
            lease = patiently(self.kube.get, *LEASE, "default", WATCHER_LEASE)
            holder = lease["spec"]["holderIdentity"].rpartition("_")[0]
            return [slot for slot, p in self.watchers.items() if holder.endswith(f"-{p.pid}")]

        return eventually(a_live_leader)[0]

    def holders(self):
        """The replica that holds each running key."""
        with self.redis.client() as client:
            keys = client.smembers("rf3:running")
            return {key: client.hget(f"rf3:key:{key}", "holder") for key in keys}

    def roster(self):
        with self._store() as store:
            return Roster(store).replicas()

    def limits(self):
        """Each lane's slots in a replica, as last seen. The roster is empty between replicas."""
        for replica in self.roster():
            self._limits |= replica.limits
        return self._limits

    def approvals(self):
        return patiently(ApprovalStore(self.kube, "default").requests)

    def edit(self, random):
        """Make one change, unless a fault has paused the edits of its kind."""
        is_workspace = random.random() < _WORKSPACE_SHARE and self.workspaces.lives
        population = self.workspaces if is_workspace else self.routes
        if population.editing.acquire(blocking=False):
            try:
                population.step(random)
            finally:
                population.editing.release()

    def observe(self):
        self.redis.take_history()
        self._observe_permits()
        for population in (self.routes, self.workspaces):
            with contextlib.suppress(KubeError):
                population.observe()

    def rest(self, patience_seconds=200):
        """Give the fleet time to converge, run every key again, and note what came of it."""
        self.fleet.wait_ready()
        self._await_convergence(patience_seconds)
        start = time.time()
        with contextlib.suppress(AssertionError):
            until(self._drained, patience_seconds)
        differences, before = self._differences(), self._versions()
        drained_at = time.time()
        with self._store() as store:
            queue = WorkQueue(store)
            queue.add_all(
                RunRequest(Key.parse(key), Priority.ROUTINE, verify=True) for key in before
            )
        try:
            until(self._drained, patience_seconds)
        except AssertionError:
            differences.append("The resync did not end.")
        rewritten = [key for key, now in self._versions().items() if now != before.get(key)]
        live = set(map(name_of, self.workers.values()))
        shards = {r.name: r.shards for r in self.roster() if r.name in live}
        self.rests.append(Rest(start, drained_at, time.time(), differences, rewritten, shards))
        self.fleet.check()

    def history(self):
        answers, calls = read_answers(self._answers), self.simulator.log()
        assert calls[0]["seq"] == 1, "The simulator's log has overflowed."
        self.redis.take_history()
        return History(
            events=list(self.redis.events),
            calls=calls[self._own_calls :],
            faults=list(self.faults),
            applies=list(self._witness.applies.values()),
            wants=self.routes.wants(),
            lives=self.routes.lives | self.workspaces.lives,
            groups=dict(self.routes.groups),
            answers=answers,
            forbidden=list(self._forbidden.items()),
            stalls=[span for link in self.redis.links for span in link.stalls],
            limits=self.limits(),
            rests=list(self.rests),
        )

    def _observe_permits(self):
        """A permit may have been missing at any time between two looks that found them all."""
        with self.redis.client() as client:
            asked_at, found = time.time(), set(client.keys("rf:permit:*"))
        self._permits |= found
        if not found or found != self._permits:
            self._forbidden[self._permitted_at] = math.inf
            return
        if self._permitted_at in self._forbidden:
            self._forbidden[self._permitted_at] = time.time()
        self._permitted_at = asked_at

    def _await_convergence(self, patience_seconds):
        """Garbage goes at a pace that spares the routes, so wait on for as long as it shrinks."""
        groups = math.inf
        while groups > (groups := len(self.simulator.state()["targetGroups"])):
            with contextlib.suppress(AssertionError), repeating(self.say_what_is_left, 60):
                until(self._converged, patience_seconds)
                return

    def say_what_is_left(self):
        with self.redis.client() as client:
            keys = {key: client.hgetall(f"rf3:key:{key}") for key in client.sunion(*_UNSETTLED)}
        print(f"  at {datetime.now(UTC):%H:%M:%S}, still waiting for", keys, *self._differences())

    def _converged(self):
        time.sleep(0.5)  # Looking is costly.
        return self._drained() and not self._differences()

    def _differences(self):
        waiting = [f"An approval is left: {request.summary}" for request in self.approvals()]
        found = [*self.routes.differences(), *self.workspaces.differences()]
        return [*found, *waiting, *self._leftovers()]

    def _drained(self):
        """Whether the roster is whole, the watcher has relisted, and only polls are to come."""
        if len(self.roster()) != len(self.workers):
            return False
        with self.redis.client() as client, client.pipeline() as transaction:
            transaction.exists(f"rf3:key:{COLLECTOR}").sunion(*_UNSETTLED)
            for name in client.keys("rf3:order:*"):
                transaction.zrange(name, 0, -1)
            relisted, *busy = transaction.execute()
        return relisted and not {key for keys in busy for key in keys} - {COLLECTOR}

    def _leftovers(self):
        """Redis keys about deleted objects, which nothing would ever remove."""
        lives = self.routes.lives | self.workspaces.lives
        gone = {Key.parse(key).name for key, life in lives.items() if life.gone_at < time.time()}
        with self.redis.client() as client:
            about = [name for name in client.keys("*/*") if name.rpartition("/")[2] in gone]
            kept = [n for n in about if client.ttl(n) == -1 and not n.startswith("rf3:key:")]
        return [f"Redis still has {name}." for name in kept]

    def _versions(self):
        objects = patiently(self.routes.objects) | patiently(self.workspaces.objects)
        return {key: found["metadata"]["resourceVersion"] for key, found in objects.items()}

    @contextlib.contextmanager
    def _store(self):
        with self.redis.client():
            url = f"redis://{LOOPBACK}:{self.redis.primary.port}/0"
            store = RedisStore(Settings(redis_url=url, record_history=True))
            with store.redis:
                yield store
