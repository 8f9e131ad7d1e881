"""After any sequence of edits, requests go where the specs say and a second pass writes nothing.

The expected answers are worked out here from the manifests, without the controller's code.
"""

import random
from fractions import Fraction

import pytest

from tests.integration.lattice import manifests as m
from tests.integration.lattice.specification import Request, chosen_rule

pytestmark = pytest.mark.slow

ROUTES = {"h0": "HTTPRoute", "h1": "HTTPRoute", "g0": "GRPCRoute", "t0": "TLSRoute"}
PROTOCOLS = {"HTTPRoute": ("HTTP", "HTTPS"), "GRPCRoute": ("HTTPS",), "TLSRoute": ("TLS",)}
PORTS = {"web": 80, "admin": 81}
POD_PORTS = {"web": 8080, "admin": 8081}
PATHS = ["/", "/s/", "/s/M", "/t/M"]
REQUESTS = [
    Request(p, "POST", h) for p in ("/s/M", "/s/N", "/t/M", "/u/M") for h in ({}, {"x-beta": "1"})
]


class Editor:
    def __init__(self, shop, seed):
        self.shop, self.chance = shop, random.Random(seed)
        self.objects, self.history = {}, []
        self.put(m.gateway(listeners=[m.HTTP, m.HTTPS, m.TLS]))
        for name in "abc":
            self.put(m.service(name, PORTS))
            self.put(m.endpoints(name, self.addresses(name), POD_PORTS))
        self.put(m.export("c", {80: "HTTP"}))
        self.put(m.service_import("c"))
        for name in ROUTES:
            self.put(self.route(name))

    def put(self, found):
        self.history.append(found)
        self.objects[found["kind"], found["metadata"]["name"]] = found
        self.shop.apply(found)

    def remove(self, kind, name):
        if self.objects.pop((kind, name), None):
            self.history.append(f"delete {kind} {name}")
            self.shop.delete(kind, name)
            self.shop.settle()

    def addresses(self, name):
        hosts = self.chance.sample(range(1, 6), self.chance.randint(1, 3))
        return [f"10.0.{ord(name)}.{host}" for host in hosts]

    def match(self, kind):
        pick = self.chance.choice
        headers = pick([{}, {}, {"headers": [{"name": "X-Beta", "value": "1"}]}])
        if kind == "GRPCRoute":
            return headers | {"method": {"service": pick("st"), **pick([{}, {"method": "M"}])}}
        return headers | {"path": {"type": pick(["Exact", "PathPrefix"]), "value": pick(PATHS)}}

    def route(self, name):
        kind, chance = ROUTES[name], self.chance
        # A target group serves one service, so only one route may import.
        refs = [m.backend(service, port) for service in "ab" for port in PORTS.values()]
        refs += [m.imported("c")] * (name == "h0")
        rules = []
        for _ in range(1 if kind == "TLSRoute" else chance.randint(1, 4)):
            chosen = chance.sample(refs, chance.randint(1, 2))
            matches = [self.match(kind) for _ in range(chance.randint(0, 2) * (kind != "TLSRoute"))]
            weighted = [ref | {"weight": chance.randint(1, 9)} for ref in chosen]
            rules.append(m.rule(*weighted, matches=matches))
        hostnames = ["t.example.com"] if kind == "TLSRoute" else None
        annotations = chance.choice([{}, {}, {"tags": f"n={chance.randint(1, 3)}"}])
        return m.route(name, *rules, kind=kind, hostnames=hostnames, annotations=annotations)

    def edit(self):
        pick = self.chance.choice
        service, backend, route = pick("abc"), pick("ab"), pick(list(ROUTES))
        listeners = pick([[m.HTTP, m.HTTPS, m.TLS], [m.HTTPS, m.TLS], [m.HTTP | {"port": 443}]])
        policy = {"protocol": pick(["HTTP", "HTTPS"]), "healthCheck": {"path": pick(PATHS)}}
        edits = [
            *[lambda: self.put(self.route(route))] * 5,
            *[lambda: self.put(m.endpoints(service, self.addresses(service), POD_PORTS))] * 2,
            lambda: self.remove(ROUTES[route], route),
            lambda: self.put(m.gateway(listeners=listeners)),
            lambda: self.put(m.service(backend, PORTS)),
            lambda: self.remove("Service", backend),
            lambda: self.put(m.group_policy(service, service, **policy)),
            lambda: self.remove("TargetGroupPolicy", service),
            lambda: self.put(m.export("c", pick([{80: "HTTP"}, {81: "HTTP"}]))),
            lambda: self.put(m.service_import("c")),
            lambda: self.remove("ServiceImport", "c"),
            self.shop.lose_redis,
            self.shop.collect,
        ]
        pick(edits)()

    def expected(self, rule):
        """Each backend's share and targets. Those that are missing share a group with none."""
        if rule is None:
            return 404
        shares, failing = [], 0
        for ref in rule["backendRefs"]:
            if (ref.get("kind", "Service"), ref["name"]) not in self.objects:
                failing += ref["weight"]
                continue
            exported = self.objects["ServiceExport", "c"]["spec"]["exportedPorts"][0]["port"]
            found = self.objects["EndpointSlice", ref["name"]]["endpoints"]
            port = ref.get("port", exported) + 8000
            shares.append((ref["weight"], sorted((e["addresses"][0], port) for e in found)))
        return as_fractions(shares + [(failing, [])] * bool(failing)) if shares else 500

    def check(self, name, kind):
        route = self.objects.get((kind, name))
        listeners = self.objects["Gateway", "mesh"]["spec"]["listeners"]
        ports = [found["port"] for found in listeners if found["protocol"] in PROTOCOLS[kind]]
        if not route:
            assert self.shop.resolve(name)["service"] is None
            return
        if not ports:
            assert not self.shop.resolve(name)["reachable"]
            return
        rules = route["spec"]["rules"]
        if kind == "TLSRoute" and self.expected(rules[0]) == 500:
            assert self.shop.condition(name, "Accepted", kind)["status"] == "False"
            return
        for port in ports:
            for request in REQUESTS:
                answer = self.shop.resolve(name, port=port, **vars(request))
                assert answer["reachable"]
                rule = chosen_rule(route, request)
                assert observed(answer) == self.expected(rule), (name, request)


def as_fractions(shares):
    total = sum(weight for weight, _ in shares)
    return sorted((Fraction(weight, total), targets) for weight, targets in shares)


def observed(answer):
    return answer["status"] or as_fractions(
        [
            (group["weight"], sorted((target["id"], target["port"]) for target in group["targets"]))
            for group in answer["targetGroups"]
        ]
    )


@pytest.mark.parametrize("seed", [1, 2])
def test_random_edits_converge_and_deleting_everything_leaves_nothing(shop, seed):
    shop.configure(LATTICE_RULES_PER_LISTENER="16")
    shop.sim.configure(quotas={"rules_per_listener": 16})
    editor = Editor(shop, seed)
    try:
        for _ in range(5):
            for _ in range(6):
                editor.edit()
            shop.settle()
            for name, kind in ROUTES.items():
                editor.check(name, kind)
            with shop.calls() as calls:
                shop.reconcile_all(verify=True)
            assert calls.writes == []
        doomed = list(editor.objects)
        editor.chance.shuffle(doomed)
        for kind, name in doomed:
            shop.delete(kind, name)
        shop.settle()
        shop.collect_until_empty()
        assert [key for key in doomed if shop.get(*key)] == []
    except Exception:
        print(f"seed {seed}", *editor.history, sep="\n")
        raise
