"""State is never lost, shared or mistaken for another."""

import shutil

import pytest

from tasks.terraform.act.state.journal import Journal
from tasks.terraform.cluster import Cluster
from tasks.terraform.explain import obstacles
from tasks.terraform.reconcile.workdir_gc import collect_workdirs
from tasks.terraform.settings import TerraformSettings
from tasks.terraform.worker import LocalWorker
from tests.integration.terraform.project import GREETING, LEASE, advice
from tests.integration.terraform.servers import StateStore, serving

DEFAULT = {"annotations": {"crossplane.io/external-name": "default"}}


@pytest.fixture
def store():
    with serving(StateStore) as server:
        server.state, server.down = b"", False
        server.backend = f'terraform {{\n backend "http" {{ address = "{server.url}" }}\n}}'
        yield server


def test_a_move_to_another_replica_costs_an_init_and_applies_nothing(project, new_replica):
    workspace = project.add_workspace()
    new_replica("a").converge(workspace)
    new_replica("b").converge(workspace)
    assert project.launched() == ["init", "apply", "init", "plan"]
    assert workspace.annotations["reconfleet.io/applied-by"] == "a"


def test_lost_state_halts_both_apply_and_destroy_until_it_is_given_up(project, replica):
    workspace = project.add_workspace()
    replica.converge(workspace)
    project.remove("v1", "Secret", project.state_secret()["metadata"]["name"])
    error = replica.fail(workspace)
    assert "halted: it was applied before" in error
    (said,) = obstacles(replica.runtime, workspace.read())
    assert said.startswith("At its last run, it halted: it was applied before")
    workspace.delete()
    assert "halted" in replica.fail(workspace)
    assert project.launched() == ["init", "apply"]

    workspace.annotate(*error.split()[-1].rstrip(".").split("="))
    replica.converge(workspace)
    assert workspace.read() is None
    assert project.names("v1", "Secret") == project.names(*LEASE) == []


def test_a_changed_backend_halts_until_it_is_changed_back(project, replica):
    workspace = project.add_workspace(GREETING + project.backend("one"))
    replica.converge(workspace)
    before = project.state_secret()
    workspace.edit(module=GREETING + project.backend("two"))
    assert "halted" in replica.fail(workspace)
    workspace.edit(module=GREETING + project.backend("one"))
    replica.converge(workspace)
    assert (project.state_secret(), workspace.ready) == (before, True)


def test_a_namesake_is_refused_the_state_and_its_deletion_destroys_nothing(project, replica):
    project.config.patch({"spec": {"configuration": project.backend()}})
    owner = project.add_workspace()
    namesake = project.add_workspace("", metadata={"namespace": project.add_namespace()})
    replica.converge(owner)
    assert f"belongs to Workspace {project.namespace}/app" in replica.fail(namesake)
    namesake.delete()
    replica.converge(namesake)
    assert namesake.read() is None
    assert project.resources() == {"greeting": "ok"}


def test_what_provider_terraform_left_in_doubt_is_not_applied_again(project, replica):
    for mark, said in (("pending", "stopped during its first apply"), ("succeeded", "is empty")):
        annotations = {f"crossplane.io/external-create-{mark}": "2024-01-01T00:00:00Z"}
        workspace = project.add_workspace(name=mark, metadata={"annotations": annotations})
        assert said in replica.fail(workspace)
    assert "apply" not in project.launched()


def test_another_backend_costs_a_first_plan_and_one_pull_for_each_change(project, replica, store):
    workspace = project.add_workspace(GREETING + store.backend, metadata=DEFAULT)
    replica.converge(workspace)
    assert project.launched() == ["init", "plan", "apply", "state pull"]
    assert workspace.outputs == {"greeting": "Hello, world"}
    replica.converge(workspace)
    assert project.launched() == ["plan"]
    workspace.delete()
    replica.converge(workspace)
    assert project.launched() == ["state pull", "destroy", "state pull"]
    assert b"greeting" not in store.state


