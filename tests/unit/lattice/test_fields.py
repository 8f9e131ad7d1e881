"""Each field of the Gateway API, and each annotation of ours, is done or is named in a condition.

A sample sets one field. Its words must then show in the desired state or in a condition, and must
not have shown before.
"""

import copy
import re
from unittest import mock

import pytest

from app.api import Condition, Object
from app.sandbox.definitions import gather
from tasks.lattice.decide.gateways import FEATURES
from tasks.lattice.decide.service import desired_service
from tasks.lattice.model import annotations, names
from tasks.lattice.model.desired import Refusal
from tasks.lattice.report.gateways import write_class_status, write_gateway_status
from tests.integration.lattice import manifests as m
from tests.manual.pages import DOCS
from tests.support.sandbox import OFFICIAL_CRDS
from tests.unit.lattice.test_desired import SETTINGS, backends_of, parents_of, world

ARN = "arn:aws:acm:us-west-2:123456789012:certificate/00000000-0000-0000-0000-000000000000"
CA = {"validation": {"caCertificateRefs": [{"name": "ca"}]}}
HEADER = {"name": "x-tier", "value": "gold"}
NO_PARENT, NO_GRANT, NOT_ALLOWED = "parents: []", "RefNotPermitted", "NotAllowedByListeners"
FOR_PEOPLE = None
"""In place of words: the field is a note, and changes nothing."""

