"""Random edits, stopped after every step, fail no request and open no door.

The model of Lattice here is the test's own. It probes a target only while a rule names its group.
"""

import itertools
import random
from dataclasses import dataclass, replace

import pytest

from tasks.lattice.decide.diff import diff
from tasks.lattice.decide.groups import health_check
from tasks.lattice.decide.schedule import due
from tasks.lattice.model import names
from tasks.lattice.model.actual import Actual, Goal, GroupGoal, Listener, Rule, ServiceGoal, forward
from tasks.lattice.model.desired import Group, Match, Port
from tasks.lattice.model.steps import Join, Wait
from tasks.lattice.settings import LatticeSettings

OWNER = names.owner_key("HTTPRoute", "shop", "cart")
NETWORKS = ("inner", "outer")
PORTS = (Port(80, "HTTP"), Port(443, "HTTPS"))
BACKENDS = {"a": "HTTP1", "b": "HTTP1", "c": "HTTP1", "d": "HTTP1", "unprobed": "HTTP2"}
MATCHES = [
    Match(path, exact, method, headers)
    for path, exact in [("/", False), ("/a", False), ("/a", True), ("/a/b", False), ("/c", False)]
    for method, headers in [(None, ()), ("PUT", ()), (None, (("beta", "1"),))]
]
REQUESTS = [*itertools.product(("/", "/a", "/ab", "/a/b", "/c"), ("GET", "PUT"), (False, True))]
MOST_RULES = 4
SETTINGS = LatticeSettings.model_construct(
    cluster_name="here", cluster_vpc_id="vpc-1", lattice_rules_per_listener=MOST_RULES
)


@dataclass(frozen=True)
class Spec:
    networks: tuple
    ports: tuple
    rules: tuple
    pods: dict

    @property
    def listeners(self):
        return tuple(Listener(port, 404, self.rules) for port in self.ports)


def edited(spec, chance):
    def some(items, most):
        return tuple(chance.sample(list(items), chance.randint(1, most)))

    def action():
        shares = {name: chance.choice([1, 1, 9]) for name in some(BACKENDS, 2)}
        return chance.choice([500, *[forward(shares)] * 9])

    def rules(matches):
        return tuple(Rule(place, match, action()) for place, match in enumerate(matches, 1))

    def rolled(name):
        stays = max(spec.pods[name])
        return frozenset({stays, (name, stays[1] + 1)})

    edits = [
        {"networks": some(NETWORKS, 2)},
        {"ports": some(PORTS, 2)},
        {"rules": rules(some(MATCHES, MOST_RULES))},
        {"rules": rules(rule.match for rule in spec.rules)},
        {"pods": spec.pods | {name: rolled(name) for name in some(BACKENDS, 2)}},
    ]
    for edit in some(edits, 3):
        spec = replace(spec, **edit)
    return spec


def destinations(networks, listeners):
    """The groups that get a share of each request that is let in, by network, port and request."""

    def takes(match, path, method, is_beta):
        fits = path == match.path if match.exact else path.startswith(match.path)
        return fits and match.method in (None, method) and (is_beta or not match.headers)

    found = {}
    for listener, request in itertools.product(listeners, REQUESTS):
        rules = sorted(listener.rules, key=lambda rule: rule.priority)
        action = next((rule.action for rule in rules if takes(rule.match, *request)), 404)
        if not isinstance(action, int):
            groups = {name for name, weight in action if weight}
            found |= {(network, listener.port, request): groups for network in networks}
    return found


