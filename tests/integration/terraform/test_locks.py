"""An apply is stopped gently, and a state lock is released only if its holder is ours and dead."""

import getpass
import json
import os
import signal
import socket
from datetime import UTC, datetime, timedelta

import pytest

from app.kube.conditions import timestamp
from tasks.terraform.act.cli.commands import Terraform
from tasks.terraform.decide import locks
from tasks.terraform.explain import obstacles
from tasks.terraform.model.diagnostics import Finished
from tests.integration.terraform.project import GREETING, LEASE
from tests.support.waiting import until

DEFAULT = {"annotations": {"crossplane.io/external-name": "default"}}


def add_pod(project, name, grace_seconds=0, **more):
    """A Pod that the sandbox's node leaves alone, so that the test can play its kubelet."""
    spec = {
        "schedulerName": "none",
        "terminationGracePeriodSeconds": grace_seconds,
        "containers": [{"name": "worker", "image": "worker"}],
        "automountServiceAccountToken": False,
        **more,
    }
    return project.add("v1", "Pod", name, metadata={"namespace": "default"}, spec=spec)


def kill_cli(project):
    os.killpg(project.launches[-1].pid, signal.SIGKILL)


def test_a_pod_that_must_stop_saves_the_state_and_another_carries_on(
    project, new_replica, background
):
    gate, pod = project.gate(), add_pod(project, project.namespace, grace_seconds=1)
    workspace, stopping = project.add_workspace(gate.resource), new_replica(pod.name)
    run = background(stopping.attempt, workspace)
    gate.wait()
    stopping.fleet.stopping.set()
    assert run.result().error is None
    assert project.resources() == {"before_gate": "ok", "gate": "tainted"}
    assert (project.held_locks, workspace.runs) == ([], {})
    gate.open()
    new_replica("next").converge(workspace)
    assert project.resources() == {"before_gate": "ok", "gate": "ok"}


@pytest.mark.parametrize("deletion", ["--grace-period=1", "--force"])
def test_an_apply_stops_by_the_grace_period_that_its_pod_was_really_given(
    project, new_replica, background, deletion
):
    gate = project.gate()
    pod = add_pod(project, project.namespace, grace_seconds=1320, nodeName="elsewhere")
    workspace, stopping = project.add_workspace(gate.resource), new_replica(pod.name)
    run = background(stopping.attempt, workspace)
    gate.wait()
    pod.delete()
    stopping.fleet.stopping.set()
    project.sandbox.kubectl("delete", "pod", pod.name, "-n", "default", "--wait=false", deletion)
    assert run.result(timeout=30).error is None
    assert project.resources() == {"before_gate": "ok", "gate": "tainted"}
    assert (project.held_locks, workspace.runs) == ([], {})


def test_a_timeout_stops_the_apply_with_its_state_saved(
    project, new_replica, background, monkeypatch
):
    gate = project.gate()
    workspace = project.add_workspace(gate.resource)
    run = background(new_replica(WORKSPACE_TIMEOUT="1h").fail, workspace)
    gate.wait()
    monkeypatch.setattr("tasks.terraform.act.deadline.monotonic", lambda: float("inf"))
    assert run.result().startswith("create failed: timed out after 1h")
    assert project.resources() == {"before_gate": "ok", "gate": "tainted"}
    assert project.held_locks == []


def test_a_replica_waits_for_an_apply_even_when_redis_has_forgotten_it(
    project, new_replica, background
):
    gate = project.gate()
    workspace, first, second = (
        project.add_workspace(gate.resource),
        new_replica("a"),
        new_replica("b"),
    )
    run = background(first.attempt, workspace)
    gate.wait()
    second.fleet.store.redis.flushdb()
    assert second.converge(workspace).after_seconds == 2
    (said,) = obstacles(second.runtime, workspace.read())
    assert said.startswith("Its apply on a has been running for")
    gate.open()
    run.result()
    assert project.launched() == ["init", "apply"]
    assert project.resources() == {"before_gate": "ok", "gate": "ok"}


def test_a_killed_clis_lock_is_released_and_every_launch_has_the_same_environment(
    project, replica, background
):
    gate = project.gate()
    env = [{"name": "PROBE", "value": "set"}]
    workspace = project.add_workspace(gate.resource, env=env, planArgs=["-lock=false"])
    run = background(replica.fail, workspace)
    gate.wait()
    kill_cli(project)
    assert "killed by signal 9" in run.result()
    (lock,) = project.held_locks
    assert f"left the state lock {lock}" in obstacles(replica.runtime, workspace.read())[-1]
    gate.open()
    assert "to = terraform_data.before_gate" in replica.fail(workspace)
    assert lock in workspace.events["ReleasedStateLock"]
    assert (workspace.runs, project.held_locks) == ({}, [])
    workspace.delete()
    assert "terraform_data.before_gate (ID " in replica.fail(workspace)
    workspace.annotate("reconfleet.io/interrupted", None)
    replica.converge(workspace)
    assert {"force-unlock", "plan"} <= set(project.launched())
    assert {launch.probe for launch in project.launches} == {"set"}


