"""A value that Lattice would refuse makes its object Invalid, and is never sent."""

from tests.integration.lattice import manifests as m
from tests.integration.policies import builders as b


def tags(count):
    return {"tags": ",".join(f"k{n}=v" for n in range(count))}


def test_a_misspelt_annotation_is_named(shop):
    shop.deploy(b.logs("p", "Gateway/mesh", annotations={"tag": "team=cart"}))
    assert b.reason(shop, b.LOGS, "p") == "Programmed"
    assert f"mean nothing on this AccessLogPolicy: {m.P}tag." in b.message(shop, b.LOGS, "p")


def test_each_kind_names_the_value_and_makes_no_write(shop):
    shop.deploy(m.route("r", m.rule("a")))
    cases = [
        (b.logs("short", to="arn:aws:s3:::b"), "spec.destinationArn"),
        (b.logs("x" * 253), "256 characters"),
        (b.logs("tagged", annotations=tags(49)), "48 fit"),
        (b.auth("long", role="x" * 17000), "allows 10240"),
        (b.logs("untagged", annotations={"tags": "team"}), "key=value"),
        (b.network("two--hyphens"), "The object's name"),
        (b.network("tagged", annotations=tags(50)), "49 fit"),
        (m.group_policy("path", "b", healthCheck={"path": "/a,b"}), "healthCheck.path"),
    ]
    for found, said in cases:
        kind, name = found["kind"], found["metadata"]["name"]
        with shop.calls() as calls:
            shop.deploy(found)
        assert (b.reason(shop, kind, name), calls.writes) == ("Invalid", []), name
        assert said in b.message(shop, kind, name)