class Lattice:
    def __init__(self):
        self.actual, self._ids = Actual(), itertools.count()

    @property
    def attached(self):
        return self.actual.service.group_keys if self.actual.service else set()

    def destinations(self, statuses=("ACTIVE", "DELETE_IN_PROGRESS")):
        if not (service := self.actual.service):
            return {}
        joined = [found.network_name for found in service.associations if found.status in statuses]
        return destinations(joined, service.listeners)

    def serving(self, name):
        group = self.actual.groups[name]
        return group.targets & self.actual.healthy[name] if group.is_probed else group.targets

    def goal(self, spec):
        def wanted(name):
            fixed = 80, "HTTP", BACKENDS[name], "IPV4", health_check(BACKENDS[name], None)
            return Group(OWNER, "shop", name, 80, *fixed, spec.pods[name])

        asked = spec.listeners[0].group_keys
        groups = {
            name: GroupGoal(spec.pods[name], wanted(name) if name in asked else None)
            for name in sorted(asked | self.attached)
        }
        service = ServiceGoal("cart", spec.listeners, spec.networks)
        return Goal(OWNER, "us", groups, service, spec.networks, spec.ports, user_tags={})

    def make(self, step):
        id_ = str(next(self._ids))
        actual = step.after(self.actual, {"id": id_, "arn": id_, "status": "ACTIVE"})
        used = actual.service.group_keys if actual.service else set()
        unprobed = dict.fromkeys(actual.groups.keys() - used, frozenset())
        self.actual = replace(actual, healthy=actual.healthy | unprobed)
        assert self.attached <= actual.groups.keys()
        for listener in actual.service.listeners if actual.service else ():
            priorities = [rule.priority for rule in listener.rules]
            assert len(set(priorities)) == len(priorities) <= MOST_RULES

    def pass_time(self, probed):
        """Let the probes of these groups pass, and associations that are being deleted go."""
        passed = {name: self.actual.groups[name].targets for name in self.attached & set(probed)}
        self.actual = replace(self.actual, healthy=self.actual.healthy | passed)
        if service := self.actual.service:
            left = tuple(found for found in service.associations if found.status == "ACTIVE")
            self.actual = self.actual.with_service(associations=left)


def run(lattice, spec, chance, trouble):
    """Make due steps in any order, and yield after each. Any may fail, or be the run's last."""
    left = diff(lattice.actual, lattice.goal(spec), SETTINGS, now=0)
    while (ready := list(due(left, lattice.actual))) and chance.random() >= trouble:
        step = chance.choice(ready)
        index = next(index for index, each in enumerate(left) if each is step)
        if chance.random() < trouble:
            left[index] = Wait(what="It failed.", subject=step.subject)
        else:
            lattice.make(left.pop(index))
            yield step


def follow(lattice, spec, chance, history):
    """Go some or all of the way to the spec. Return how many requests were checked."""
    before, after = lattice.destinations(), destinations(spec.networks, spec.listeners)

    def outlives_the_edit(name):
        return lattice.serving(name) & spec.pods[name]

    lasting = lattice.destinations(["ACTIVE"]).keys() & after
    served = {sent for sent in lasting if all(map(outlives_the_edit, before[sent]))}
    is_finished = chance.random() < 0.6
    for trouble in [0.15] * chance.randint(0, 3) + [0] * 5 * is_finished:
        for step in run(lattice, spec, chance, trouble):
            history.append(f"  {step.operation} {step.what}")
            now = lattice.destinations()
            assert not now.keys() - before.keys() - after.keys(), "Both specs refuse these."
            if isinstance(step, Join):
                listeners = lattice.actual.service.listeners
                assert destinations(spec.networks, listeners) == after, "It joined unfinished."
            for sent in served:
                assert now.get(sent), f"{sent} is refused."
                assert all(map(lattice.serving, now[sent])), f"{sent} has no healthy target."
        lattice.pass_time(chance.sample(list(BACKENDS), 2) if trouble else BACKENDS)
    if is_finished:
        assert lattice.destinations() == after
        assert diff(lattice.actual, lattice.goal(spec), SETTINGS, now=0) == []
    return len(served)


@pytest.mark.parametrize("seed", range(4))
def test_what_both_specs_serve_is_served_and_what_both_refuse_is_refused(seed):
    chance, lattice, history, checked = random.Random(seed), Lattice(), [], 0
    pods = {name: frozenset({(name, 1)}) for name in BACKENDS}
    spec = Spec(NETWORKS[:1], PORTS[:1], (Rule(1, Match(), forward({"a": 1})),), pods)
    try:
        for _ in range(150):
            history.append(spec := edited(spec, chance))
            checked += follow(lattice, spec, chance, history)
    except AssertionError:
        print(f"seed {seed}", *history[-40:], sep="\n")
        raise
    assert checked > 500