ROUTES = {
    "hostnames": (["b.test"], "custom_domain='b.test'"),
    "parentRefs.group": ("example.org", NO_PARENT),
    "parentRefs.kind": ("ListenerSet", NO_PARENT),
    "parentRefs.name": ("other", NO_PARENT),
    "parentRefs.namespace": ("other", NO_PARENT),
    "parentRefs.port": (81, "NoMatchingParent"),
    "parentRefs.sectionName": ("other", "NoMatchingParent"),
    "rules.name": ("main", FOR_PEOPLE),
    "rules.backendRefs.group": ("example.org", "InvalidKind"),
    "rules.backendRefs.kind": ("Bucket", "InvalidKind"),
    "rules.backendRefs.name": ("gone", "BackendNotFound"),
    "rules.backendRefs.namespace": ("other", NO_GRANT),
    "rules.backendRefs.port": (81, "has no port 81"),
    "rules.backendRefs.weight": (77, ", 77)"),
}
WITH_MATCHES = ROUTES | {
    "rules.filters": ([{"type": "ExtensionRef"}], "sets filters"),
    "rules.backendRefs.filters": ([{"type": "ExtensionRef"}], "sets filters"),
    "rules.matches.headers.name": ("x-zone", "x-zone"),
    "rules.matches.headers.value": ("silver", "silver"),
    "rules.matches.headers.type": ("RegularExpression", "Use type Exact"),
}
FIELDS = {
    "GatewayClass": {
        "controllerName": ("example.org/other", NO_PARENT),
        "description": ("Ours", FOR_PEOPLE),
        "parametersRef": ({"name": "p"}, "InvalidParameters"),
    },
    "Gateway": {
        "gatewayClassName": ("other", NO_PARENT),
        "addresses": ([{"value": "10.1.1.1"}], "UnsupportedAddress"),
        "allowedListeners": ({"namespaces": {"from": "All"}}, "ListenerSets are not served"),
        "infrastructure.annotations": ({"a": "b"}, "A Gateway creates nothing"),
        "infrastructure.labels": ({"a": "b"}, "A Gateway creates nothing"),
        "infrastructure.parametersRef": ({"name": "p"}, "InvalidParameters"),
        "listeners.name": ("secure", "'name': 'secure'"),
        "listeners.port": (444, "number=444"),
        "listeners.protocol": ("UDP", "UnsupportedProtocol"),
        "listeners.hostname": ("b.test", "NoMatchingListenerHostname"),
        "listeners.allowedRoutes.kinds": ([{"kind": "GRPCRoute"}], NOT_ALLOWED),
        "listeners.allowedRoutes.namespaces": ({"from": "Selector"}, NOT_ALLOWED),
        "listeners.tls.certificateRefs": ([{"name": "c"}], "certificateRefs is not read"),
        "listeners.tls.mode": ("Passthrough", "UnsupportedProtocol"),
        "listeners.tls.options": ({m.P + "certificate-arn": ARN}, ARN),
        "tls.backend": ({"clientCertificateRef": {"name": "c"}}, "Remove spec.tls.backend"),
        "tls.frontend.default": (CA, "client certificates"),
        "tls.frontend.perPort": ([{"port": 443, "tls": CA}], "client certificates"),
    },
    "HTTPRoute": WITH_MATCHES
    | {
        "rules.matches.method": ("PUT", "method='PUT'"),
        "rules.matches.path.type": ("RegularExpression", "Use Exact or PathPrefix"),
        "rules.matches.path.value": ("/api", "path='/api/'"),
        "rules.matches.queryParams": ([HEADER], "matches on queryParams"),
        "rules.timeouts.request": ("1m30s", "max_request_seconds=90"),
        "rules.timeouts.backendRequest": ("0s", "max_request_seconds=1800"),
    },
    "GRPCRoute": WITH_MATCHES
    | {
        "rules.matches.method.service": ("Cart", "path='/Cart/'"),
        "rules.matches.method.method": ("Add", "Name the service too"),
        "rules.matches.method.type": ("RegularExpression", "Use type Exact"),
    },
    "TLSRoute": ROUTES,
    "ReferenceGrant": {
        "from.group": ("example.org", NO_GRANT),
        "from.kind": ("GRPCRoute", NO_GRANT),
        "from.namespace": ("other", NO_GRANT),
        "to.group": ("example.org", NO_GRANT),
        "to.kind": ("Secret", NO_GRANT),
        "to.name": ("other", NO_GRANT),
    },
    "BackendTLSPolicy": {
        "targetRefs": ([{"kind": "ServiceImport", "name": "far"}], "wants the certificate"),
    },
}
OURS = "reconfleet.io/"
ANNOTATIONS = [
    ("HTTPRoute", m.P + "standalone", "True", "networks=(), ports"),
    ("HTTPRoute", m.P + "standalone", "yes", '"true" or "false"'),
    ("HTTPRoute", m.P + "service-name-override", "cart", "name='cart'"),
    ("HTTPRoute", m.P + "service-name-override", "Cart", "cannot name a Lattice service"),
    ("HTTPRoute", m.P + "allow-takeover-from", "123456789012/blue/vpc-1", "blue/vpc-1"),
    ("HTTPRoute", m.P + "allow-takeover-from", "blue", "Give the service"),
    ("HTTPRoute", m.P + "tags", "team=cart", "'team': 'cart'"),
    ("HTTPRoute", m.P + "tags", "team:cart", "Write key=value"),
    ("HTTPRoute", m.P + "rule-0-priority", "55", "priority=55"),
    ("HTTPRoute", m.P + "rule-0-priority", "first", "Use a whole number"),
    ("HTTPRoute", m.P + "rule-7-priority", "55", "name no rule"),
    ("HTTPRoute", OURS + "require-auth", "true", "requires_auth=True"),
    ("HTTPRoute", OURS + "require-auth", "yes", '"true" or "false"'),
    ("HTTPRoute", OURS + "idle-timeout-seconds", "90", "idle_seconds=90"),
    ("HTTPRoute", OURS + "idle-timeout-seconds", "5", "from 60 to 600"),
    ("HTTPRoute", OURS + "requires-auth", "true", "mean nothing on this route"),
    ("TLSRoute", m.P + "rule-0-priority", "55", "mean nothing on this route"),
    ("Gateway", m.P + "standalone", "true", "networks=(), ports"),
    ("Gateway", m.P + "standalone", "1", '"true" or "false"'),
    ("Gateway", OURS + "require-auth", "true", "auth_networks=('mesh',)"),
    ("Gateway", OURS + "require-auth", "on", '"true" or "false"'),
    ("Gateway", m.P + "tags", "a=b", "mean nothing on a Gateway"),
    ("ServiceImport", m.P + "export-name", "cart", "name='cart'"),
    ("ServiceImport", m.P + "aws-vpc", "vpc-7", "vpc-7"),
    ("ServiceImport", m.P + "aws-eks-cluster-name", "blue", "'blue'"),
    ("ServiceImport", m.P + "target-group-arn", "tg-1", "InvalidExternalTargetGroup"),
    ("ServiceImport", m.P + "aws-vcp", "vpc-7", "mean nothing on ServiceImport shop/far"),
]


