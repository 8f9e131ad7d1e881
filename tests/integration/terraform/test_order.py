"""`reconfleet.io/depends-on` applies a Workspace after others, and destroys it before them."""

import pytest

from tests.integration.terraform.project import annotated
from tests.integration.terraform.servers import Repository
from tests.support.waiting import until


def test_a_fleet_applies_in_order_and_destroys_in_reverse(project, start_fleet):
    def order(verb):
        used = [launch.directory for launch in project.launches if launch.command == verb]
        return [next(w.name for w in (app, network) if w.uid in directory) for directory in used]

    start_fleet()
    app = project.add_workspace(metadata=annotated(depends_on=f"{project.namespace}/network"))
    until(lambda: "network does not exist" in app.condition("Synced").get("message", ""))
    assert project.launches == []
    network = project.add_workspace(name="network")
    app.wait_ready()
    network.delete()
    until(lambda: network.condition("Synced")["reason"] == "WaitingForDependents")
    assert app.key.label in network.condition("Synced")["message"]
    app.delete()
    until(lambda: network.read() is None, 30)
    assert (order("apply"), order("destroy")) == (["network", "app"], ["app", "network"])


def test_a_cycle_is_named_and_can_be_deleted(project, replica):
    a, *_ = (
        project.add_workspace(name=name, metadata=annotated(depends_on=needs))
        for name, needs in {"a": "absent, b", "b": "c", "c": "a"}.items()
    )
    assert replica.converge(a).stalled
    cycle = " -> ".join(f"{project.namespace}/{name}" for name in "abca")
    assert cycle in a.condition("Synced")["message"]
    a.annotate("reconfleet.io/depends-on", "[b]")
    assert "holds '[b]'" in replica.fail(a)
    a.delete()
    replica.converge(a)
    assert (a.read(), project.launches) == (None, [])


@pytest.mark.slow
def test_a_commit_that_breaks_a_dependency_is_not_applied_on_top_of_it(project, replica):
    def modules(word):
        return dict.fromkeys(
            ("network/main.tf", "db/main.tf"), f'output "a" {{ value = "{word}" }}'
        )

    def waits_for():
        replica.converge(db)
        assert db.outputs == {"a": "first"}
        return db.condition("Synced")["message"]

    repository = Repository(project.folder / "repository")
    repository.commit(modules("first"))
    network, db = (
        project.add_workspace(f"git::file://{repository.folder}//{name}", name, source="Remote")
        for name in ("network", "db")
    )
    db.annotate("reconfleet.io/depends-on", "network")
    for workspace in (network, db):
        replica.converge(workspace)
    repository.commit(modules("second") | {"network/main.tf": "not terraform"})
    assert "network has a change to apply" in waits_for()
    assert replica.run_if_due(network.key).error
    assert "network is failing" in waits_for()
    repository.commit(modules("third"))
    for workspace in (network, db):
        replica.converge(workspace)
    assert (db.ready, db.outputs) == (True, {"a": "third"})
