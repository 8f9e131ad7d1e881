"""Edit routes, endpoints and Workspaces, and know what must come of it."""

import contextlib
import itertools
import json
import sys
import threading
import time
from collections import defaultdict

import boto3

from app.core.keys import Kind
from app.kube.approvals import ApprovalStore
from app.kube.errors import Conflict, KubeError
from tasks.lattice.model import names
from tests.chaos.history import Apply, Life, Want
from tests.integration.lattice import manifests as m
from tests.support.waiting import until

NAMESPACE = "shop"
ROUTE = (m.GATEWAY_API, "HTTPRoute")
WORKSPACE = ("tf.m.upbound.io/v1beta1", "Workspace")
BACKENDS = ("a", "b", "c", "d")
ADMITTED = {"mesh": "yes"}

_WITNESS = """
import os, sys, time
def note():
    with open(os.environ["LOG"], "a") as log:
        print(sys.argv[1], os.getpid(), time.time(), file=log)
note()
time.sleep(1.5)
note()
"""
_MODULE = """
variable "value" {}
variable "witness" {}
resource "terraform_data" "this" {
  triggers_replace = var.value
  provisioner "local-exec" {
    interpreter = [var.witness.python, "-IS", "-c", var.witness.script]
    command     = var.witness.key
    environment = { LOG = var.witness.log }
  }
}
output "value" { value = terraform_data.this.triggers_replace }
"""


def key_of(kind, name):
    return str(Kind.of(*kind).key(NAMESPACE, name))


def patiently(call, *arguments):
    """Make an API call that is safe to repeat, however long the server is away."""

    def answered():
        try:
            return [call(*arguments)]
        except KubeError as error:
            raise AssertionError(error) from error

    return until(answered, 180)[0]


