"""Which keys a change concerns."""

import pytest

from app.api import Controller, Object
from app.core.keys import Kind
from app.core.priority import Priority
from app.fleet.queue import RunRequest
from app.watcher.index import Index
from app.watcher.outbox import Outbox
from tasks.lattice.model import names
from tasks.lattice.read.watches import watch_route_inputs

API = "example.org/v1"
APP, CONFIG, NOTE = (Kind("example.org", name) for name in ("App", "Config", "Note"))
SECRET = Kind("", "Secret")


@pytest.fixture
def change():
    apps, configs = (Controller(API, kind, lane="x") for kind in ("App", "Config"))
    apps.depends_on(API, "Config", transitive=True)(lambda app: [app.spec["config"]])
    apps.triggered_by(API, "Note", view=lambda note: note.spec)(lambda note: [note.spec["about"]])
    configs.depends_on("v1", "Secret")(lambda config: config.spec.get("secrets", []))
    index = Index({c._definition.type: c._definition for c in (apps, configs)})
    versions = iter(range(10**6))

    def update(kind, path, spec=None, generation=1, status=None, after_gap=False, **metadata):
        namespace, _, name = path.rpartition("/")
        metadata |= {"namespace": namespace, "name": name, "generation": generation}
        metadata.setdefault("resourceVersion", str(next(versions)))
        found = None if spec is None else Object(metadata=metadata, spec=spec, status=status)
        return {
            key.label for key in index.update(kind, (namespace, name), found, after_gap=after_gap)
        }

    return update


def test_an_object_runs_for_its_cleanup_whatever_its_view_leaves_out():
    apps = Controller(API, "App", view=lambda found: found.spec.get("size"))
    index, metadata = Index({APP: apps._definition}), {"namespace": "a", "name": "x"}
    assert index.update(APP, ("a", "x"), Object(metadata=metadata, spec={}))
    assert not index.update(APP, ("a", "x"), Object(metadata=metadata, spec={"other": 1}))
    deleted = Object(metadata=metadata | {"deletionTimestamp": "2026-01-01T00:00:00Z"}, spec={})
    assert index.update(APP, ("a", "x"), deleted)


def test_only_a_users_edit_runs_an_object(change):
    spec = {"config": "c"}
    assert change(APP, "a/x", spec) == {"App a/x"}
    assert not change(APP, "a/x", spec, status={"ready": True}, finalizers=["f"])
    assert not change(APP, "a/x", spec, annotations={"reconfleet.io/note": "1"})
    assert change(APP, "a/x", spec, annotations={"theirs": "1"})
    assert change(APP, "a/x", spec, generation=2)
    assert change(APP, "a/x", spec, generation=2, uid="reborn")
    assert change(APP, "a/x", None)


def test_a_dependency_is_followed_through_its_own_dependencies(change):
    change(APP, "a/x", {"config": "c"})
    change(APP, "b/y", {"config": "c"})
    assert change(CONFIG, "a/c", {"secrets": ["vault/s"]}) == {"Config a/c", "App a/x"}
    assert change(SECRET, "vault/s", {}) == {"Config a/c", "App a/x"}
    assert not change(SECRET, "a/s", {})


def test_a_cluster_scoped_dependency_is_meant_from_any_namespace(change):
    change(APP, "a/x", {"config": "c"})
    change(APP, "b/y", {"config": "c"})
    assert change(CONFIG, "c", {}) == {"Config c", "App a/x", "App b/y"}


def test_a_dropped_dependency_no_longer_counts(change):
    change(APP, "a/x", {"config": "old"})
    change(APP, "a/x", {"config": "new"}, generation=2)
    assert change(CONFIG, "a/old", {}) == {"Config a/old"}


def test_a_retargeted_object_runs_both_its_old_and_its_new_target(change):
    change(APP, "a/x", {"config": "c"})
    change(APP, "a/y", {"config": "c"})
    assert change(NOTE, "a/n", {"about": "x"}) == {"App a/x"}
    assert change(NOTE, "a/n", {"about": "y"}) == {"App a/x", "App a/y"}
    assert change(NOTE, "a/n", None) == {"App a/y"}


def test_after_a_gap_any_new_version_counts_although_it_looks_the_same(change):
    for kind, path, spec in ((APP, "a/x", {"config": "c"}), (NOTE, "a/n", {"about": "x"})):
        change(kind, path, spec)
        assert not change(kind, path, spec, resourceVersion="seen")
        assert not change(kind, path, spec, resourceVersion="seen", after_gap=True)
        assert change(kind, path, spec, after_gap=True) == {"App a/x"}


def test_only_an_endpoint_change_of_a_route_that_has_a_service_is_express():
    routes = Controller(names.GATEWAY_API, "HTTPRoute", lane="x")
    watch_route_inputs(routes)
    kind = routes._definition.type
    index, slices = Index({kind: routes._definition}), Kind("discovery.k8s.io", "EndpointSlice")
    for name, annotations in (("serving", {names.SERVICE_ARN: "arn"}), ("new", {})):
        index.update(kind, ("a", name), Object(metadata={"annotations": annotations}))
    assert index.is_express(kind.key("a", "serving"), slices)
    assert not index.is_express(kind.key("a", "new"), slices)
    assert not index.is_express(kind.key("a", "serving"), Kind("", "Service"))


def test_an_object_that_breaks_a_dependency_function_still_runs(change, caplog):
    assert change(APP, "a/broken", {}) == {"App a/broken"}
    assert "a/broken" in caplog.text


def test_the_outbox_gives_urgent_keys_first_and_keeps_a_wish_to_verify():
    outbox, old, new = Outbox(), APP.key("a", "old"), APP.key("a", "new")
    outbox.put(
        [
            RunRequest(old, Priority.ROUTINE, True),
            RunRequest(old, Priority.ROUTINE),
            RunRequest(new),
        ]
    )
    batches = [outbox.take(0) for _ in range(2)]
    assert batches == [[RunRequest(new), RunRequest(old, Priority.ROUTINE, True)], []]


def test_secrets_are_watched_without_their_values_unless_they_are_the_controlled_kind():
    apps = Controller(API, "App", lane="x")
    apps.depends_on("v1", "Secret", known_as=lambda secret: ["*"])(lambda app: ["*"])
    secrets = Controller("v1", "Secret", lane="x")
    assert Index({APP: apps._definition}).needs_only_metadata(SECRET)
    assert not Index({SECRET: secrets._definition}).needs_only_metadata(SECRET)
