"""What a run writes is kept, what the server drops is reported, and an object comes to rest."""

import uuid
from datetime import UTC, datetime

import pytest
from typer.testing import CliRunner

from app.api import Controller, Kind, Object, PermanentError, user_edits
from app.cli import cli
from app.kube import apply
from app.watcher.index import Index
from tests.support.inline import Inline
from tests.support.probes import API, crd


@pytest.fixture
def new_kind(probes):
    """Installs a kind whose CRD has these changes, with one object."""

    def new_kind(**version):
        definition = crd(kind := f"K{uuid.uuid4().hex[:8]}")
        definition["spec"]["versions"][0] |= version
        probes.sandbox.wait_served(probes.kube.create(definition))
        probes.put("a", kind)
        return kind

    return new_kind


def test_a_function_may_change_the_status_that_it_is_given(run, probes):
    def change(status):
        status["ids"].append(2)
        del status["old"]
        return status

    run(lambda _, ctx: ctx.set_status(ids=[1], old=1))
    assert run(lambda _, ctx: ctx.edit_status(change)).error is None
    assert probes.status("a") == {"ids": [1, 2]}


def test_a_function_may_change_the_object_that_it_is_given(run, probes):
    def change(found):
        found.spec["new"] = 2
        del found.spec["old"]
        return found

    probes.put("a", old=1, kept=1)
    assert run(lambda _, ctx: ctx.edit(change)).error is None
    assert probes.get("a")["spec"] == {"kept": 1, "new": 2}


def test_a_list_taken_from_the_latest_status_may_be_changed_and_set(run, probes):
    def append(_, ctx):
        ids = ctx.latest.status["ids"]
        ids.append(2)
        ctx.set_status(ids=ids)

    run(lambda _, ctx: ctx.set_status(ids=[1]))
    run(append)
    assert probes.status("a") == {"ids": [1, 2]}


def test_a_status_may_hold_times_and_tuples(run, probes):
    run(lambda _, ctx: ctx.set_status(at=datetime(2026, 1, 1, tzinfo=UTC), pair=(1, 2)))
    assert probes.status("a") == {"at": "2026-01-01T00:00:00Z", "pair": [1, 2]}


@pytest.fixture
def applies(run, probes):
    """Has an object apply these keys to one ConfigMap, and returns all the keys that it has."""

    def applies(name, keys):
        probes.put(name)
        data = dict.fromkeys(keys, "1")
        assert (
            run(lambda _, ctx: ctx.apply("v1", "ConfigMap", "c", data=data) and None, name).error
            is None
        )
        return "".join(probes.kube.get("v1", "ConfigMap", probes.namespace, "c").get("data", ""))

    return applies


@pytest.mark.parametrize("order", ["cab", "abc"])
def test_a_field_is_kept_though_other_objects_share_another(applies, order):
    for name in order:
        kept = applies(name, "c" if name == "c" else "x")
    assert [kept, applies("a", "x"), applies("c", "c")] == ["cx"] * 3


def test_two_groups_of_objects_each_keep_the_field_that_they_share(applies):
    for name, keys in zip("abcd", "xxyy", strict=True):
        kept = applies(name, keys)
    assert [kept, applies("b", "x"), applies("c", "")] == ["xy", "xy", "x"]


def test_objects_still_write_as_one_after_a_restart(applies, monkeypatch):
    applies("a", "x"), applies("b", "xy")
    monkeypatch.setattr(apply, "_managers", {})
    assert (applies("b", "z"), applies("a", "")) == ("z", "")


def test_a_list_that_objects_shared_under_the_last_release_can_be_shortened(applies, probes):
    metadata = {"namespace": probes.namespace, "name": "c"}
    body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
    probes.kube.apply(body | {"data": dict.fromkeys("xy", "1")}, "reconfleet/shared")
    assert (applies("c", "c"), applies("a", "x"), applies("a", "")) == ("cxy", "cx", "c")


@pytest.mark.parametrize(
    ("view", "wakes"),
    [
        (user_edits, True),
        (lambda secret: secret.get("data", {}).get("password"), True),
        (lambda secret: secret.labels, False),
    ],
)
def test_a_view_of_a_secrets_values_sees_a_rotation(probes, sandbox, view, wakes):
    controller, path = Controller(API, "Probe"), (probes.namespace, "a")
    controller.depends_on("v1", "Secret", view=view)(lambda probe: ["a"])
    index = Index(Inline(sandbox, [controller]).definitions)
    index.update(Kind.of(API, "Probe"), path, Object(probes.put("a")))
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": path[0], "name": "a"}}
    for password in ("old", "new"):
        probes.kube.apply(secret | {"stringData": {"password": password}})
        [seen] = probes.kube.list_metadata("v1", "Secret", probes.namespace)
        woken = index.update(Kind("", "Secret"), path, Object(seen))
    assert bool(woken) == wakes