def objects_for(kind):
    """A route that is served with no remark, first, and all that it needs."""
    route_kind = kind if kind.endswith("Route") else "HTTPRoute"
    matches = None if kind == "TLSRoute" else [{"headers": [HEADER]}]
    rule = m.rule(m.backend("a", namespace="near"), m.imported("far"), matches=matches)
    found = [
        m.route("r", rule, kind=route_kind, hostnames=["a.test"]),
        m.gateway_class(),
        m.gateway(listeners=[m.HTTPS | {"tls": {}}, m.TLS]),
        m.service("a", namespace="near"),
        m.service_import("far"),
        m.grant("shop", "near", kind=route_kind),
        m.manifest(m.GATEWAY_API, "BackendTLSPolicy", "p", spec={}),
    ]
    return {each["kind"]: each for each in copy.deepcopy(found)}


def outcome(objects):
    route, cluster = world(*objects.values())
    parents, backends = parents_of(route, cluster), backends_of(route, cluster)
    said = [f"parents: {[parent.accepted for parent in parents]}", backends.problems]
    try:
        if accepted := [parent for parent in parents if parent.accepted.status]:
            said.append(desired_service(route, accepted, backends, SETTINGS))
    except Refusal as refusal:
        said.append(str(refusal))
    ctx = mock.Mock(latest=Object(objects["GatewayClass"], metadata={"generation": 1}))
    ctx.edit_status = lambda change: said.append(change({}))
    write_class_status(ctx)
    for parent in parents:
        write_gateway_status(ctx, parent.gateway, [], Condition("Programmed", True, "Programmed"))
    return re.sub(r"'lastTransitionTime': '.*?'", "", " ".join(map(str, said)))


def check(kind, path, value, words):
    before = outcome(objects := objects_for(kind))
    place = objects[kind]
    for step in path[:-1]:
        place = place.setdefault(step, {})
        place = place[0] if isinstance(place, list) else place
    place[path[-1]] = value
    if words is FOR_PEOPLE:
        assert outcome(objects) == before
    else:
        assert words in outcome(objects)
        assert words not in before


@pytest.mark.parametrize(("kind", "field"), [(k, field) for k in FIELDS for field in FIELDS[k]])
def test_a_field_is_done_or_named_in_a_condition(kind, field):
    check(kind, ["spec", *field.split(".")], *FIELDS[kind][field])


@pytest.mark.parametrize(("kind", "key", "value", "words"), ANNOTATIONS)
def test_an_annotation_is_done_or_named_in_a_condition(kind, key, value, words):
    check(kind, ["metadata", "annotations", key], value, words)


def test_an_import_that_asks_for_session_affinity_is_told_that_there_is_none():
    check("ServiceImport", ["spec", "sessionAffinity"], "ClientIP", "sets sessionAffinity")


def fields_of(schema, listed, path=()):
    """The paths of a schema's fields, down to those that are listed as a whole."""
    children = schema.get("items", schema).get("properties")
    if (name := ".".join(path)) in listed or not children:
        return {name} - {""}
    return {f for key, child in children.items() for f in fields_of(child, listed, (*path, key))}


def test_the_list_has_every_field_of_the_crds():
    """The sandbox's stand-ins name only some fields. The official CRDs must name exactly these."""
    official = [OFFICIAL_CRDS / "gateway-api"] if OFFICIAL_CRDS.is_dir() else []
    crds = [crd for crd in gather(official) if m.GATEWAY_API.startswith(crd["spec"]["group"])]
    assert {crd["spec"]["names"]["kind"] for crd in crds} == FIELDS.keys()
    for crd in crds:
        listed = FIELDS[crd["spec"]["names"]["kind"]].keys()
        is_official = "gateway.networking.k8s.io/channel" in crd["metadata"]["annotations"]
        for version in filter(lambda version: version["served"], crd["spec"]["versions"]):
            found = fields_of(version["schema"]["openAPIV3Schema"]["properties"]["spec"], listed)
            assert found == listed if is_official else found <= listed


def test_the_list_has_every_annotation_that_needs_no_service_to_mean_something():
    known = {*annotations.ON_ROUTES, *annotations.ON_IMPORTS}
    about_a_service = {names.ASSIGNED_DOMAIN, names.SERVICE_ARN, names.RENAMED_FROM, names.UPGRADED}
    assert known - {key for _, key, *_ in ANNOTATIONS} == about_a_service


def test_the_manual_has_every_field_and_feature():
    page = (DOCS / "reference/gateway-api.md").read_text()
    said = set(re.findall(r"\w+", " ".join(re.findall("`(.*?)`", page))))
    words = {word for fields in FIELDS.values() for field in fields for word in field.split(".")}
    assert {*words, *FEATURES} - said == set()
