"""Edit routes, their endpoints and their auth policies, and know what must come of it.

Every spec of every route serves the path ALWAYS. Every third route requires auth all its life.
"""

import contextlib
import itertools
import json
import time
from collections import defaultdict

import boto3

from app.kube.errors import Conflict
from tasks.lattice.model import names
from tests.chaos.history import ALWAYS, REPLACED_AT_ONCE, Life, Want
from tests.chaos.population import Population, patiently, reports, unequal
from tests.integration.lattice import manifests as m
from tests.support.waiting import until

NAMESPACE = "shop"
BACKENDS = ("a", "b", "c", REPLACED_AT_ONCE)
ADMITTED = {"mesh": "yes"}

_POLICY = (m.AWS_API, "IAMAuthPolicy")
_POLICY_LAG_SECONDS = 4


class Routes(Population):
    kind = (m.GATEWAY_API, "HTTPRoute")
    crd_name = "httproutes.gateway.networking.k8s.io"

    def __init__(self, kube, numbers, simulator):
        super().__init__(kube, numbers)
        self.wanted, self.endpoints, self.groups = {}, {}, {}
        self._simulator = simulator
        self._wants = defaultdict(list)
        self._guarding = itertools.cycle((False, False, True))
        self._policy_due_at = {}

    def key(self, name):
        return self.key_of(NAMESPACE, name)

    def set_up(self, count):
        self.label_namespace()
        self.make_class()
        self.admit()
        for backend in BACKENDS:
            self._apply(m.service(backend))
            self.edit_endpoints(backend)
        for index in range(count):
            self.add([BACKENDS[index % len(BACKENDS)]])
        self._make_foreign_groups()

    def make_class(self):
        patiently(self._kube.apply, m.gateway_class())

    def label_namespace(self, labels=ADMITTED):
        namespace = m.manifest("v1", "Namespace", NAMESPACE)
        namespace["metadata"]["labels"] = labels
        patiently(self._kube.apply, namespace)

    def admit(self, labels=ADMITTED):
        self._apply(m.gateway(listeners=[m.admitting(labels)]))

    def step(self, random):
        """One change. A route that is deleted has a successor, so their number stays."""
        fraction, name = random.random(), random.choice(sorted(self.wanted))
        backends = random.sample(BACKENDS, random.choice((1, 1, 2)))
        if fraction < 0.05 and self.may_delete:
            self._remove(name)
            self.add(backends)
        elif fraction < 0.2:
            self.edit_endpoints(backends[0])
        elif fraction < 0.3 and self.lives[self.key(name)].guarded:
            self._edit_policy(name)
        else:
            self.edit(name, backends if 0.3 < fraction < 0.45 else None)

    def edit(self, name, backends=None):
        """Change one of the route's paths, and the order of its rules. A second backend has 10%."""
        key, old = self.key(name), self.wanted.get(name, (None, []))[1]
        number, backends = next(self._numbers), backends or old
        self._end_wants(key, set(old) - set(backends))
        refs = [m.backend(b, weight=weight) for b, weight in zip(backends, (9, 1), strict=False)]
        rules = [m.rule(*refs, path=path) for path in (f"/v{number}/", ALWAYS)]
        route = m.route(name, *rules[:: 1 if number % 4 else -1], namespace=NAMESPACE)
        if self.lives[key].guarded:
            route["metadata"]["annotations"]["reconfleet.io/require-auth"] = "true"
        self._write(key, route)
        self._begin_wants(key, set(backends) - set(old))
        self.wanted[name] = f"/v{number}/", backends

    def edit_endpoints(self, backend):
        """Replace one of two pods, as a rollout does, or both for REPLACED_AT_ONCE."""
        number = next(self._numbers)
        new = [f"10.{host}.{number // 250}.{number % 250}" for host in (1, 2)]
        kept = [] if backend == REPLACED_AT_ONCE else self.endpoints.get(backend, [])[:1]
        self.endpoints[backend] = kept + new[len(kept) :]
        self._apply(m.endpoints(backend, self.endpoints[backend]))

    @contextlib.contextmanager
    def away(self):
        with super().away():
            for name, (_, backends) in self.wanted.items():
                self._end_wants(self.key(name), backends)
            yield
        with self.editing:
            for name, (_, backends) in self.wanted.items():
                self._begin_wants(self.key(name), backends)

    def lose_all(self):
        """Make the routes vanish with no finalizer run."""
        for name in self.wanted:
            until(lambda name=name: patiently(self._lose, name))

    def wants(self):
        return [want for wants in list(self._wants.values()) for want in wants]

    def observe(self):
        for group in self._simulator.state()["targetGroups"]:
            if group["id"] not in self.groups:
                self.groups[group["id"]] = self._owner(group)
        super().observe()

    def differences(self):
        """How the cloud and the cluster differ from what was last asked for."""
        objects, state = patiently(self.objects), self._simulator.state()
        yield from unequal("The routes", objects, map(self.key, self.wanted))
        services = [f"{name}-{NAMESPACE}" for name in self.wanted]
        yield from unequal("The services", [s["name"] for s in state["services"]], services)
        ours = [g for g in state["targetGroups"] if self.groups.get(g["id"], ()) is not None]
        owners = [(self.key(n), b) for n, (_, backends) in self.wanted.items() for b in backends]
        yield from unequal("The target groups", map(self._owner, ours), owners)
        for name, (path, backends) in self.wanted.items():
            found = self._simulator.resolve(f"{name}-{NAMESPACE}", path=path)
            groups = [g for g in found["targetGroups"] if found["reachable"] and g["weight"]]
            targets = [target["id"] for group in groups for target in group["targets"]]
            addresses = [address for backend in backends for address in self.endpoints[backend]]
            yield from unequal(f"The targets of {name}", targets, addresses)
            if found["guarded"] != self.lives[self.key(name)].guarded:
                yield f"{name} has auth {'on' if found['guarded'] else 'off'}."
            if not reports(route := objects[self.key(name)], "Programmed"):
                yield f"{name} is not Programmed: {route.get('status')}"
        policies = [p["metadata"]["name"] for p in patiently(self._kube.list, *_POLICY)]
        guarded = [name for name in self.wanted if self.lives[self.key(name)].guarded]
        yield from unequal("The auth policies", policies, guarded)

    def add(self, backends):
        """A route comes well before its policy, and goes after it: the order that opens a door."""
        name = f"route-{next(self._numbers)}"
        life = Life(service=f"{name}-{NAMESPACE}", guarded=next(self._guarding))
        with self._observing:
            self.lives[self.key(name)] = life
            self.edit(name, backends)
        if life.guarded:
            self._policy_due_at[name] = time.time() + _POLICY_LAG_SECONDS

    def _has_run(self, found):
        return "status" in found

    def _attend(self, objects):
        if self.editing.acquire(blocking=False):
            try:
                for name, due_at in list(self._policy_due_at.items()):
                    if due_at < time.time():
                        self._edit_policy(name)
            finally:
                self.editing.release()

    def _remove(self, name):
        key = self.key(name)
        self._end_wants(key, self.wanted.pop(name)[1])
        self.lives[key].ordered_at = time.time()
        self._policy_due_at.pop(name, None)
        patiently(self._kube.delete, *_POLICY, NAMESPACE, name)
        self._delete(key)

    def _edit_policy(self, name):
        principal = {"AWS": f"arn:aws:iam::123456789012:role/reader-{next(self._numbers)}"}
        statement = {"Effect": "Allow", "Principal": principal, "Action": "*", "Resource": "*"}
        target = {"group": "gateway.networking.k8s.io", "kind": self.kind[1], "name": name}
        spec = {"targetRef": target, "policy": json.dumps({"Statement": [statement]})}
        self._apply(m.manifest(*_POLICY, name, spec=spec))
        self._policy_due_at.pop(name, None)

    def _lose(self, name):
        where = (*self.kind, NAMESPACE, name)
        if not self._kube.get(*where):
            return True
        bare = self._kube.patch(*where, {"metadata": {"finalizers": None}})
        with contextlib.suppress(Conflict):  # A request already on its way put the finalizer back.
            return self._kube.delete(*where, resourceVersion=bare["metadata"]["resourceVersion"])

    def _apply(self, manifest):
        manifest["metadata"]["namespace"] = NAMESPACE
        patiently(self._kube.apply, manifest)

    def _begin_wants(self, key, backends):
        self._end_wants(key, backends)
        for backend in backends:
            self._wants[key, backend].append(Want(key, backend, time.time(), float("inf")))

    def _end_wants(self, key, backends):
        for wants in filter(None, (self._wants[key, backend] for backend in backends)):
            wants[-1] = wants[-1]._replace(end=min(wants[-1].end, time.time()))

    def _owner(self, group):
        return self.key(group["tags"][names.ROUTE_NAME]), group["tags"][names.SERVICE_NAME]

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
