"""The public API keeps its contracts, and the reference's examples are true."""

import doctest
import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

from app.api import Change, Controller, FleetError, Forbidden, Job, Key, Object, Plugin
from app.api.loading import load_controllers
from app.cli import cli
from app.fleet.survey import Survey
from app.watcher.index import Index
from tests.support.examples import run_examples
from tests.support.fleet import ROOT, first_install
from tests.support.inline import Inline
from tests.support.probes import API
from tests.unit.test_surface import python_names

REFERENCE = [ROOT / "docs/reference" / name for name in ("api.md", "api-advanced.md")]
SHARED = "reconfleet.io/cleanup"


@pytest.fixture
def fleet(sandbox, probes):
    """Makes a function that runs a Probe by name, as one fleet would."""
    first_install(sandbox)

    def make(reconcile=lambda *_: None, *, cleanup=None, namespace="", **options):
        controller = Controller(API, "Probe", **options)
        controller.reconcile(reconcile)
        if cleanup:
            controller.cleanup(cleanup)
        inline = Inline(sandbox, [controller], pod_namespace=namespace)

        def run(name="a", **flags):
            inline.definitions[kind].selects = controller._definition.selects
            return inline.run(kind.key(probes.namespace, name), **flags)

        kind = controller._definition.type
        run.controller, run.fleet, run.definitions = controller, inline.fleet, inline.definitions
        return run

    probes.put("a")
    return make


def finalizers(probes, name="a"):
    return probes.get(name)["metadata"].get("finalizers", [])


def patch(probes, **metadata):
    probes.kube.patch(API, "Probe", probes.namespace, "a", {"metadata": metadata})


def config_map(probes, **fields):
    metadata = {"namespace": probes.namespace, "name": "c"}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, **fields}


def data(probes):
    return probes.kube.get("v1", "ConfigMap", probes.namespace, "c").get("data")


@pytest.mark.parametrize("page", REFERENCE, ids=lambda page: page.name)
def test_the_examples_of_the_reference_run_as_shown(sandbox, kube, monkeypatch, page):
    results = run_examples(sandbox, kube, monkeypatch, page)
    assert (results.failed, results.attempted > 25) == (0, True)


def test_every_public_name_has_an_example():
    text = "".join(page.read_text() for page in REFERENCE)
    examples = "".join(e.source for e in doctest.DocTestParser().get_examples(text))
    words = set(
        re.findall(r"\w+", examples + Path(ROOT, "examples/buckets/buckets.py").read_text())
    )
    names = (line.partition("(")[0] for line in python_names() if "app.api" in line)
    fields_of_examples = {"group", "resource", "verbs"}  # Permission's, which are given in order.
    assert [
        name for name in names if name.rpartition(".")[2] not in words | fields_of_examples
    ] == []


def test_a_fleet_without_a_cleanup_leaves_another_fleets_finalizer(fleet, probes):
    cleaned = []
    one, other = (
        fleet(cleanup=lambda *_: cleaned.append(1), namespace="one"),
        fleet(namespace="two"),
    )
    one()
    probes.kube.delete(API, "Probe", probes.namespace, "a")
    other()
    assert finalizers(probes) == [SHARED]
    one()
    assert (probes.get("a"), cleaned) == (None, [1])


@pytest.mark.parametrize("options", [{}, {"finalizer": "example.org/own", "cleanup": print}])
def test_a_finalizer_that_may_be_an_older_fleets_is_left_alone(fleet, probes, options):
    patch(probes, finalizers=[SHARED])
    run = fleet(**options)
    run()
    if not options:
        probes.kube.delete(API, "Probe", probes.namespace, "a")
        assert "has no cleanup" in run().stalled
    assert SHARED in finalizers(probes)


def test_an_object_waits_for_the_cleanup_of_each_fleet(fleet, probes):
    one, two = (fleet(cleanup=lambda *_: None, namespace=name) for name in ("one", "two"))
    one(), two()
    probes.kube.delete(API, "Probe", probes.namespace, "a")
    assert "the fleet in the namespace two" in one().stalled
    two()
    assert probes.get("a") is None


@pytest.mark.parametrize("options", [{}, {"finalizer": "example.org/own"}])
def test_an_object_with_the_first_releases_finalizer_still_finishes(fleet, probes, options):
    cleaned = []
    patch(probes, finalizers=[SHARED])
    probes.kube.delete(API, "Probe", probes.namespace, "a")
    fleet(cleanup=lambda *_: cleaned.append(1), **options)()
    assert (probes.get("a"), cleaned) == (None, [1])


def test_a_finalizer_with_its_own_name_replaces_the_shared_one(fleet, probes):
    fleet(cleanup=lambda *_: None)()
    fleet(cleanup=lambda *_: None, finalizer="example.org/own")()
    assert finalizers(probes) == ["example.org/own"]


@pytest.mark.parametrize("adopt", [False, True])
def test_what_someone_else_made_is_owned_only_when_adopted(fleet, probes, adopt):
    probes.kube.apply(config_map(probes, data={"theirs": "1"}), manager="kubectl")
    more = {"adopt": True} if adopt else {}
    outcome = fleet(lambda _, ctx: ctx.apply("v1", "ConfigMap", "c", owned=True, **more) and None)()
    found = probes.kube.get("v1", "ConfigMap", probes.namespace, "c")
    assert ("ownerReferences" in found["metadata"]) == adopt
    assert adopt or "was not made for Probe" in outcome.error


