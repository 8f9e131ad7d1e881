"""Builders for the policies that these tests apply, and ways to read what became of them."""

import json

import pytest

from tests.integration.lattice import manifests as m

AUTH, LOGS, VPC = "IAMAuthPolicy", "AccessLogPolicy", "VpcAssociationPolicy"
BUCKET = "arn:aws:s3:::access-logs"
LOG_GROUP = "arn:aws:logs:us-west-2:123456789012:log-group:lattice"
FOREIGN = {m.P + "ManagedBy": "123456789012/other/vpc-0fffffffffffffff0"}

on_both_crds = pytest.mark.parametrize(
    "crds", ["sandbox", pytest.param("official_sandbox", marks=pytest.mark.slow)]
)


def policy(kind, name, target, spec, group="gateway.networking.k8s.io", **metadata):
    """`target` is `Kind/name`."""
    target_kind, target_name = target.split("/")
    ref = {"group": group, "kind": target_kind, "name": target_name}
    return m.manifest(m.AWS_API, kind, name, spec={"targetRef": ref, **spec}, **metadata)


def allowing(role):
    principal = {"AWS": f"arn:aws:iam::123456789012:role/{role}"}
    statement = {"Effect": "Allow", "Principal": principal, "Action": "*", "Resource": "*"}
    return {"Version": "2012-10-17", "Statement": [statement]}


def auth(name, target="HTTPRoute/r", role="reader", text=None, **more):
    return policy(
        AUTH, name, target, {"policy": text or json.dumps(allowing(role), indent=2)}, **more
    )


def logs(name, target="HTTPRoute/r", to=BUCKET, **more):
    return policy(LOGS, name, target, {"destinationArn": to}, **more)


def vpc(name, gateway="mesh", annotations=None, **spec):
    return policy(VPC, name, f"Gateway/{gateway}", spec, annotations=annotations)


def network(name, **metadata):
    return m.manifest(m.AWS_API, "ServiceNetwork", name, spec={}, **metadata)


def conditions(shop, kind, name, namespace=None):
    found = shop.get(kind, name, namespace).get("status", {}).get("conditions", [])
    return {condition["type"]: condition for condition in found}


def reason(shop, kind, name, namespace=None):
    """Why the object is not accepted, or else how far it has come."""
    found = conditions(shop, kind, name, namespace)
    accepted = found.get("Accepted", {})
    is_accepted = accepted.get("status") == "True"
    return (found.get("Programmed", accepted) if is_accepted else accepted).get("reason")


def message(shop, kind, name):
    return " ".join(found["message"] for found in conditions(shop, kind, name).values())


def remove(shop, kind, name):
    shop.delete(kind, name)
    return shop.reconcile(name, kind)


def in_force(shop, route="r"):
    """The auth policy that a request to the route meets, if any."""
    text = shop.resolve(route)["authPolicy"]
    return text and json.loads(text)


GATE = m.P + "pod-readiness-gate"
WEB = {"app": "web"}


def web_service(name="web"):
    ports = [{"name": "web", "port": 80, "targetPort": 8080}]
    return m.manifest("v1", "Service", name, spec={"selector": WEB, "ports": ports})


def pod_template(image="web:1", gates=()):
    spec = {
        "containers": [{"name": "web", "image": image}],
        "readinessGates": [{"conditionType": gate} for gate in gates],
    }
    return {"metadata": {"labels": WEB}, "spec": spec}


def pod(name, **template):
    found = {"apiVersion": "v1", "kind": "Pod"} | pod_template(**template)
    found["metadata"]["name"] = name
    return found
