"""A snapshot holds an object and what it depends on, and never a Secret."""

import json

from app.api import Controller, Kind, Object
from app.watcher.index import Index
from app.watcher.snapshots import Snapshots

API = "example.org/v1"


def snapshot_of(*objects, is_current=lambda kind: True):
    """Of the last object, after the watcher has seen them all."""
    apps, configs = Controller(API, "App"), Controller(API, "Config")
    apps.snapshot_if(lambda app: "private" not in app.spec)
    apps.depends_on(API, "Config", transitive=True)(lambda app: [app.spec["config"]])
    apps.depends_on("v1", "Secret", view=dict)(lambda app: ["token"])
    configs.depends_on(API, "Class", view=dict)(lambda config: ["gold"])
    definitions = {c._definition.type: c._definition for c in (apps, configs)}
    snapshots = Snapshots(definitions, index := Index(definitions))
    for found in objects:
        kind, path = Kind.of(found["apiVersion"], found["kind"]), (found.namespace, found.name)
        index.update(kind, path, found)
        snapshots.update(kind, path, found)
    taken = snapshots.take(kind.key(*path), found, is_current)
    return taken and json.loads(taken.text)


def made(kind, name, namespace="shop", api_version=API, metadata=(), **spec):
    head = {"name": name, "namespace": namespace, "resourceVersion": "7", **dict(metadata)}
    return Object(apiVersion=api_version, kind=kind, metadata=head, spec=spec)


APP, CONFIG, CLASS = made("App", "a", config="c"), made("Config", "c"), made("Class", "gold", "")


def test_it_holds_what_is_needed_directly_or_through_another_and_no_secret():
    others = (
        made("Config", "other"),
        made("Config", "c", "far"),
        made("Secret", "token", "shop", "v1"),
    )
    assert snapshot_of(CLASS, CONFIG, *others, APP) == {
        "object": APP,
        "dependencies": {"example.org/Config": [CONFIG], "example.org/Class": [CLASS]},
    }


def test_a_kind_whose_watch_is_failing_is_left_out_rather_than_empty():
    found = snapshot_of(CLASS, CONFIG, APP, is_current=lambda kind: kind.name != "Class")
    assert list(found["dependencies"]) == ["example.org/Config"]


def test_an_object_that_is_not_chosen_is_being_deleted_or_is_huge_has_none():
    assert snapshot_of(made("App", "a", config="c", private=True)) is None
    assert snapshot_of(made("App", "a", config="c", metadata={"deletionTimestamp": "now"})) is None
    assert snapshot_of(made("App", "a", config="c", text="x" * 70_000)) is None