def applying(probe, ctx):
    ctx.apply("v1", "ConfigMap", "c", owned=True, data=dict.fromkeys(probe.spec["keys"], "1"))


def test_two_objects_keep_their_own_fields_of_one_config_map(fleet, probes):
    run = fleet(applying)
    for name in "ab":
        probes.put(name, keys=[name, f"{name}2"])
        assert run(name).error is None
    probes.put("a", keys=["a"])
    run("a")
    assert sorted(data(probes)) == ["a", "b", "b2"]


def test_objects_that_each_apply_the_whole_list_can_still_shorten_it(fleet, probes):
    run = fleet(applying)
    for name, keys in (("a", "a"), ("b", "ab"), ("c", "abc"), ("a", "bc"), ("b", "")):
        probes.put(name, keys=list(keys))
        assert run(name).error is None
        assert sorted(data(probes) or ()) == list(keys)


def test_what_another_key_applied_without_owning_it_is_not_taken_over(fleet, probes):
    probes.put("b", keys=["b"])
    fleet(lambda _, ctx: ctx.apply("v1", "ConfigMap", "c", data={"a": "1"}) and None)("a")
    assert "was not made for Probe" in fleet(applying)("b").error


def test_fields_that_the_first_release_applied_are_handed_over(fleet, probes):
    probes.kube.apply(config_map(probes, data={"kept": "1", "dropped": "1"}))
    run = fleet(applying)
    for keys in (["kept", "dropped"], ["kept"]):
        probes.put("a", keys=keys)
        assert run().error is None
    assert data(probes) == {"kept": "1"}


def test_only_selected_objects_get_a_run_and_a_finalizer(fleet, probes):
    calls = []
    run = fleet(lambda *_: calls.append("reconcile"), cleanup=lambda *_: calls.append("cleanup"))
    run.controller.selects(lambda probe: "ours" in probe.labels)
    run()
    index, [kind] = Index(run.definitions), run.definitions

    def is_woken():
        return bool(index.update(kind, (probes.namespace, "a"), Object(probes.get("a"))))

    assert (calls, finalizers(probes), is_woken()) == ([], [], False)
    for value, held in (("yes", [SHARED]), (None, [])):
        patch(probes, labels={"ours": value})
        assert is_woken()
        run()
        assert finalizers(probes) == held
    assert calls == ["reconcile", "cleanup"]


def test_a_dependency_function_that_raises_shows_in_an_event_and_explain(fleet, probes, sandbox):
    run = fleet()
    run.controller.depends_on("v1", "Secret")(lambda probe: [probe.spec["missing"]])
    run()
    [event] = probes.kube.list("v1", "Event", probes.namespace)
    said = CliRunner().invoke(cli, ["explain", "probe/a", "-n", probes.namespace], env=sandbox.env)
    for text in (event["message"], said.stdout):
        assert "for Secret raised KeyError: 'missing'" in text


@pytest.mark.parametrize(
    "broken", [{"needs": lambda probe: ["real", None]}, {"express_if": lambda probe: probe["x"]}]
)
def test_any_other_fault_in_a_dependency_is_reported_and_stops_no_watch(fleet, probes, broken):
    run = fleet()
    declare = run.controller.depends_on("v1", "Secret", express_if=broken.get("express_if"))
    declare(broken.get("needs", lambda probe: []))
    [kind] = run.definitions
    assert Index(run.definitions).update(kind, (probes.namespace, "a"), Object(probes.get("a")))
    assert "for Secret raised" in run().stalled


def test_the_requests_of_an_object_that_has_gone_are_withdrawn(fleet, probes):
    run = fleet(lambda _, ctx: ctx.ask_approval([Change("Melt it")]) and None)
    run()
    assert len(run.fleet.approvals.requests()) == 1
    probes.clear()
    run()
    assert (run.fleet.approvals.requests(), Survey(run.fleet.store).stalled()) == ([], {})


@pytest.mark.parametrize("every", [None, 30])
def test_a_job_comes_back_only_if_it_has_a_period(sandbox, every):
    first_install(sandbox)
    inline = Inline(sandbox, Plugin("jobs", [Job("Sweep", lambda ctx: None, every=every)]))
    assert inline.run(Key("reconfleet.io", "Sweep", "", "fleet")).after_seconds == every


def test_a_fleet_for_some_namespaces_writes_nowhere_else_though_rbac_allows_it(sandbox, probes):
    kube = Inline(sandbox, [], watch_namespaces="shop", pod_namespace="fleet").fleet.kube
    probes.kube.create(config_map(probes))
    place = ("v1", "ConfigMap", probes.namespace, "c")
    for write in (
        lambda: kube.delete(*place),
        lambda: kube.patch(*place, {"data": {"a": "1"}}),
        lambda: kube.delete("v1", "Namespace", "shop", probes.namespace),
    ):
        with pytest.raises(Forbidden, match="writes only in fleet, shop"):
            write()
    # A list that left it out would have a sweep take what it stands for as an orphan.
    assert probes.kube.get(*place) in kube.list("v1", "ConfigMap")


def test_the_lattice_controller_refuses_to_keep_to_some_namespaces(monkeypatch):
    monkeypatch.setenv("WATCH_NAMESPACES", "shop")
    with pytest.raises(FleetError, match="Take lattice out of CONTROLLERS"):
        load_controllers("lattice")