class Churn:
    """Its own calls go straight to the servers, past the proxies."""

    def __init__(self, kube, simulator, folder):
        self.routes, self.endpoints, self.workspaces = {}, {}, {}
        self.lives, self.groups = {}, {}
        self._kube, self._simulator = kube, simulator
        self._witness_log = folder / "applies.log"
        self._witness_log.touch()
        self._numbers = itertools.count(1)
        self._wants = defaultdict(list)
        self._may_delete = True
        self._editing, self._observing = threading.Lock(), threading.Lock()

    def set_up(self, routes, workspaces):
        self.label_namespace()
        self.make_class()
        self._kube.apply(m.manifest(WORKSPACE[0], "ClusterProviderConfig", "default", spec={}))
        self.admit()
        for backend in BACKENDS:
            self._apply(m.service(backend))
            self.edit_endpoints(backend)
        for index in range(routes):
            self.edit_route(self._new_name("route"), BACKENDS[index % len(BACKENDS)])
        for _ in range(workspaces):
            self.edit_workspace(self._new_name("stack"))
        self._make_foreign_groups()

    def make_class(self):
        patiently(self._kube.apply, m.gateway_class())

    def label_namespace(self, labels=ADMITTED):
        namespace = m.manifest("v1", "Namespace", NAMESPACE)
        namespace["metadata"]["labels"] = labels
        patiently(self._kube.apply, namespace)

    def admit(self, labels=ADMITTED):
        self._apply(m.gateway(listeners=[m.admitting(labels)]))

    @contextlib.contextmanager
    def keeping_routes(self):
        """Edit routes but replace none, or a stopped fleet would wake to find no service to hit."""
        self._may_delete = False
        try:
            yield
        finally:
            self._may_delete = True

    @contextlib.contextmanager
    def paused(self):
        with self._editing, self._observing:
            yield

    def lose_routes(self):
        """Make the routes vanish with no finalizer run, and return what a backup would hold."""
        backup = []
        for name in self.routes:
            self._end_want(key_of(ROUTE, name))
            backup.append(until(lambda name=name: self._lose(name)))
        return backup

    def _lose(self, name):
        where = (*ROUTE, NAMESPACE, name)
        found = patiently(self._kube.get, *where)
        bare = patiently(self._kube.patch, *where, {"metadata": {"finalizers": None}})
        with contextlib.suppress(Conflict):  # A request already on its way put the finalizer back.
            self._kube.delete(*where, resourceVersion=bare["metadata"]["resourceVersion"])
            return found

    def restore_routes(self, backup):
        for found in backup:
            name, key = found["metadata"]["name"], key_of(ROUTE, found["metadata"]["name"])
            self._apply(m.manifest(*ROUTE, name, spec=found["spec"]))
            kept = {"metadata": {"finalizers": [names.finalizer(ROUTE[1])]}}
            patiently(self._kube.patch, *ROUTE, NAMESPACE, name, kept)
            self._wants[key].append(Want(key, self.routes[name][1], time.time(), float("inf")))

    def step(self, random):
        """One change. An object that is deleted has a successor, so their number stays."""
        with self._editing:
            self._step(random)

    def _step(self, random):
        dice, route = random.random(), random.choice(sorted(self.routes))
        if dice < 0.06 and self.workspaces:
            name = random.choice(sorted(self.workspaces))
            if dice < 0.01:
                self._delete(WORKSPACE, name, self.workspaces)
                name = self._new_name("stack")
            self.edit_workspace(name)
        elif dice < 0.11 and self._may_delete:
            self._delete(ROUTE, route, self.routes)
            self.edit_route(self._new_name("route"), random.choice(BACKENDS))
        elif dice < 0.25:
            self.edit_endpoints(random.choice(BACKENDS))
        else:
            self.edit_route(route, random.choice(BACKENDS) if dice < 0.38 else None)

    def edit_route(self, name, backend=None):
        key, old = key_of(ROUTE, name), self.routes.get(name, (None, None))[1]
        path, backend = f"/v{next(self._numbers)}/", backend or old
        if backend != old:
            self._end_want(key)
        self._apply(m.route(name, m.rule(backend, path=path)))
        if backend != old:
            self._wants[key].append(Want(key, backend, time.time(), float("inf")))
        self.routes[name] = path, backend
        self.lives.setdefault(key, Life(service=f"{name}-{NAMESPACE}"))

    def edit_endpoints(self, backend):
        number = next(self._numbers)
        self.endpoints[backend] = [f"10.{host}.{number // 250}.{number % 250}" for host in (1, 2)]
        self._apply(m.endpoints(backend, self.endpoints[backend]))

    def edit_workspace(self, name):
        key, value = key_of(WORKSPACE, name), f"v{next(self._numbers)}"
        witness = {"python": sys.executable, "script": _WITNESS, "log": str(self._witness_log)}
        varmap = {"value": value, "witness": witness | {"key": key}}
        spec = {"forProvider": {"source": "Inline", "module": _MODULE, "varmap": varmap}}
        self._apply(m.manifest(*WORKSPACE, name, spec=spec))
        self.workspaces[name] = value
        self.lives.setdefault(key, Life())

    def objects(self):
        lists = ((kind, self._kube.list(*kind, NAMESPACE)) for kind in (ROUTE, WORKSPACE))
        return {key_of(kind, o["metadata"]["name"]): o for kind, found in lists for o in found}

    def observe(self):
        """Note whose each target group is, and which objects have no finalizer or have gone."""
        for group in self._simulator.state()["targetGroups"]:
            if group["id"] not in self.groups:
                self.groups[group["id"]] = _owner(group)
        if self._observing.acquire(blocking=False):
            try:
                self._observe_objects()
            finally:
                self._observing.release()

    def _observe_objects(self):
        known, asked_at = dict(self.lives), time.time()
        objects = self.objects()
        for key, life in known.items():
            if key not in objects:
                life.gone_at = min(life.gone_at, time.time())
            elif not {"finalizers", "deletionTimestamp"} & objects[key]["metadata"].keys():
                life.bare_at = asked_at

    def approvals(self):
        return patiently(ApprovalStore(self._kube, "default").requests)

    def wants(self):
        return [want for wants in self._wants.values() for want in wants]

    def applies(self):
        times = defaultdict(list)
        for key, pid, at in map(str.split, self._witness_log.read_text().splitlines()):
            times[key, pid].append(float(at))
        return [Apply(key, min(at), max(at)) for (key, _), at in times.items()]

    def differences(self):
        """How the cloud and the cluster differ from what was last asked for."""
        objects, state = patiently(self.objects), self._simulator.state()
        wanted = [key_of(ROUTE, name) for name in self.routes]
        wanted += [key_of(WORKSPACE, name) for name in self.workspaces]
        yield from _unequal("The objects", objects, wanted)
        services = [f"{name}-{NAMESPACE}" for name in self.routes]
        yield from _unequal("The services", [s["name"] for s in state["services"]], services)
        ours = [g for g in state["targetGroups"] if self.groups.get(g["id"], ()) is not None]
        owners = [(key_of(ROUTE, name), backend) for name, (_, backend) in self.routes.items()]
        yield from _unequal("The target groups", map(_owner, ours), owners)
        for name, (path, backend) in self.routes.items():
            found = self._simulator.resolve(f"{name}-{NAMESPACE}", path=path)
            groups = found["targetGroups"] if found["reachable"] else []
            targets = [target["id"] for group in groups for target in group["targets"]]
            yield from _unequal(f"The targets of {name}", targets, self.endpoints[backend])
            if not _reports(objects[key_of(ROUTE, name)], "Programmed"):
                yield f"{name} is not Programmed: {objects[key_of(ROUTE, name)].get('status')}"
        for name, value in self.workspaces.items():
            found = objects[key_of(WORKSPACE, name)]
            outputs = found.get("status", {}).get("atProvider", {}).get("outputs")
            if outputs != {"value": value} or not _reports(found, "Synced"):
                yield f"{name} has not applied {value}: {json.dumps(found.get('status'))}"
        yield from (f"An approval is left: {request.summary}" for request in self.approvals())
        states = patiently(self._kube.list, "v1", "Secret", "default", "tfstate=true")
        held = {found["metadata"]["labels"]["tfstateWorkspace"] for found in states}
        yield from _unequal("The Terraform states", held - {"default"}, self.workspaces)

    def _new_name(self, prefix):
        return f"{prefix}-{next(self._numbers)}"

    def _apply(self, manifest):
        manifest["metadata"]["namespace"] = NAMESPACE
        patiently(self._kube.apply, manifest)

    def _delete(self, kind, name, wanted):
        self._end_want(key_of(kind, name))
        self.lives[key_of(kind, name)].ordered_at = time.time()
        del wanted[name]
        patiently(self._kube.delete, *kind, NAMESPACE, name)

    def _end_want(self, key):
        if wants := self._wants[key]:
            wants[-1] = wants[-1]._replace(end=time.time())

    def _make_foreign_groups(self):
        """Both look like garbage. One has no tags, and the other is another cluster's."""
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
        aws = boto3.client("vpc-lattice", "us-west-2", endpoint_url=self._simulator.url, **keys)
        config = {"port": 80, "protocol": "HTTP", "vpcIdentifier": "vpc-0123456789abcdef0"}
        tags = names.route_tags(names.owner_key("HTTPRoute", NAMESPACE, "theirs")) | {
            names.MANAGED_BY: f"123456789012/other/{config['vpcIdentifier']}",
            names.CLUSTER_NAME: "other",
            names.SOURCE_TYPE: "HTTPRoute",
            names.SERVICE_NAMESPACE: NAMESPACE,
            names.SERVICE_NAME: "a",
        }
        for name, more in (("k8s-untagged", {}), ("k8s-theirs", {"tags": tags})):
            made = aws.create_target_group(name=name, type="IP", config=config, **more)
            self.groups[made["id"]] = None


def _owner(group):
    return key_of(ROUTE, group["tags"][names.ROUTE_NAME]), group["tags"][names.SERVICE_NAME]


def _unequal(what, actual, wanted):
    actual, wanted = sorted(actual), sorted(wanted)
    if actual != wanted:
        extra = [item for item in actual if actual.count(item) > wanted.count(item)]
        yield f"{what} have {extra} too many, and lack {sorted({*wanted} - {*actual})}."


def _reports(found, condition_type):
    status, generation = found.get("status", {}), found["metadata"]["generation"]
    return any(
        (c["type"], c["status"], c.get("observedGeneration", generation))
        == (condition_type, "True", generation)
        for part in status.get("parents", [status])
        for c in part.get("conditions", [])
    )