@pytest.mark.parametrize("evidence", ["container exited", "pod replaced"])
def test_another_pod_releases_a_lock_only_on_proof_of_death(
    project, new_replica, background, monkeypatch, evidence
):
    gate, pod, began = project.gate(), add_pod(project, project.namespace), timestamp()
    workspace = project.add_workspace(gate.resource)
    run = background(new_replica(pod.name).attempt, workspace)
    gate.wait()
    ((key, record),) = workspace.runs.items()
    kill_cli(project)
    run.result()
    workspace.annotate(key, json.dumps(record))  # As if its worker had died with it.
    gate.open()
    monkeypatch.setattr(locks, "SILENT_AFTER", timedelta(0))
    monkeypatch.setattr(locks, "RENEW_EVERY", timedelta(minutes=5))
    (lock,) = project.held_locks

    if evidence == "pod replaced":
        pod.delete()
        add_pod(project, pod.name)
        error = new_replica("next").fail(workspace)
        assert f"ID {lock}, age " in error
        assert f"Pod UID {pod.uid}" in error
        assert project.held_locks == [lock]
    else:
        exit_ = {"exitCode": 137, "startedAt": began, "finishedAt": timestamp()}
        status = {"name": "worker", "image": "worker", "imageID": "", "ready": False}
        status |= {"restartCount": 1, "lastState": {"terminated": exit_}}
        pod.patch({"status": {"containerStatuses": [status]}}, "status")
        assert "was interrupted" in new_replica("next").fail(workspace)
        assert project.held_locks == []


@pytest.fixture
def cut_init(project, monkeypatch):
    """Have the first init end as if the answer to its request for the lock had been lost."""
    launch = Terraform.launch

    def cut(terraform, command, watch):
        monkeypatch.setattr(Terraform, "launch", launch)
        launch(terraform, command, watch)
        state = project.state_secret(command.workspace)["metadata"]["name"]
        project.kube.delete("v1", "Secret", project.namespace, state)
        who, created = f"{getpass.getuser()}@{socket.gethostname()}", datetime.now(UTC).isoformat()
        info = json.dumps({"ID": "cut", "Operation": "init", "Who": who, "Created": created})
        held = {"metadata": {"annotations": {"app.terraform.io/lock-info": info}}}
        held["spec"] = {"holderIdentity": "cut"}
        project.kube.patch(*LEASE, project.namespace, f"lock-{state}", held)
        return Finished(1, b"", b'Error loading state: Post "https://cluster/leases": EOF')

    monkeypatch.setattr(Terraform, "launch", cut)


def test_a_lock_that_init_left_is_released_by_any_replica(project, new_replica, cut_init):
    workspace = project.add_workspace(GREETING + project.backend())
    assert "EOF" in new_replica("a").fail(workspace)
    assert project.held_locks == ["cut"]
    new_replica("b").converge(workspace)
    assert (workspace.ready, workspace.runs, project.held_locks) == (True, {}, [])
    assert workspace.events["ReleasedStateLock"] == "Released lock cut, left by our init on a."


def test_a_lock_that_init_left_goes_with_its_workspace(project, replica, cut_init):
    workspace = project.add_workspace(GREETING + project.backend())
    replica.fail(workspace)
    workspace.delete()
    replica.converge(workspace)
    assert (workspace.read(), project.held_locks, {*project.launched()}) == (None, [], {"init"})


def test_the_lock_of_an_init_that_is_not_on_record_stays(project, replica, cut_init):
    workspace = project.add_workspace(GREETING + project.backend())
    replica.fail(workspace)
    workspace.annotate(*workspace.runs, None)
    assert "delete the lock in the backend" in replica.fail(workspace)
    assert project.held_locks == ["cut"]


def test_a_persons_live_lock_survives_even_after_a_crash_of_ours(project, replica, background):
    ours, theirs = project.gate("ours"), project.gate("theirs")
    workspace = project.add_workspace(
        GREETING + ours.resource + project.backend(), metadata=DEFAULT
    )
    run = background(replica.fail, workspace)
    ours.wait()
    kill_cli(project)
    run.result()
    cli = project.by_hand(theirs.resource + project.backend())
    assert cli("init").wait() == cli("force-unlock", "-force", *project.held_locks).wait() == 0
    with cli("apply", "-auto-approve") as person:
        try:
            theirs.wait()
            (lock,) = project.held_locks
            assert f"ID {lock}, age " in replica.fail(workspace)
            assert (
                "`reconfleet unlock workspace app -n "
                in obstacles(replica.runtime, workspace.read())[-1]
            )
            assert project.held_locks == [lock]
        finally:
            theirs.open()
    assert person.returncode == 0
    assert "force-unlock" not in project.launched()


def test_a_foreign_lock_makes_one_event_however_often_it_is_met(project, replica):
    workspace = project.add_workspace()
    replica.converge(workspace)
    created = datetime.now(UTC).isoformat()
    info = {"ID": "theirs", "Operation": "apply", "Who": "ann@laptop", "Created": created}
    held = {"metadata": {"annotations": {"app.terraform.io/lock-info": json.dumps(info)}}}
    held["spec"] = {"holderIdentity": "theirs"}
    state = project.state_secret()["metadata"]["name"]
    project.kube.patch(*LEASE, project.namespace, f"lock-{state}", held)
    workspace.edit(vars=[{"key": "name", "value": "again"}])
    errors = []
    until(lambda: errors.append(replica.fail(workspace)) or len(set(errors)) > 1, 120)
    (event,) = project.kube.list("v1", "Event", project.namespace, fields="type=Warning")
    assert event["count"] == len(errors)
    assert "ID theirs). Once you are sure" in event["message"]