def test_an_object_with_no_status_subresource_comes_to_rest(run, probes, new_kind, sandbox):
    kind, wakes, versions = new_kind(subresources={}), [], []
    index = None
    for _ in range(3):
        run(lambda _, ctx: ctx.set_condition("Ready", True, "Done"), kind=kind)
        index, found = index or Index(run.inline.definitions), Object(probes.get("a", kind))
        versions.append(found.metadata["resourceVersion"])
        index.update(Kind.of(API, kind), (probes.namespace, "a"), found)
    assert len(set(versions)) == 1
    sandbox.kubectl("wait", f"{kind}/a", "-n", probes.namespace, "--for=condition=Ready")
    for write in (
        lambda: run(lambda _, c: c.set_status(n=1), kind=kind),
        lambda: probes.put("a", kind, n=1),
    ):
        write()
        found = Object(probes.get("a", kind))
        wakes.append(bool(index.update(Kind.of(API, kind), (probes.namespace, "a"), found)))
    assert wakes == [False, True]


def test_a_field_that_the_server_drops_is_reported(run, probes, new_kind, sandbox, caplog):
    empty = {"type": "object"}
    kind = new_kind(
        schema={"openAPIV3Schema": empty | {"properties": {"spec": empty, "status": empty}}}
    )
    run(lambda _, ctx: ctx.set_status(diskId="vol-1"), kind=kind)
    events = [event["message"] for event in probes.kube.list("v1", "Event", probes.namespace)]
    arguments = ["explain", f"{kind}/a", "-n", probes.namespace]
    said = CliRunner().invoke(cli, arguments, env=sandbox.env).stdout
    assert ["status.diskId" in text for text in (caplog.text, *events, said)] == [True] * 3


def refuse(*_):
    raise PermanentError("Lower spec.size.")


def ready(probes):
    found = [c for c in probes.status("a").get("conditions", []) if c["type"] == "Ready"]
    return [(c["status"], c["message"], c.get("observedGeneration")) for c in found]


def test_a_permanent_error_is_a_condition_until_a_run_succeeds(run, probes):
    run(lambda _, ctx: ctx.set_condition("Ready", True, "Done"))
    probes.put("a", size=100)
    run(refuse)
    assert ready(probes) == [("False", "Lower spec.size.", 2)]
    run(lambda *_: None)
    assert ready(probes) == []


def test_a_permanent_error_leaves_the_controllers_own_account_of_it(run, probes):
    run(lambda _, ctx: ctx.set_condition("Ready", False, "TooBig", "Ours.") or refuse())
    assert ready(probes) == [("False", "Ours.", 1)]


def test_a_permanent_error_leaves_a_status_that_another_controller_writes(run, probes, sandbox):
    patch = '{"status": {"conditions": [{"type": "Ready", "status": "True", "message": "Up."}]}}'
    where = ("probe.test.reconfleet.io/a", "-n", probes.namespace)
    sandbox.kubectl("patch", *where, "--subresource=status", "--type=merge", "-p", patch)
    assert run(refuse).stalled == "Lower spec.size."
    assert ready(probes) == [("True", "Up.", None)]


@pytest.mark.parametrize("type_", ["Ready", "Synced"])
def test_a_controllers_own_condition_with_the_same_reason_stays(run, probes, type_):
    run(lambda _, ctx: ctx.set_condition(type_, False, "PermanentError"))
    assert [c["type"] for c in probes.status("a")["conditions"]] == [type_]


def test_another_controllers_condition_with_the_same_reason_stays(run, probes, sandbox):
    theirs = '{"type": "Ready", "status": "False", "reason": "PermanentError", "message": "No."}'
    patch = f'{{"status": {{"conditions": [{theirs}]}}}}'
    where = ("probe.test.reconfleet.io/a", "-n", probes.namespace, "--subresource=status")
    sandbox.kubectl("patch", *where, "--type=merge", "-p", patch)
    run(lambda *_: None)
    assert ready(probes) == [("False", "No.", None)]


def test_a_permanent_error_is_not_outdated_by_its_own_write(run, probes, new_kind):
    run(refuse, kind=(kind := new_kind(subresources={})))
    [condition] = probes.status("a", kind)["conditions"]
    assert (condition["reason"], condition.get("observedGeneration")) == ("PermanentError", None)
