"""A namespace of a sandbox, with the Lattice controllers run inline or by a real fleet."""

import collections
import contextlib
import functools
import itertools
import time
from unittest import mock

import boto3
from typer.testing import CliRunner

from app.api import Context, Requeue, Runtime, Store
from app.cli import cli
from app.core.keys import Key, Kind
from app.fleet.epoch import current_epoch
from app.kube.client import Kube
from app.kube.errors import KindNotServed, NotFound
from app.sandbox.simulator.control import Simulator
from app.worker import runner
from tasks.lattice.aws import sdk
from tasks.lattice.aws.client import Aws
from tasks.lattice.plugin import plugin
from tasks.lattice.read.cluster import ClusterReader
from tasks.lattice.reconcile.context import LatticeContext
from tasks.lattice.reconcile.plan import make_plans
from tasks.lattice.settings import LatticeSettings
from tests.integration.lattice import legacy
from tests.integration.lattice import manifests as m
from tests.support.fleet import first_install, running_fleet
from tests.support.inline import Inline
from tests.support.waiting import until

COLLECTOR = Key("reconfleet.io", "TargetGroupGC", "", "fleet")
_numbers = itertools.count()
_sdk_clients = collections.defaultdict(dict)


class Killed(BaseException):
    """Stands for kill -9: the controller gets no chance to handle it."""


@functools.cache
def _client(api, url):
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    return boto3.client(api, region_name="us-west-2", endpoint_url=url, **keys)


@functools.cache
def _kube(kubeconfig):
    return Kube(kubeconfig)


class Calls:
    """The controller's AWS calls during a `with` block, or so far while inside it."""

    def __init__(self, sim):
        self._sim, self._final = sim, None
        self._since = sum(count["calls"] for count in sim.calls().values())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._final = self.log

    @property
    def log(self):
        return self._sim.log(self._since) if self._final is None else self._final

    @property
    def names(self):
        return [call["operation"] for call in self.log]

    @property
    def writes(self):
        return [call["operation"] for call in self.log if call["write"]]

    @property
    def errors(self):
        return [call["error"] for call in self.log if call["error"]]