def test_a_state_that_could_not_be_saved_is_pushed_by_another_replica(project, new_replica, store):
    gate = project.gate()
    gate.open()
    workspace = project.add_workspace(gate.resource + store.backend, metadata=DEFAULT)
    store.down = True
    assert "the state could not be saved" in new_replica("a").fail(workspace)
    assert not list(project.folder.rglob("errored.tfstate"))
    settings, kept = project.names("v1", "Secret")
    assert kept.startswith("reconfleet-unsaved-")

    other = new_replica("b")
    assert "could not save its state" in obstacles(other.runtime, workspace.read())[0]
    other.fail(workspace)
    assert project.names("v1", "Secret") == [settings, kept]
    store.down = False
    other.converge(workspace)
    assert (gate.entries, workspace.ready, workspace.runs) == (1, True, {})
    assert "RecoveredState" in workspace.events
    assert project.names("v1", "Secret") == [settings]
    assert workspace.condition("Interrupted") == {}


def test_an_orphan_leaves_its_latest_state_in_the_backend(project, replica, store):
    spec = {"managementPolicies": ["Observe", "Create"]}
    workspace = project.add_workspace(GREETING + store.backend, metadata=DEFAULT, spec=spec)
    store.down = True
    assert "could not be saved" in replica.fail(workspace)
    workspace.delete()
    store.down = False
    replica.converge(workspace)
    assert workspace.read() is None
    assert b"Hello, world" in store.state


def test_local_state_on_an_inherited_volume_is_not_passed_over(project, replica):
    cli = project.by_hand(GREETING)
    assert cli("workspace", "new", "app").wait() == cli("apply", "-auto-approve").wait() == 0
    workspace = project.add_workspace()
    shutil.copytree(project.folder / "by-hand", project.work_directory(workspace))
    error = replica.fail(workspace)
    assert "holds a local state" in error
    assert "apply" not in project.launched()


def test_a_sweep_removes_idle_directories_but_never_a_state(project, new_replica):
    replica = new_replica(WORKSPACE_ALLOW_LOCAL_STATE="true")
    cached = project.add_workspace(name="cached")
    local = project.add_workspace(GREETING + 'terraform {\n backend "local" {}\n}', "local")
    for workspace in (cached, local):
        replica.converge(workspace)
    settings, runtime = TerraformSettings.load(), replica.runtime
    for idle_seconds, kept in ((3600, [True, True]), (0, [False, True])):
        collect_workdirs(
            settings.xp_tf_dir,
            idle_seconds,
            Cluster(runtime.kube, runtime),
            LocalWorker(runtime, settings),
        )
        assert [project.work_directory(w).exists() for w in (cached, local)] == kept
    project.launched()
    local.edit(module=local.read()["spec"]["forProvider"]["module"] + "\n# A comment.")
    replica.converge(local)
    assert project.launched() == ["plan"]


def test_a_sweep_that_finds_a_dead_run_wakes_its_workspace(project, new_replica, monkeypatch):
    dead, heir = new_replica("dead"), new_replica("heir")
    workspace = project.add_workspace()

    def die(*_):
        raise RuntimeError("The worker died before it recorded the end of its init.")

    with monkeypatch.context() as patched:
        patched.setattr(Journal, "_record_result", die)
        dead.fail(workspace)
    heir.converge(workspace)
    assert heir.run_if_due(workspace.key) is None

    runtime = dead.runtime
    cluster = Cluster(runtime.kube, runtime)
    worker = LocalWorker(runtime, TerraformSettings.load())
    collect_workdirs(project.folder / "dead", 3600, cluster, worker)
    assert len(workspace.runs) == 1
    assert heir.run_if_due(workspace.key) is not None
    assert workspace.runs == {}


@pytest.mark.parametrize("choice", ["copy-state", "forget-state"])
def test_the_successor_of_an_orphan_halts_until_told_what_to_do(project, replica, choice):
    module = 'resource "terraform_data" "db" {}\noutput "id" { value = terraform_data.db.id }'
    old = project.add_workspace(module, "old", spec={"managementPolicies": ["Observe", "Create"]})
    replica.converge(old)
    before = old.outputs
    old.delete()
    replica.converge(old)
    metadata = {"annotations": {"crossplane.io/external-name": "old"}}
    new = project.add_workspace(module, "new", metadata=metadata)
    new.annotate(*advice(replica.fail(new), choice))
    replica.converge(new)
    assert (new.outputs == before) is (choice == "copy-state")
    assert f"reconfleet.io/{choice}" not in new.annotations
