"""A controller with a model gets typed objects, and says which field of another does not fit."""

from datetime import UTC, datetime

import pytest
from pydantic import BaseModel, ConfigDict, Field

from app.api import Condition, Controller, Kind, KubeError, Object, Resource
from app.api.loading import crds_of
from app.watcher.index import Index
from app.webhook.validation import review
from tests.support.probes import API


class Port(BaseModel):
    number: int = Field(gt=0)


class Spec(BaseModel):
    secret: str = Field("token", alias="secretName")
    ports: list[Port] = []


class Status(BaseModel):
    model_config = ConfigDict(strict=True)
    at: datetime | None = None
    first: Port | None = None
    conditions: list[Condition] = []


class Probe(Resource, columns={"Port": "status.first.number"}, plural="mice", short_names=["mse"]):
    spec: Spec
    status: Status


GOOD, BAD = {"ports": [{"number": 1}]}, {"ports": [{"number": 1}, {"number": "hunter2"}]}
PROBLEM = "spec.ports[1].number: Input should be a valid integer"


@pytest.fixture
def typed():
    """A controller that notes what its functions are given."""
    controller = Controller(API, "Probe", model=Probe)
    controller.given = []
    controller.reconcile(lambda probe, ctx: controller.given.append(probe))
    controller.cleanup(lambda probe, ctx: controller.given.append(probe))
    return controller


def ready(probes):
    return [(c["status"], c["message"]) for c in probes.status("a").get("conditions", [])]


def test_what_a_run_writes_comes_back_typed(run, probes, typed):
    def write(probe, ctx):
        ctx.set_status(at=now, first=probe.spec.ports[0])
        ctx.set_condition("Ready", None, "Looking")

    now = datetime.now(UTC)
    probes.put("a", **GOOD)
    assert (run(write, model=Probe).error, run(typed).error) == (None, None)
    [probe], conditions = typed.given, [Condition("Ready", None, "Looking")]
    assert (probe.name, probe.namespace) == ("a", probes.namespace)
    assert probe.status == Status(at=now, first=Port(number=1), conditions=conditions)


def test_a_misfit_gets_a_condition_that_names_the_field_until_it_is_mended(run, probes, typed):
    probes.put("a", **BAD)
    assert run(typed).stalled.startswith(PROBLEM)
    [(status, message)] = ready(probes)
    assert (status, message.startswith(PROBLEM), "hunter2" in message) == ("False", True, False)
    assert (typed.given, probes.get("a")["metadata"].get("finalizers")) == ([], None)
    probes.put("a", **GOOD)
    assert (run(typed).error, ready(probes), len(typed.given)) == (None, [], 1)


def test_a_model_that_forbids_extra_fields_is_not_upset_by_its_own_condition(run, probes):
    class Closed(Resource, extra="forbid"):
        spec: Spec

    for spec, fits in ((BAD, False), (GOOD, True)):
        probes.put("a", **spec)
        assert (run(lambda *_: None, model=Closed).error is None) == fits


def test_a_misfit_keeps_its_finalizer_until_its_cleanup_can_run(run, probes, typed):
    run(typed)
    probes.put("a", **BAD)
    probes.kube.delete(API, "Probe", probes.namespace, "a")
    assert run(typed).stalled.startswith(PROBLEM)
    probes.put("a", **GOOD)
    assert (run(typed).error, probes.get("a"), len(typed.given)) == (None, None, 2)


def test_a_misfit_that_is_not_selected_is_left_alone(run, probes, typed):
    typed.selects(lambda probe: "ours" in probe.labels)
    probes.put("a", **BAD)
    assert (run(typed).error, probes.status("a")) == (None, {})


def test_the_watchers_functions_get_the_model_and_pass_over_a_misfit(probes, typed, caplog):
    typed.depends_on("v1", "Secret")(lambda probe: [probe.spec.secret])
    typed.selects(lambda probe: bool(probe.spec.ports))
    kind, namespace = Kind.of(API, "Probe"), probes.namespace
    index = Index({kind: typed._definition})
    for name, spec in (("good", GOOD), ("bad", BAD), ("other", {})):
        index.update(kind, (namespace, name), Object(probes.put(name, **spec)))
    woken = index.update(
        Kind("", "Secret"),
        (namespace, "token"),
        Object(metadata={"name": "token", "namespace": namespace}),
    )
    assert [key.name for key in index.keys(kind)] == ["good", "bad"]
    assert ([key.name for key in woken], caplog.text) == (["good"], "")


def test_the_model_gives_a_crd_with_its_columns(kube, sandbox):
    definition = Controller("models.example.org/v1", "Mouse", model=Probe)._definition
    sandbox.wait_served(*map(kube.create, crds_of({definition.type: definition})))
    head = {"apiVersion": definition.api_version, "kind": "Mouse"}
    head["metadata"] = {"namespace": "default", "name": "a"}
    with pytest.raises(KubeError, match=r"spec\.ports\[0\]\.number"):
        kube.create(head | {"spec": {"ports": [{"number": 0}]}})
    status = Status(first=Port(number=80), conditions=[Condition("Ready", True, "Done")])
    kube.edit_status(kube.create(head), lambda _: status.model_dump())
    heading, row = map(str.split, sandbox.kubectl("get", "mice").splitlines())
    assert (heading, row[:3]) == (["NAME", "PORT", "READY", "AGE"], ["a", "80", "True"])


def test_a_model_that_cannot_serve_is_refused_with_the_reason():
    class Demanding(Resource):
        status: Port

    class Mistyped(Resource, columns={"Port": "spec.prots"}):
        spec: Spec

    with pytest.raises(ValueError, match="subclass of Resource"):
        Controller(API, "Probe", model=Spec)
    with pytest.raises(ValueError, match=r"Give each field a default\. number"):
        Controller(API, "Probe", model=Demanding)
    definition = Controller(API, "Probe", model=Mistyped)._definition
    with pytest.raises(Exception, match=r"no field spec\.prots"):
        crds_of({definition.type: definition})


def body(spec, **metadata):
    return {"kind": "Probe", "metadata": {"name": "a", **metadata}, "spec": spec}


@pytest.mark.parametrize(
    ("new", "old", "refusal"),
    [
        (body(GOOD), None, None),
        (body(BAD), None, PROBLEM),
        (body({"secretName": "b"}), body({"secretName": "a"}), "secretName cannot change"),
        (body({"secretName": "crash"}), None, "validation failed. KeyError"),
        (body({"secretName": "no"}), None, "refuses by raising"),
        (body(GOOD), body(BAD), None),
        (body(BAD), body(BAD, finalizers=["a/b"], annotations={"reconfleet.io/x": ""}), None),
        (body(BAD, labels={"theirs": ""}), None, None),
    ],
)
def test_admission_asks_the_model_and_then_the_rules(typed, new, old, refusal):
    @typed.validate
    def rules(probe, old):
        if old and old.spec.secret != probe.spec.secret:
            raise ValueError("secretName cannot change.")
        return {"token": None, "no": False}[probe.spec.secret]

    typed.selects(lambda probe: "theirs" not in probe.labels)
    kind = typed._definition.type
    request = {"kind": {"group": kind.group, "kind": kind.name}, "object": new, "oldObject": old}
    answer = review({kind: typed._definition}, request)
    assert answer["allowed"] == (refusal is None)
    assert refusal is None or refusal in answer["status"]["message"]