class World:
    def __init__(self, sandbox, monkeypatch, folder, namespace=None):
        self.sandbox, self._monkeypatch, self._folder = sandbox, monkeypatch, folder
        self.kube = _kube(sandbox.env["KUBECONFIG"])
        self.sim = Simulator(sandbox.env["LATTICE_ENDPOINT"])
        self.aws = self.client("vpc-lattice")
        self.managed_by = legacy.managed_by("sandbox")
        self.enqueued = set()
        """The kind and name of each key that a run has added."""
        self._objects, self._env, self._failures = {}, {}, {}
        self._spy(monkeypatch)
        monkeypatch.chdir(folder)
        self.sim.reset()
        self.sim.configure(crowded=True, max_page_size=10)
        first_install(sandbox)
        self.configure(**sandbox.env)
        self.namespace = self.new_namespace(namespace)

    def _spy(self, monkeypatch):
        # A client keeps the endpoint that the environment named when it was made.
        monkeypatch.setattr(sdk, "_clients", _sdk_clients[self.sim.url])
        monkeypatch.setattr(sdk, "_credentials", {})
        # On a busy machine, a collection in a test would otherwise give up now and then.
        monkeypatch.setattr("tasks.lattice.reconcile.context.FAIL_FAST_SECONDS", 60)
        call, enqueue = runner.call_controller, Context.enqueue

        def keep_failure(definition, subject, ctx):
            try:
                return call(definition, subject, ctx)
            except BaseException as error:
                self._failures[ctx.key] = error
                raise

        def note_key(ctx, key, **options):
            self.enqueued.add((key.kind, key.name))
            enqueue(ctx, key, **options)

        monkeypatch.setattr(runner, "call_controller", keep_failure)
        monkeypatch.setattr(Context, "enqueue", note_key)

    def close(self):
        trespasses = self.sim.trespasses()
        self.sim.reset()
        for kind, namespace, name in reversed(self._objects):
            self.delete(kind, name, namespace, force=True)
        for found in self.kube.list("v1", "ConfigMap", "default"):
            if (name := found["metadata"]["name"]).startswith("reconfleet-"):
                self.kube.delete("v1", "ConfigMap", "default", name)
        self._inline.fleet.store.redis.close()
        first_install(self.sandbox)
        assert trespasses == [], "a resource that is not ours would have been changed"

    def configure(self, **env):
        """Change settings, as a restart would."""
        for name, value in env.items():
            self._monkeypatch.setenv(name, value)
        self._env |= env
        self._inline = Inline(self.sandbox, plugin)
        self._inline.fleet.kube = self.kube
        self._kinds = {kind.name: found for kind, found in self._inline.definitions.items()}

    def client(self, api):
        return _client(api, self.sim.url)

    # Kubernetes

    def new_namespace(self, name=None):
        name = name or f"shop{next(_numbers)}"
        self.kube.create(m.manifest("v1", "Namespace", name))
        return name

    def apply(self, *manifests):
        for found in manifests:
            metadata = dict(found["metadata"])
            if self.kube.resource(found["apiVersion"], found["kind"]).namespaced:
                metadata.setdefault("namespace", self.namespace)
            path = found["kind"], metadata.get("namespace", ""), metadata["name"]
            self._objects[path] = found["apiVersion"]
            self.kube.apply(found | {"metadata": metadata})

    def get(self, kind, name, namespace=None):
        return self.kube.get(*self._address(kind, name, namespace))

    def delete(self, kind, name, namespace=None, *, force=False):
        address = self._address(kind, name, namespace)
        if self.kube.delete(*address) and force:
            with contextlib.suppress(NotFound):
                self.kube.patch(*address, {"metadata": {"finalizers": None}})

    def set_status(self, kind, name, status):
        return self.kube.patch(*self._address(kind, name), {"status": status}, "status")

    def condition(self, name, type_, kind="HTTPRoute"):
        """Of a route's first parent. Empty until there is one."""
        parents = self.get(kind, name).get("status", {}).get("parents") or [{"conditions": []}]
        return next((found for found in parents[0]["conditions"] if found["type"] == type_), {})

    def events(self):
        found = self.kube.list("v1", "Event", self.namespace)
        return [event for event in found if event["source"].get("component") == "reconfleet"]

    def warnings(self):
        return [event["message"] for event in self.events() if event["type"] == "Warning"]

    def _address(self, kind, name, namespace=None):
        versions = (v for (applied, *_), v in self._objects.items() if applied == kind)
        version = next(versions, None) or self._kinds[kind].api_version
        return version, kind, namespace or self.namespace, name

    @contextlib.contextmanager
    def kubernetes_writes(self):
        writes, send = [], type(self.kube.transport).send

        def spy(transport, method, path, **options):
            if method != "GET":
                writes.append(f"{method} {path}")
            return send(transport, method, path, **options)

        with mock.patch.object(type(self.kube.transport), "send", spy):
            yield writes

    # Running the controllers

    def reconcile(self, name, kind="HTTPRoute", *, verify=False, namespace=None):
        """Run one key. Return its Requeue or None, and raise what it raised."""
        version = self._kinds[kind].api_version
        namespace = (namespace or self.namespace) * self.kube.resource(version, kind).namespaced
        return self._run(Kind.of(version, kind).key(namespace, name), verify)

    def deploy(self, found):
        self.apply(found)
        return self.reconcile(found["metadata"]["name"], found["kind"])

    def reconcile_all(self, *, verify=False):
        """Run every object once. Return the shortest wait that any of them asked for."""
        order = {kind: place for place, kind in enumerate(self._kinds)}
        paths = sorted((p for p in self._objects if p[0] in order), key=lambda p: order[p[0]])
        results = [self.reconcile(n, kind, verify=verify, namespace=ns) for kind, ns, n in paths]
        return min((result.after for result in results if result), default=None)

    def settle(self, *, verify=False):
        """Run every object until a whole pass changes nothing, and none is waiting for AWS."""

        def settled():
            nonlocal verify
            with self.calls() as calls, self.kubernetes_writes() as writes:
                wait, verify = self.reconcile_all(verify=verify), False
            changes = calls.writes + [write for write in writes if "/events" not in write]
            return not changes and (wait is None or wait > 2)

        until(settled)

    def collect(self, *, aged=True):
        """Collect garbage. With `aged`, as if all that exists had been made an hour ago."""
        now = time.time() + 3600 * aged
        with mock.patch("tasks.lattice.reconcile.collector.wall_clock", return_value=now):
            self._run(COLLECTOR)

    def collect_until_empty(self):
        def nothing_left():
            self.collect()
            state = self.sim.state()
            return not any(state[k] for k in ("services", "serviceAssociations", "targetGroups"))

        until(nothing_left, seconds=20)

    def start_as_a_worker(self):
        for start in plugin._parts.starts:
            start(Runtime(self._inline.fleet))

    def run_jobs(self):
        for kind, found in self._inline.definitions.items():
            if found.job:
                self._run(kind.key("", "fleet"))

    def _run(self, key, verify=False):
        outcome = self._inline.run(key, verify=verify)
        if outcome.error is not None:
            raise self._failures.pop(key, AssertionError(outcome.error))
        return None if outcome.after_seconds is None else Requeue(outcome.after_seconds)

    @contextlib.contextmanager
    def fleet(self, workers=1, **env):
        logs = self._folder / f"fleet{next(_numbers)}"
        env = self._env | {"CONTROLLERS": "lattice"} | env
        with running_fleet(self.sandbox, logs, workers=workers, **env) as fleet:
            yield fleet

    def plan(self):
        return make_plans(LatticeSettings.load(), ClusterReader(self.kube))

    def command(self, *arguments):
        return CliRunner().invoke(cli, arguments, catch_exceptions=False, env={"COLUMNS": "200"})

    # Faults

    @property
    def redis(self):
        return self._inline.fleet.store.redis

    @property
    def inventory(self):
        """The one that runs share, read outside any run."""
        redis = self._inline.fleet.store
        ctx = mock.Mock(store=Store(redis, "lattice", current_epoch(redis).id), run_id=None)
        return LatticeContext(ctx, LatticeSettings.load()).inventory

    def lose_redis(self):
        self.redis.flushdb()

    def snapshot_redis(self):
        """Return a function that rewinds our records, as a restart from a snapshot would."""
        saved = {key: self.redis.dump(key) for key in self.redis.keys("rf3:store:lattice:*")}

        def restore():
            self.lose_redis()
            for key, value in saved.items():
                self.redis.restore(key, 0, value)

        return restore

    def after_each_write(self, action):
        write = Aws.write

        def observed(*arguments, **params):
            answer = write(*arguments, **params)
            action()
            return answer

        return mock.patch.object(Aws, "write", observed)

    def killed_after(self, writes):
        count = itertools.count(1)

        def die():
            if next(count) == writes:
                raise Killed

        return self.after_each_write(die)

    def without_crd(self, missing):
        """Answer as a cluster without the kind would. Deleting its CRD would delete its objects."""
        resource = Kube.resource

        def served(kube, api_version, kind):
            if kind == missing:
                raise KindNotServed(f"The cluster does not serve {kind}.", 404)
            return resource(kube, api_version, kind)

        return mock.patch.object(Kube, "resource", served)

    @property
    def lock(self):
        return self._inline.fleet.lock

    def before_lock(self, wanted, action):
        """Call `action` with the name of each lock that is about to be asked for on one side."""
        holding = self.lock.holding

        def late(side, **options):
            for name in options["names"] if side == wanted else ():
                action(name)
            return holding(side, **options)

        return mock.patch.object(self.lock, "holding", late)

    def before_write_lock(self, action):
        return self.before_lock("write", lambda _: action())

    # AWS

    def calls(self):
        return Calls(self.sim)

    def state(self, kind):
        return self.sim.state()[kind]

    def resolve(self, name, **request):
        return self.sim.resolve(f"{name[:20]}-{self.namespace}", **request)

    def reaches(self, name, **request):
        """The status that a request to the route gets, or else the targets that it may reach."""
        answer = self.resolve(name, **request)
        assert answer["reachable"], f"no network reaches route {name}"
        return answer["status"] or {
            f"{target['id']}:{target['port']}"
            for group in answer["targetGroups"]
            for target in group["targets"]
            if target["status"] != "DRAINING" and group["weight"]
        }
